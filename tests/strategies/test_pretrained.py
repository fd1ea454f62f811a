"""A real timm model with weights that are made here, from a file or from a Hub on loopback."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from made import answers, blobs, evaluate, fit_with_notes, run_fit, save_npz, stripes
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from avidity.budget import start_clock
from avidity.data import hub
from avidity.engine import checkpoints
from avidity.engine.checkpoints import TrialCheckpoints
from avidity.engine.history import read_journal
from avidity.ensemble.model import load_ensemble
from avidity.ensemble.out_of_fold import out_of_fold_table
from avidity.errors import AvidityError
from avidity.export import export
from avidity.fit import fit
from avidity.models.trunk.network import Trunk
from avidity.models.trunk.slices import sheet_of_slices
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings
from avidity.starts import starts_from_run
from avidity.strategies.auto import plan
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.pretrained.evaluator import backbones, features
from avidity.strategies.pretrained.evaluator.backbones import fetch_weights, sizes_of
from avidity.strategies.pretrained.evaluator.features import Features
from avidity.strategies.pretrained.tuning import PretrainedTuning
from avidity.task import Geometry
from avidity.task.classification.discriminant import Discriminants
from avidity.training.optimiser import Optimiser

NAME = "test_resnet.r160_in1k"


def task(path, bands=3, labels=None):
    x, y = stripes(120, size=(20, 20), bands=bands)
    y = y if labels is None else labels
    return save_npz(path / "data.npz", x_train=x[:90], y_train=y[:90], x_test=x[90:], y_test=y[90:])


def trunk_lines(run):
    return [line for line in run.journal() if line["genome"]["kind"] == "trunk"]


@pytest.fixture
def mock_hub(trunk_file, tmp_path, monkeypatch):
    """`mode` says how it answers."""
    content = trunk_file.read_bytes()
    bodies = {
        "stalls": content[: 1 << 19],
        "garbage": b"x" * len(content),
        "garbage without a digest": b"x" * len(content),
        "one wrong byte": content[:-1] + bytes([content[-1] ^ 1]),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            self.send_response(404 if server.mode == "missing" else 200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", "opaque" if "without" in server.mode else hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bodies.get(server.mode, content))
            if server.mode == "stalls":
                over.wait()

        def log_message(self, *arguments):
            pass

    server, over = ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Event()
    server.requests, server.mode = [], "works"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    for module in (plan, backbones):
        monkeypatch.setattr(module, "BUILT_IN_BACKBONES", (sizes_of(NAME),))
    monkeypatch.setattr(Tuning, "least_for_backbones", (20, 0, 0))
    # However long a busy machine takes to start the download's process, the Hub has not been silent.
    monkeypatch.setattr(hub, "_SECONDS_OF_SILENCE", 3600)
    monkeypatch.setattr(backbones, "_PATIENT_SECONDS", 3600)
    yield server
    over.set()
    server.shutdown()


def test_a_trunk_is_downloaded_once_and_the_run_then_needs_neither_hub_nor_cache(mock_hub, tmp_path, small_networks):
    data = task(tmp_path)
    summary, run, notes = fit_with_notes(data, tmp_path / "run", steps=60, pretrained=True)
    assert f"Downloading timm/{NAME} (2 MB)" in notes
    assert (summary.steps, summary.held_out_images) == (60, 90)
    assert len({json.dumps(line["genome"]) for line in trunk_lines(run)}) > 20
    assert any(line["architecture"]["tuned"] and line["inherited"] == 1 for line in trunk_lines(run))

    asked = len(mock_hub.requests)
    fetch_weights((), lambda text: None)
    shutil.rmtree(tmp_path / "cache")
    assert evaluate(run.path, data).accuracy == 1
    assert len(out_of_fold_table(run.path)) == 90
    assert len(mock_hub.requests) == asked


def test_without_pretrained_networks_nothing_is_asked_of_the_hub(mock_hub, tmp_path):
    _, run, _ = fit_with_notes(task(tmp_path), tmp_path / "run", steps=10)
    fit_with_notes(task(tmp_path), tmp_path / "paper", steps=4, strategy="immunes", pretrained=True)
    assert not (mock_hub.requests or trunk_lines(run))


@pytest.mark.parametrize("mode", ["stalls", "missing", "refuses", "garbage"])
def test_a_hub_that_fails_costs_one_line_and_the_run_goes_on(mock_hub, tmp_path, monkeypatch, mode):
    mock_hub.mode = mode
    if mode in ("stalls", "refuses"):
        # These never deliver, so the outcome is the same whenever the patience ends.
        monkeypatch.setattr(hub, "_SECONDS_OF_SILENCE", 3)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        if mode == "refuses":
            monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        summary, run, notes = fit_with_notes(task(tmp_path), tmp_path / "run", steps=30, pretrained=True)
    assert notes.count("Going on without") == 1
    assert (summary.steps, trunk_lines(run)) == (30, [])


@pytest.mark.parametrize("mode", ["garbage", "garbage without a digest", "one wrong byte"])
def test_a_damaged_download_is_refused_and_leaves_nothing_in_the_cache(mock_hub, tmp_path, mode):
    mock_hub.mode, notes = mode, []
    with pytest.raises(AvidityError, match=f"Cannot fetch timm/{NAME}: .* damaged.* try again"):
        fetch_weights((), notes.append)
    assert " is at " not in "".join(notes)
    assert not [*tmp_path.glob("cache/*/blobs/*"), *tmp_path.glob("cache/*/snapshots/*/*")]


def test_a_damaged_file_in_the_cache_is_downloaded_again(mock_hub, trunk_file):
    path = hub.Download(f"timm/{NAME}").wait(print)
    path.write_bytes(path.read_bytes()[:-1000] + b"x" * 1000)
    assert hub.Download(f"timm/{NAME}").wait(print).read_bytes() == trunk_file.read_bytes()


@pytest.mark.parametrize("bands", [1, 5])
def test_grey_and_many_band_images_use_a_trunk_from_a_file(trunk_file, tmp_path, bands, monkeypatch, small_networks):
    monkeypatch.setattr(PretrainedTuning, "most_heads", 8)
    data, options = task(tmp_path, bands), {"steps": 20, "pretrained": True, "backbones": [str(trunk_file)]}
    _, run, _ = fit_with_notes(data, tmp_path / "run", **options)
    assert any(line["id"] in run.members() for line in trunk_lines(run))
    assert evaluate(run.path, data).accuracy == 1
    _, moved, _ = fit_with_notes(data, tmp_path / "moved", starts_from_run(run.path), **options)
    assert trunk_lines(moved)
    resume(run.path, Observer(), start_clock(), steps=20)
    np.save(tmp_path / "new.npy", stripes(3, size=(31, 9), bands=bands)[0])
    assert answers(run.path, tmp_path / "new.npy").shape == (3, 3)


@pytest.mark.parametrize("moment", ["Reading features", "Fine-tuning"])
def test_a_run_that_is_stopped_has_a_trunk_for_its_model_and_resumes(
    trunk_file, tmp_path, monkeypatch, moment, small_networks
):
    def stop(*arguments, real=TrialCheckpoints.save):
        if moment == "Fine-tuning":
            real(*arguments)
        raise KeyboardInterrupt

    class Stopper(Observer):
        def phase(self, description):
            if description.startswith(moment):
                patch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
                patch.setattr(*((Features, "extend") if "features" in moment else (TrialCheckpoints, "save")), stop)

    data, settings = task(tmp_path), resolve_settings(steps=60, device="cpu", backbones=[str(trunk_file)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fit(data, tmp_path / "run", settings, Stopper(), start_clock())
    assert evaluate(tmp_path / "run", data).accuracy == 1
    assert resume(tmp_path / "run", Observer(), start_clock()).expected_accuracy == 1


@pytest.mark.parametrize(("seconds_an_image", "side"), [(0.01, 224), (0.04, 128)])
def test_a_time_limit_is_shared_between_a_backbone_and_networks_from_scratch(
    mock_hub, tmp_path, monkeypatch, seconds_an_image, side
):
    spent = [0.0]

    def descend(*arguments, real=Optimiser.descend):
        spent[0] += 0.1
        real(*arguments)

    def features_of(trainer, trunk, request, real=features._features_of):
        spent[0] += seconds_an_image * len(request[1]) * (trunk.side / 128) ** 2
        return real(trainer, trunk, request)

    monkeypatch.setattr(Optimiser, "descend", descend)
    monkeypatch.setattr(features, "_features_of", features_of)
    # The clock stands still during the download, which must not count as waiting too long on a busy machine.
    monkeypatch.setattr(PretrainedTuning, "download_share", 100)
    monkeypatch.setattr(PretrainedTuning, "share_by_odds", ((0, 1e9), (0.5, 0.5)))
    data, settings = task(tmp_path), resolve_settings(time=40, device="cpu")
    summary = fit(data, tmp_path / "run", settings, Observer(), lambda: spent[0])
    members = [trial for trial in read_journal(RunFolder.open(tmp_path / "run")) if trial.may_be_member]
    assert 38 < summary.seconds <= 40
    assert {trial.genome.side for trial in members if trial.genome.kind == "trunk"} == {side}
    assert 15 < sum(trial.seconds for trial in members if trial.genome.kind == "chain") < 35
    assert evaluate(tmp_path / "run", data).accuracy == 1


def test_the_best_of_many_heads_is_not_expected_to_beat_chance_on_random_labels(trunk_file, tmp_path):
    data = task(tmp_path, labels=np.random.default_rng(0).permutation(np.arange(120) % 2))
    assert run_fit(data, tmp_path / "run", steps=10, pretrained=True, backbones=[f"{NAME}={trunk_file}"]).at_chance


@pytest.mark.parametrize(
    ("backbone", "message"),
    [("resnet51x", "no timm model .there are resnet"), ("hf-hub:a/b", "no timm model"), (f"{NAME}=nowhere", "no file")],
)
def test_a_wrong_backbone_is_named_before_anything_is_written(tmp_path, backbone, message):
    with pytest.raises(AvidityError, match=message):
        run_fit(task(tmp_path), tmp_path / "run", steps=10, pretrained=True, backbones=[backbone])
    assert not (tmp_path / "run").exists()


def test_weights_of_another_model_are_refused(trunk_file, tmp_path):
    with pytest.raises(AvidityError, match=r"Cannot load .* as test_vit"):
        run_fit(task(tmp_path), tmp_path / "run", steps=10, pretrained=True, backbones=[f"test_vit={trunk_file}"])


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet"])
def test_a_trunk_that_is_cut_short_gives_the_same_features(name, tmp_path):
    safetensors.torch.save_file(timm.create_model(name).state_dict(), tmp_path / "weights.safetensors")
    whole, short = (Trunk(name, 64, Geometry(3, 30, 30), False, tmp_path / "weights.safetensors") for _ in range(2))
    whole.cut(whole.possible_taps())
    short.cut(whole.taps[:2])
    images = torch.randn(2, 3, 30, 30)
    assert sum(map(torch.numel, short.parameters())) < sum(map(torch.numel, whole.parameters()))
    assert torch.allclose(short(images), whole(images)[:, : short(images).shape[1]], atol=1e-5)


@pytest.mark.parametrize("bands", [1, 2])
def test_a_sheet_shows_each_voxel_once_along_each_axis(bands):
    volume = torch.zeros(1, bands, 9, 9, 9)
    volume[0, -1, 1, 4, 7] = 1
    sheet = sheet_of_slices(volume.flatten(1, 2), Geometry(9 * bands, 9, 9, is_volume=True, volume_bands=bands), 27)
    # A row of the sheet for each axis, a column for each third of that axis, and the other two axes within a cell.
    places = [[1, 4, 7], [1, 9 + 1, 9 + 7], [1, 18 + 1, 18 + 4]]
    assert (sheet[0] > 0.9 * sheet[0].view(-1, 3, 9, 27).amax((0, 2, 3)).min()).nonzero().tolist() == places


def test_a_backbone_reads_the_slices_of_volumes_and_exports(trunk_file, tmp_path, monkeypatch, small_networks):
    monkeypatch.setattr(PretrainedTuning, "share_by_odds", ((0, 1e9), (0.5, 0.5)))
    volumes, labels = blobs(60, (8, 8, 8)), np.arange(60) % 2
    volumes[labels == 1, 2:6, 2:6, 2:6] += 30
    data = save_npz(tmp_path / "data.npz", x_train=volumes, y_train=labels)
    settings = {"pretrained": True, "backbones": [f"{NAME}={trunk_file}"], "search": {"families": ["residual"]}}
    run_fit(data, tmp_path / "run", steps=20, **settings)
    ensemble = load_ensemble(run := RunFolder.open(tmp_path / "run"))
    frozen = [trial for trial in read_journal(run) if trial.architecture.kind == "trunk" and trial.may_be_member]
    assert frozen[0].architecture.reads_slices and frozen[0].accuracy > 0.9 and frozen[0].id in run.members()
    assert export(ensemble, tmp_path / "model.onnx") < 1e-3


def test_a_head_is_scikit_learn_s_discriminant_fitted_without_the_held_out_part():
    labels, parts = torch.arange(300) % 3, torch.arange(300) // 60
    features = torch.randn(300, 6, generator=torch.Generator().manual_seed(0)) + labels[:, None] * torch.arange(6) / 9
    votes, _ = Discriminants(features, labels, parts, torch.zeros(3)).cross_validate(torch.arange(6), 1e-6)
    theirs = LinearDiscriminantAnalysis().fit(features[60:], labels[60:]).predict(features[:60])
    assert votes[:60].argmax(1).tolist() == theirs.tolist()
