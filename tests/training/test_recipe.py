import copy

import pytest
import torch
from torch import nn

from avidity.models import to_device
from avidity.training.device import choose_hardware
from avidity.training.optimiser import Optimiser
from avidity.training.patience import EarlyStopping, Patience
from avidity.training.recipe import Recipe


def test_the_papers_recipe_is_pytorchs_adam_with_warm_restarts(device):
    torch.manual_seed(0)
    ours = to_device(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 1)), torch.device(device))
    theirs, images = copy.deepcopy(ours), torch.randn(5, 3, 6, 6, device=device)
    recipe = Recipe(5, adam_rate=0.05, weight_decay=0.1, optimiser="adam", schedule="cosine", restarts=(3 / 21, 9 / 21))
    optimiser = Optimiser(ours, recipe, choose_hardware(device, "float32"))
    adam = torch.optim.Adam(theirs.parameters(), 0.05, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(adam, T_0=3, T_mult=2)
    for step in range(21):
        optimiser.descend(ours(images).square().mean(), torch.tensor(recipe.rate_factor(step / 21), device=device))
        adam.zero_grad()
        theirs(images).square().mean().backward()
        adam.step()
        schedule.step()
    assert all(torch.allclose(a, b, atol=1e-3) for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))


def test_si_enas_s_recipe_is_pytorchs_nesterov_sgd_with_drops(device):
    torch.manual_seed(0)
    ours = to_device(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 1)), torch.device(device))
    theirs, images = copy.deepcopy(ours), torch.randn(5, 3, 6, 6, device=device)
    recipe = Recipe(5, weight_decay=0.1, optimiser="sgd", schedule="steps", drops=(0.5, 0.75))
    optimiser = Optimiser(ours, recipe, choose_hardware(device, "float32"))
    sgd = torch.optim.SGD(theirs.parameters(), 0.1, momentum=0.9, weight_decay=0.1, nesterov=True)
    schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, [6, 9])
    for step in range(12):
        optimiser.descend(ours(images).square().mean(), torch.tensor(recipe.rate_factor(step / 12), device=device))
        sgd.zero_grad()
        theirs(images).square().mean().backward()
        sgd.step()
        schedule.step()
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))


def test_the_fast_schedule_rises_briefly_and_ends_at_zero():
    assert [Recipe(2).rate_factor(done) for done in (0, 0.05, 0.5, 1)] == pytest.approx([0.1, 0.95, 0.5, 0])


def test_patience_counts_stalls_in_a_row_and_lets_small_gains_add_up():
    patience, stalls = Patience(2, threshold=0.01), []
    for score in (0.5, 0.506, 0.512, 0.515, 0.4):
        patience = patience.after(score)
        stalls.append(patience.stalls)
    assert (stalls, patience.is_over) == ([0, 1, 0, 1, 2], True)


def test_early_stopping_keeps_the_best_epoch_even_if_its_gain_was_small():
    network, right = nn.Linear(1, 1), iter([50, 70, 71, 60])
    stopper = EarlyStopping(
        network,
        Patience(2, 0.05),
        lambda: torch.eye(2)[(torch.arange(100) < next(right)).long()],
        lambda given: (given.argmax(1) == 1).mean(),
    )
    stops = []
    for epoch in range(4):
        nn.init.constant_(network.weight, epoch)
        stops.append(stopper())
    assert stops == [False, False, False, True]
    assert (stopper.restore_best()[:, 1].sum(), network.weight.item()) == (71, 2)
