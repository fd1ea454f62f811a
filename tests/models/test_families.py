"""The residual, shared and dense families, and the statistics that decide which of them are tried."""

from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made import blobs, read, save_npz, words
from torch.utils.flop_counter import FlopCounterMode

from avidity.budget import Allowance, start_clock
from avidity.models import AnyArchitecture, AnyGenome, build_network, cost_of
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

GENOMES = ResidualGenome, SharedGenome, DenseGenome
COLUMNS, ROWS = "1-D convolutions along the columns", "1-D convolutions along the rows"
FLAT = ["a dense network", "a linear model"]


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
        (blobs(40, (12, 12, 8)), ["3-D convolutions"]),
        (blobs(40, (50,))[:, None, :, None], [COLUMNS, *FLAT]),
        (blobs(40, (50,))[:, :, None, None], [ROWS, *FLAT]),
        (blobs(40, (8, 200))[..., None], [COLUMNS, ROWS, "dilated 2-D convolutions", *FLAT]),
        (words(40)[0][..., None], [COLUMNS, ROWS, "dilated 2-D convolutions", *FLAT]),
    ],
    ids=["grey", "colour", "unrelated bands", "volumes", "signals", "upright signals", "channels", "symbols"],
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


def small_genome(kind, axes, seed):
    sizes = {"width": 8, "embedding": 8, "head_width": 64, "axes": axes} if kind is not DenseGenome else {"width": 64}
    return kind.founder(Random(seed), **{name: value for name, value in sizes.items() if name in kind.FRAME})


@given(
    st.sampled_from(
        [(ResidualGenome, axes) for axes in ResidualGenome.FRAME["axes"]] + [(g, None) for g in GENOMES[1:]]
    ),
    st.builds(Geometry, st.integers(1, 5), st.integers(1, 12), st.integers(1, 20)),
    st.integers(0, 9999),
)
def test_any_genome_inherits_trains_and_costs_what_was_foretold(kind, image, seed):
    task, rng, parent = Task(image, Classification(range(3))), Random(seed), None
    genome = small_genome(*kind, seed).with_recipe(rng, shift=0.2, zoom=0.1, warp=0.04, colour=0.1, cutout=0.4)
    images, rows, title = torch.randn(4, *image.axes), torch.arange(4), genome.decode(task).architecture.title
    for own in (genome, genome.mutated(1.0, rng).grown(rng)):
        design = own.decode(task)
        network = build_network(architecture := design.architecture)
        assert not parent or inherit(network, parent.state_dict()) > 0
        recipe, hardware = Recipe(4, design.augmentation), choose_hardware("cpu", "float32")
        train(TrainingStep(network, images, rows % 3, task.target, recipe, hardware), rows, Allowance(2), start_clock())
        parent = network.eval()
    with FlopCounterMode(display=False) as counter:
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
    traits |= {"dilation": 1, "head_width": 64, "head_depth": 1}
    task, images, networks = Task(Geometry(3, 6, 8), Classification(range(3))), torch.randn(4, 3, 6, 8), []
    for width in (8, 16):
        own = {
            name: value for name, value in (traits | {"width": width, "embedding": width}).items() if name in kind.FRAME
        }
        networks.append(build_network(kind.founder(Random(0), **own).decode(task).architecture).eval())
    inherit(networks[1], networks[0].state_dict())
    assert torch.allclose(networks[0](images), networks[1](images), atol=1e-4)
