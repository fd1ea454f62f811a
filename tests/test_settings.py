import pytest

from avidity.errors import AvidityError
from avidity.settings import resolve_settings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("15s", 15), ("5m", 300), ("1h30m", 5400), ("90", 90), ("1.5m", 90), (" 2 Min ", 120), ("1m 30s", 90)],
)
def test_durations(text, seconds):
    assert resolve_settings(time=text).time == seconds


@pytest.mark.parametrize("text", ["", "soon", "5ms", "-3s", "0", "1:30", "nan", "1,5m", "1m30"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(AvidityError, match="time"):
        resolve_settings(time=text)


def test_the_budget_is_five_minutes_unless_steps_are_given():
    assert resolve_settings().time == 300
    assert resolve_settings(steps=10).time is None
    with pytest.raises(AvidityError, match="only one"):
        resolve_settings(time="1m", steps=10)


def test_options_win_over_a_config_saved_on_windows(tmp_path):
    config = tmp_path / "config.toml"
    config.write_bytes('time = "1m"\r\nseed = 3\r\n[search]\r\npopulation = 5\r\n'.encode("utf-8-sig"))
    settings = resolve_settings(config, steps=50, seed=None)
    assert (settings.time, settings.steps, settings.seed, settings.search.population) == (None, 50, 3, 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[search]\npopulaton = 5", r"no setting 'search\.populaton'.*population"),
        ("tme = 5", "no setting 'tme'.*time"),
        ("[search]\npopulation = 0", r"search\.population = 0"),
        ("time = 5m", "not a TOML file"),
    ],
)
def test_config_mistakes_are_named(tmp_path, content, message):
    (tmp_path / "config.toml").write_text(content)
    with pytest.raises(AvidityError, match=message):
        resolve_settings(tmp_path / "config.toml")
