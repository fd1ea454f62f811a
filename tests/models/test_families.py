"""The residual, shared, dense and attention families, and the statistics that decide which of them are tried."""

from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made import blobs, read, save_npz, words
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from avidity.budget import Allowance, start_clock
from avidity.models import AnyArchitecture, AnyGenome, build_network, cost_of
from avidity.models.attention.genome import AttentionGenome
from avidity.models.dense.genome import DenseGenome
from avidity.models.inheritance import inherit
from avidity.models.registry import adapter_for
from avidity.models.residual.genome import ResidualGenome
from avidity.models.shared.genome import SharedGenome
from avidity.task import Augmentation, AxisStatistics, Geometry, Task
from avidity.task.classification.target import Classification
from avidity.training.cache import ImageCache
from avidity.training.device import choose_hardware
from avidity.training.loop import train
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep

GENOMES = ResidualGenome, SharedGenome, DenseGenome, AttentionGenome
COLUMNS, ROWS = "1-D convolutions along the columns", "1-D convolutions along the rows"
FLAT = ["a dense network", "a linear model", "an attention network"]
PANELS = np.block([[blobs(40, (8, 12), 3 * row + column) for column in range(3)] for row in range(2)])[..., None]


def task_of(inputs):
    _, height, width, bands = inputs.shape
    return Task(Geometry(bands, height, width), Classification(range(3)), None, AxisStatistics.of(inputs))


def founders(task):
    return [sizes for genome in GENOMES for sizes in genome.founders(task, Random(0))]


@pytest.mark.parametrize(
    ("inputs", "titles"),
    [
        (blobs(40, (12, 12))[..., None], []),
        (blobs(40, (12, 12, 3)), []),
        (np.stack([blobs(40, (12, 12), seed) for seed in range(3)], -1), ["one network shared over the bands"]),
        (blobs(40, (12, 12, 8)), ["3-D convolutions", "2.5-D convolutions shared over the slices"]),
        (PANELS, ["one network shared over the panels"]),
        ((blobs(40, (12, 24)) + 2 * blobs(40, (12,))[..., None])[..., None], [COLUMNS, ROWS]),
        (blobs(40, (50,))[:, None, :, None], [COLUMNS, *FLAT]),
        (blobs(40, (50,))[:, :, None, None], [ROWS, *FLAT]),
        (blobs(40, (8, 200))[..., None], [COLUMNS, ROWS, "dilated 2-D convolutions", *FLAT]),
        (words(40)[0][..., None], [COLUMNS, ROWS, "dilated 2-D convolutions", *FLAT]),
    ],
    ids=[
        *("grey", "colour", "unrelated bands", "volumes", "panels", "spectrograms"),
        *("signals", "upright signals", "channels", "symbols"),
    ],
)
def test_the_data_decides_which_kinds_are_tried(inputs, titles):
    task = task_of(inputs)
    assert [sizes[0].decode(task).architecture.title for sizes in founders(task)] == titles


def test_a_template_that_all_inputs_share_does_not_make_them_pictures():
    noise = np.random.default_rng(0).normal(size=(40, 12, 12, 1))
    statistics = AxisStatistics.of(noise + 10 * blobs(1, (12, 12))[..., None])
    assert not statistics.are_pictures and not statistics.are_symbols
    assert AxisStatistics.of(words(40)[0][..., None]).are_symbols


def test_position_matters_only_where_symbols_differ_by_position():
    grids = np.eye(4, dtype=np.uint8)[np.random.default_rng(0).integers(4, size=(300, 30))].mT[..., None]
    assert founders(task := task_of(grids))[0][0].decode(task).architecture.head == "pooled"
    grids[:, :, 0] = grids[0, :, 0]
    assert founders(task := task_of(grids))[0][0].decode(task).architecture.head == "positions"


def test_panels_are_found_and_each_moves_on_its_own_within_its_seams(device):
    torch.manual_seed(0)
    image = founders(task := task_of(PANELS))[0][0].decode(task).architecture.input
    assert image.panels == (2, 3)
    ramps = 100 * torch.arange(6.0).view(2, 1, 3, 1) + torch.arange(12.0).expand(2, 8, 3, 12)
    batch = ramps.reshape(1, 1, 16, 36).expand(16, -1, -1, -1)
    moved = image.cut_into_panels(image.augment(batch.to(device), Augmentation(shift=0.25)).cpu() - batch)
    assert moved.abs().max() < 3.01 and moved[:, 0, 4, 6].view(16, 6).std(1).min() > 0


def test_noise_differs_in_strength_from_one_input_to_the_next():
    torch.manual_seed(0)
    levels = Geometry(1, 1, 999).augment(torch.zeros(64, 1, 1, 999), Augmentation(noise=0.5)).std((1, 2, 3))
    assert levels.min() < 0.1 and 0.4 < levels.max() < 0.55


def test_a_network_that_standardises_hides_gain_and_level_from_its_convolutions():
    task, signals = Task(Geometry(1, 2, 32), Classification(range(3))), torch.randn(4, 1, 2, 32)
    genome = ResidualGenome.founder(Random(0), axes="columns", width=8, standardises=True)
    network = build_network(genome.decode(task).architecture).eval()
    change = network.features(7 * signals + torch.tensor([[3], [-5]])) - network.features(signals)
    assert change[:, 3:].abs().max() < 1e-3 and np.allclose(change[:, 2].detach(), np.log(7), atol=1e-3)


def test_founders_standardise_where_signals_differ_mostly_in_level():
    signals = blobs(40, (50,))[:, None, :, None]
    tasks = task_of(signals), task_of(signals + 20 * blobs(40, (1, 1, 1), seed=1))
    assert [founders(task)[0][0].decode(task).architecture.standardises for task in tasks] == [False, True]


def small_genome(kind, variety, seed):
    sizes = {"width": kind.FRAME["width"][0], "embedding": 8, "head_width": 64, "axes": variety, "parts": variety}
    return kind.founder(Random(seed), **{name: value for name, value in sizes.items() if name in kind.FRAME})


@given(
    st.sampled_from([(g, own) for g in GENOMES for own in g.FRAME.get("axes", g.FRAME.get("parts", [None]))]),
    st.builds(Geometry, st.integers(1, 5), st.integers(1, 12), st.integers(1, 20))
    | st.just(Geometry(10, 4, 6, is_volume=True, volume_bands=2)),
    st.integers(0, 9999),
)
def test_any_genome_inherits_trains_and_costs_what_was_foretold(kind, image, seed):
    statistics = AxisStatistics(panels=(2 - image.height % 2, 2 - image.width % 2))
    task, rng, parent = Task(image, Classification(range(3)), None, statistics), Random(seed), None
    genome = small_genome(*kind, seed).with_recipe(rng, shift=0.2, zoom=0.1, warp=0.04, colour=0.1, cutout=0.4)
    images, rows, title = torch.randn(4, *image.axes), torch.arange(4), genome.decode(task).architecture.title
    for own in (genome, genome.mutated(1.0, rng).grown(rng)):
        design = own.decode(task)
        network = build_network(architecture := design.architecture)
        assert not parent or inherit(network, parent.state_dict()) > 0
        recipe, hardware = Recipe(4, design.augmentation), choose_hardware("cpu", "float32")
        train(TrainingStep(network, images, rows % 3, task.target, recipe, hardware), rows, Allowance(2), start_clock())
        parent = network.eval()
    # The counter does not know the CPU's fused attention kernel.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        outputs = network(images[:1])
    assert outputs.shape == (1, 3) and outputs.isfinite().all()
    assert cost_of(architecture).multiply_adds == counter.get_total_flops() // 2
    assert cost_of(architecture).parameters == sum(weight.numel() for weight in network.parameters())
    assert own.is_valid() and architecture.title == title == own.newcomer(rng).decode(task).architecture.title
    for adapter, value in ((adapter_for(AnyGenome), own), (adapter_for(AnyArchitecture), architecture)):
        assert adapter.validate_json(adapter.dump_json(value)) == value


@pytest.mark.parametrize("along", ["columns", "rows"])
def test_a_signal_is_distorted_in_time_and_its_channels_stay_apart(along, device):
    torch.manual_seed(0)
    signals = 100 * torch.arange(1.0, 5).view(4, 1) + torch.rand(16, 1, 4, 32)
    turned = (lambda batch: batch) if along == "columns" else (lambda batch: batch.mT)
    augmentation = Augmentation(shift=0.3, rotation=30, zoom=0.3, warp=0.1).kept_to(along)
    varied = turned(Geometry(1, 4, 32).augment(turned(signals).to(device), augmentation)).cpu()
    assert 0.3 < (varied - signals).abs().max() < 1.01


def test_a_volume_moves_in_depth_and_brightens_as_one(device):
    torch.manual_seed(0)
    volume, depths = Geometry(8, 6, 6, is_volume=True), torch.arange(8.0).view(8, 1, 1).expand(32, 8, 6, 6)
    moved = volume.augment(depths.to(device), Augmentation(shift=0.25)).cpu()
    assert set((moved[:, 4, 0, 0] - 4).round().tolist()) == {-2, -1, 0, 1, 2}
    brighter = volume.augment(torch.ones(32, 8, 6, 6, device=device), Augmentation(colour=0.4)).flatten(1)
    assert brighter.std(1).max() < 1e-6 < 0.1 < brighter.std(0).min()


def prepared(tmp_path, inputs, genome):
    data = read(save_npz(tmp_path / "data.npz", x_train=inputs, y_train=np.arange(len(inputs)) % 2))
    geometry = genome.founders(data.task, Random(0))[0][0].decode(data.task).architecture.input
    return ImageCache(data.store, choose_hardware("cpu", "float32")).at(geometry).float()


def test_slices_share_one_scale_and_sensors_each_have_their_own(tmp_path):
    slices = prepared(tmp_path, blobs(30, (8, 8, 8)) + 5 * np.arange(8), ResidualGenome).mean((0, 2, 3))
    assert (slices.diff() > 0.2).all() and abs(slices.mean()) < 0.01
    sensors = blobs(30, (3, 64)) * [[1000], [1], [0.01]] + [[0], [500], [20]]
    for inputs, genome in ((sensors, ResidualGenome), (sensors, DenseGenome), (sensors.mT[:, 0], DenseGenome)):
        lines = prepared(tmp_path, inputs, genome).reshape(30, 3, -1)
        assert np.allclose(lines.mean((0, 2)), 0, atol=0.01) and np.allclose(lines.std((0, 2)), 1, atol=0.05)


@pytest.mark.parametrize("kind", [ResidualGenome, SharedGenome])
def test_a_wider_child_begins_with_its_parent_s_answers(kind):
    traits = {"axes": "columns", "head": "positions", "depth": 0, "halvings": 1, "stem_stride": 1, "kernel": 3}
    traits |= {"dilation": 1, "head_width": 64, "head_depth": 1, "parts": "bands", "compares": True}
    task, images, networks = Task(Geometry(3, 6, 8), Classification(range(3))), torch.randn(4, 3, 6, 8), []
    for width in (8, 16):
        own = {
            name: value for name, value in (traits | {"width": width, "embedding": width}).items() if name in kind.FRAME
        }
        networks.append(build_network(kind.founder(Random(0), **own).decode(task).architecture).eval())
    inherit(networks[1], networks[0].state_dict())
    assert torch.allclose(networks[0](images), networks[1](images), atol=1e-4)
