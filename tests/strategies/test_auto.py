import numpy as np
import pytest
import torch
from made import answers, evaluate, run_fit, save_folders, save_npz, stripes

from avidity.engine import SearchState
from avidity.engine.history import read_journal
from avidity.ensemble.model import load_ensemble
from avidity.ensemble.out_of_fold import out_of_fold_table
from avidity.runs.folder import SEARCH_STATE, RunFolder
from avidity.settings import AugmentationSettings
from avidity.strategies.auto.harms import Harm, allowed_symmetry, harmful_distortions, harms_of
from avidity.strategies.auto.tuning import Tuning
from avidity.task import DISTORTIONS
from avidity.task.classification.target import Classification


def journal_of(run):
    return read_journal(RunFolder.open(run))


@pytest.fixture(scope="module", params=[True, False], ids=["inheriting", "from scratch"])
def run(request, tmp_path_factory):
    root, (images, labels) = tmp_path_factory.mktemp("search"), stripes(90, size=(8, 8))
    data = save_npz(root / "data.npz", x_train=images, y_train=labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tuning, "cycle_steps", 30)
        patch.setattr(Tuning, "sizes", Tuning.sizes[:3])
        run_fit(data, root / "run", steps=720, training={"batch_size": 48}, search={"inherit": request.param})
    return root / "run"


def test_children_are_new_designs_and_are_compared_with_one_that_trained_as_long(run):
    journal = journal_of(run)
    children = [one for one in journal if one.origin in ("clone", "growth")]
    assert len(children) > 1 and len({one.lineage for one in journal}) > 1
    for child in children:
        parent = journal[child.parent]
        assert (parent.architecture, parent.recipe) != (child.architecture, child.recipe)
        peers = [one for one in journal if (one.lineage, one.generation) == (child.lineage, child.generation)]
        assert (child.inherited > 0) == any(one.origin == "sibling" and one.parent == parent.id for one in peers)
        assert abs(child.steps - parent.steps) <= 1
    assert sum(candidate.steps for candidate in journal) == 720


def test_weights_never_reach_a_network_that_holds_out_what_they_saw(run):
    journal = journal_of(run)
    assert len({one.fold for one in journal} - {None}) > 1
    assert all(one.fold in (None, journal[one.parent].fold) for one in journal if one.inherited)
    heirs = {one.origin for one in journal if one.inherited}
    inherits = RunFolder.open(run).manifest()["settings"]["search"]["inherit"]
    assert heirs >= {"sibling", "final"} if inherits else not heirs


def test_each_trial_says_what_it_is_for(run, photo_run):
    roles = {(one.role, one.origin == "probe", one.fold is None) for one in journal_of(run)}
    assert roles - {("probe", True, False)} == {("member", False, False), ("refit", False, True)}
    assert [one.role for one in journal_of(photo_run)][-2:] == ["interim", "refit"]


@pytest.mark.parametrize(("lead_to_win", "goes_on"), [(1e9, False), (-1e9, True)])
def test_lineages_get_children_only_while_those_win(data, tmp_path, monkeypatch, lead_to_win, goes_on):
    for name, value in {
        "cycle_steps": 2,
        "cycle_epochs": (0.01, 0),
        "ample_cycles": 99,
        "lead_to_win": lead_to_win,
    }.items():
        monkeypatch.setattr(Tuning, name, value)
    run_fit(data, tmp_path, steps=48)
    children = sum(one.origin in ("clone", "growth") for one in journal_of(tmp_path))
    assert children == (4 if goes_on else Tuning.losses_to_stop)


@pytest.mark.parametrize("clones", [1, 3, 5])
def test_a_lineage_trains_a_whole_generation_before_its_refits(data, tmp_path, monkeypatch, clones):
    monkeypatch.setattr(Tuning, "cycle_steps", 5)
    monkeypatch.setattr(Tuning, "cycle_epochs", (0.1, 0))
    run_fit(data, tmp_path, steps=65, search={"clones": clones})
    first = [one for one in journal_of(tmp_path) if one.lineage == 0]
    assert sum(one.generation == 1 and one.origin in ("clone", "growth") for one in first) == clones
    assert first[-1].role == "refit"


def test_candidates_of_the_search_are_members_beside_some_that_trained_on_all_images(run):
    members = [journal_of(run)[one] for one in RunFolder.open(run).members()]
    assert {one.is_from_search for one in members} == {one.fold is None for one in members} == {True, False}


def test_networks_on_all_images_go_on_from_each_other_and_a_scored_forebear_speaks_for_them(run):
    journal, members = journal_of(run), load_ensemble(RunFolder.open(run)).record.members
    refits = [one for one in members if journal[one.candidate].fold is None]
    assert any(journal[journal[one.candidate].parent].fold is None for one in refits)
    assert all(journal[one.witness].scored_images for one in refits)
    assert all(journal[one.witness].lineage == journal[one.candidate].lineage for one in refits)


def test_the_survivors_keep_their_weights(run):
    population = RunFolder.open(run).read_record(SEARCH_STATE, SearchState).population
    assert population and set(population) <= {int(path.stem) for path in run.glob("weights/*")}


def test_a_lone_network_ends_its_schedule_on_all_images_and_is_scored_before_that(photo_run):
    *_, parent, member = journal_of(photo_run)
    assert (parent.recipe.span, member.recipe.span, member.fold, member.inherited) == ((0, 0.9), (0.9, 1), None, 1)
    assert RunFolder.open(photo_run).members() == [member.id]
    assert len(out_of_fold_table(photo_run)) == parent.scored_images


@pytest.mark.parametrize("method", ["clonal", "random"])
def test_required_and_forbidden_augmentation_holds_for_every_candidate(data, tmp_path, method):
    said = {"mirror": False, "upend": True, "shift": False, "colour": False, "cutout": True}
    run_fit(data, tmp_path, steps=40, search={"share": 0.8, "method": method}, augmentation=said)
    kinds = [one.recipe.augmentation for one in journal_of(tmp_path)]
    assert len(kinds) >= 4
    assert {(one.symmetry, one.shift, one.colour, one.cutout > 0) for one in kinds} == {("upend", 0, 0, True)}


def test_a_texture_that_shrinking_erases_is_learned_from_tiles(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    fine = np.indices((256, 256)) % 2
    images = (100 + 30 * fine[labels] + rng.integers(0, 60, (100, 256, 256))).astype(np.uint8)
    for part, rows in (("train", slice(80)), ("test", slice(80, 100))):
        save_folders(tmp_path / "data" / part, images[rows], labels[rows])
    run_fit(tmp_path / "data", tmp_path / "run", steps=320, data={"max_side": 32}, training={"batch_size": 8})
    assert journal_of(tmp_path / "run")[-1].architecture.input.tiles == 16
    assert evaluate(tmp_path / "run", str(tmp_path / "data")).accuracy == 1
    np.save(tmp_path / "new.npy", images[80:82, :40, :201])
    whole = load_ensemble(RunFolder.open(tmp_path / "run"))(torch.tensor(images[80:82, :40, :201, None]))
    assert np.allclose(answers(tmp_path / "run", tmp_path / "new.npy"), whole.detach(), atol=1e-4)


def ramps(axis):
    """Brightness that rises or falls along an axis: a flip along it changes the label."""
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    slope = np.indices((8, 8))[axis] - 3.5
    return np.multiply.outer(2 * labels - 1, slope) + rng.normal(size=(300, 8, 8)), labels


@pytest.mark.parametrize(("axis", "symmetry"), [(0, "mirror"), (1, "upend")])
def test_flips_are_used_only_where_they_keep_the_label(tmp_path, axis, symmetry, small_networks):
    images, labels = ramps(axis)
    data = save_npz(tmp_path / "data.npz", x_train=images, y_train=labels)
    run_fit(data, tmp_path / "run", steps=300, search={"share": 0})
    assert RunFolder.open(tmp_path / "run").journal()[-1]["recipe"]["augmentation"]["symmetry"] == symmetry


@pytest.mark.parametrize(("classes", "has_dropout"), [(3, True), (100, False)])
def test_only_a_network_that_could_memorise_the_labels_gets_dropout(tmp_path, monkeypatch, classes, has_dropout):
    monkeypatch.setattr(Tuning, "recipe_by_repetition", ((0, {"dropout": 0.25}),))
    monkeypatch.setattr(Tuning, "sizes", Tuning.sizes[:1])
    data = save_npz(tmp_path / "data.npz", x_train=stripes(1000)[0], y_train=np.arange(1000) % classes)
    run_fit(data, tmp_path / "run", steps=2, search={"families": ["chain"]})
    assert bool(journal_of(tmp_path / "run")[-1].architecture.dropout) == has_dropout


def shades():
    """Only the brightness tells the classes apart, by less than colour jitter changes it."""
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    return (120 + 4 * labels[:, None, None] + rng.normal(0, 12, (300, 16, 16))).astype(np.uint8), labels


@pytest.mark.parametrize(
    ("task", "said", "is_kept"),
    [(shades(), {"turn": True}, False), (shades(), {"colour": True}, True), (stripes(300, size=(16, 16)), {}, True)],
    ids=["harmful", "harmful but required", "harmless"],
)
def test_a_distortion_that_changes_the_label_is_dropped(tmp_path, task, said, is_kept):
    data = save_npz(tmp_path / "data.npz", x_train=task[0], y_train=task[1])
    run_fit(data, tmp_path / "run", steps=500, training={"batch_size": 16}, augmentation=said)
    first, *_, last = (one.recipe.augmentation for one in journal_of(tmp_path / "run"))
    assert first.colour and (last.colour, last.shift) == (first.colour * is_kept, first.shift)


def test_an_image_that_is_distorted_again_and_again_is_one_witness():
    labels, plain = np.arange(8) % 2, np.tile([[0.9, 0.1], [0.1, 0.9]], (4, 1))
    zoomed = np.concatenate([plain[:1, ::-1], plain[1:]])
    rows = np.repeat(np.arange(8), 32)
    harms = harms_of({"plain": plain[rows], "zoom": zoomed[rows]}, rows, labels, Classification(range(2)))
    assert harms["zoom"].costs.mean() > 0.5
    assert harmful_distortions([harms, harms], AugmentationSettings()) == []
    of_many = harms_of(
        {"plain": plain[rows], "zoom": zoomed[rows]}, np.arange(len(rows)), labels[rows], Classification(range(2))
    )
    assert harmful_distortions([of_many], AugmentationSettings()) == ["zoom"]


def test_networks_that_were_scored_on_the_same_images_are_no_more_evidence_than_one():
    costs, settings = np.tile([1.0, -0.8], 20), AugmentationSettings(upend=False, turn=False)
    assert allowed_symmetry([{"mirrored": Harm(np.arange(40), costs - 0.05)}] * 8, settings) == "none"
    on_new_images = [{"mirrored": Harm(np.arange(40) + 40 * fold, costs - 0.05)} for fold in range(8)]
    assert allowed_symmetry(on_new_images, settings) == "mirror"


def test_a_lineage_with_poses_ends_in_one_long_run_which_outvotes_its_forebears(tmp_path, monkeypatch, small_networks):
    monkeypatch.setattr(Tuning, "cycle_steps", 30)
    monkeypatch.setattr(Tuning, "least_for_rotations", (25, 0))
    images, labels = stripes(90, size=(8, 8))
    data = save_npz(tmp_path / "data.npz", x_train=images, y_train=labels)
    without_probe = dict.fromkeys(("mirror", "upend", "turn", *DISTORTIONS), False)
    run_fit(data, tmp_path / "run", steps=384, training={"batch_size": 48}, augmentation=without_probe)
    journal, members = journal_of(tmp_path / "run"), load_ensemble(RunFolder.open(tmp_path / "run")).record.members
    refits = [(one.architecture.poses, one.steps) for one in journal if one.fold is None]
    assert refits == [(4, 96), (1, 32), (1, 32), (1, 32)]
    weights = {one.candidate: one.weight for one in members}
    long_run = next(one for one in members if journal[one.candidate].steps == 96)
    assert long_run.weight == pytest.approx(12 * weights[long_run.witness])
