"""The page in a real browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from made import avidity, run_fit, save_folders, save_npz, stripes
from playwright.sync_api import sync_playwright

from avidity.report.page import write_report
from avidity.runs.folder import RunFolder

NAMES = ("<img src=x onerror=alert(1)>", "<a href='x'>é{{7*7}}", "<b>&amp;")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, run, width=1200):
    page, troubles = browser.new_page(viewport={"width": width, "height": 900}, offline=True), []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.goto((run / "report.html").as_uri())
    assert page.locator(".chart > .plot-container").count() == page.locator(".chart").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not troubles
    return page


def test_fit_ends_with_a_report_in_which_names_stay_text_and_a_wrong_label_comes_first(browser, tmp_path):
    images, labels = stripes(60)
    labels[:10] = (labels[:10] + 1) % 3
    save_folders(tmp_path / "data", images, labels, NAMES)
    (tmp_path / "data" / NAMES[2] / "<i>broken.png").write_text("no image")
    shutil.copy(tmp_path / "data" / NAMES[2] / "059.png", tmp_path / "data" / NAMES[0])
    summary = run_fit(tmp_path / "data", tmp_path / "<u>run", steps=60, data={"folds": 2})
    shutil.rmtree(tmp_path / "data")
    page = opened(browser, tmp_path / "<u>run")
    text = page.inner_text("body")
    for part in (
        f"{summary.expected_accuracy:.1%}",
        "Would more time help",
        "<i>broken.png",
        "<u>run",
        "1 set(s)",
        *NAMES,
    ):
        assert part in text
    assert page.locator(".chart").count() == 6
    assert page.locator("a, i, u, img[src=x]").count() == 0
    assert "<b>&amp;" in page.locator("#confusion .xtick").all_text_contents()
    shown = [int(Path(name).stem) for name in page.locator("#mistakes small").all_inner_texts()]
    assert shown[0] < 10 or shown[0] == 59
    assert page.locator("#mistakes img").count() == len(shown)


def test_a_hundred_classes_and_a_thousand_candidates_fit_a_phone(browser, tmp_path):
    data = save_npz(tmp_path / "data.npz", x_train=stripes(500, bands=5)[0] / 9, y_train=np.arange(500) % 100)
    run_fit(data, tmp_path / "run", steps=2)
    run = RunFolder(tmp_path / "run")
    for number in range(len(lines := run.journal()), 1000):
        run.append_to_journal(lines[0] | {"id": number, "parent": number // 3, "score": number / 1000})
    write_report(run)
    page = opened(browser, run.path, width=360)
    assert page.locator("#tree .point").count() == 1000
    assert page.locator("#confusion .xtick").count() == 0


@pytest.mark.parametrize("kept", [{"run.json"}, {"run.json", "data.json", "folds.safetensors", "journal.jsonl"}])
def test_a_run_in_progress_has_a_report(browser, photo_run, tmp_path, kept):
    for name in kept:
        shutil.copy(photo_run / name, tmp_path)
    with RunFolder(tmp_path).locked():
        assert avidity("report", tmp_path).stdout.strip() == str(tmp_path / "report.html")
    assert "has not finished" in opened(browser, tmp_path).inner_text("body")


@pytest.mark.parametrize("strategy", ["auto", "immunes", "si-enas"])
def test_runs_of_format_1_have_a_report(browser, tmp_path, strategy):
    run = RunFolder(shutil.copytree(Path(__file__).parent / "runs" / "format-1" / strategy, tmp_path / "run"))
    write_report(run)
    expected = json.loads((run.path / "summary.json").read_text())["expected_accuracy"]
    page = opened(browser, run.path)
    assert f"{expected:.1%}" in page.inner_text(".cards")
    assert page.locator(".network").count() > 0


@pytest.mark.parametrize(
    ("labels", "charts"),
    [(np.linspace(0, 5, 60), ["values0"]), (np.arange(120).reshape(60, 2) % 3 == 0, ["roc", "precision"])],
)
def test_numbers_and_labels_get_charts_of_their_own(browser, tmp_path, labels, charts):
    run_fit(save_npz(tmp_path / "data.npz", x_train=stripes(60)[0], y_train=labels), tmp_path / "run", steps=20)
    page = opened(browser, tmp_path / "run")
    assert all(page.locator(f"#{chart} .point").count() for chart in charts)
    assert page.locator("#metrics tr").count() > 3 and not page.locator("#confusion").count()
    assert page.locator("#labels tr").count() == 3 * (labels.ndim == 2)
