import numpy as np
import pytest
from made import run_fit, save_npz, stripes
from pydantic import TypeAdapter

from avidity.runs.folder import FOLDS, SEARCH_STATE, RunFolder, held_out_file
from avidity.search.candidate import Candidate
from avidity.search.population import SearchState


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root, (images, labels) = tmp_path_factory.mktemp("search"), stripes(90, size=(8, 8))
    data = save_npz(root / "data.npz", x_train=images, y_train=labels)
    run_fit(data, root / "run", steps=1500, training={"batch_size": 8})
    return RunFolder.open(root / "run")


@pytest.fixture(scope="module")
def journal(run):
    return TypeAdapter(list[Candidate]).validate_python(run.journal())


def test_the_journal_shows_generations_of_children_that_inherit(journal):
    assert {candidate.origin for candidate in journal} == {"probe", "founder", "clone", "growth", "newcomer", "final"}
    assert journal[-1].generation > 3
    for child in journal:
        if child.origin in ("clone", "growth"):
            assert 0 < child.inherited <= 1
            assert journal[child.parent].generation < child.generation
            assert (journal[child.parent].architecture, journal[child.parent].recipe) != (
                child.architecture,
                child.recipe,
            )
    assert sum(candidate.steps for candidate in journal) == 1500


def test_weights_never_cross_folds(journal):
    assert len({candidate.fold for candidate in journal}) > 1
    for child in journal:
        assert (child.inherited > 0) == (child.parent is not None and journal[child.parent].fold == child.fold)


def test_every_candidate_keeps_its_held_out_predictions(run, journal):
    folds = run.read_tensors(FOLDS)["folds"]
    for candidate in journal:
        assert run.read_tensors(held_out_file(candidate.id))["plain"].shape == ((folds == candidate.fold).sum(), 3)


def test_the_saved_population_is_the_best_of_the_search(run, journal):
    population = run.read_record(SEARCH_STATE, SearchState).population
    scores = sorted((one.score for one in journal if one.origin not in ("probe", "final")), reverse=True)
    assert [journal[survivor].score for survivor in population] == scores[: len(population)]
    kept = {int(path.stem) for path in run.path.glob("weights/*")}
    assert set(population) < kept <= {*population, *(one.id for one in journal if one.origin == "final")}


def ramps(axis):
    """Brightness that rises or falls along an axis: a flip along it changes the label."""
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    slope = np.indices((8, 8))[axis] - 3.5
    return np.multiply.outer(2 * labels - 1, slope) + rng.normal(size=(300, 8, 8)), labels


@pytest.mark.parametrize(("axis", "symmetry"), [(0, "mirror"), (1, "none")])
def test_flips_are_used_only_where_they_keep_the_label(tmp_path, axis, symmetry):
    images, labels = ramps(axis)
    data = save_npz(tmp_path / "data.npz", x_train=images, y_train=labels)
    run_fit(data, tmp_path / "run", steps=300, search={"share": 0})
    assert RunFolder.open(tmp_path / "run").journal()[-1]["recipe"]["augmentation"]["symmetry"] == symmetry
