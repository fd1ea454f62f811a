"""The tuned numbers for pretrained backbones. Shares are of the budget that is left, unless they say otherwise."""

from typing import ClassVar


class PretrainedTuning:
    download_share = 0.3
    """The longest wait for a backbone's weights."""
    sample_share = 0.025, 5
    """The share for trying a backbone on a sample, and the factor by which too small a sample may exceed it."""
    sample_images = (600, 8), (200, 4)
    """The wanted and the smallest size of that sample, each as a number of images and as images for each class."""
    share_by_odds = (0.6, 1.1), (1.0, 0.25)
    """The backbones' share is interpolated from their best odds of error relative to a network from scratch."""
    odds_margin = 0.005
    """Added to both sides of the odds of error, so that they stay finite."""
    nearly_as_good = 1.4
    """A backbone goes on if its odds of error are within this factor of the best one's."""
    contested_share = 0.35
    """Each backbone's part of that share, where several go on."""
    enough_images = 10_000
    """A size of backbone is affordable if it can read this many images, or all there are."""
    most_images = 20_000
    """The most images that a backbone reads."""
    slowest_image = 0.05
    """The most seconds that a backbone may take for an image. A slower one would make prediction tedious."""
    price_slack = 1.4
    """A size that has been loaded is kept, if loading has left it too expensive by no more than this factor."""
    multiply_adds_for_a_step = 2e10
    """A budget in steps is charged one step for this many multiply-adds of a frozen backbone."""

    heads_on_sample = 6
    """The most heads that are scored on a sample."""
    most_heads = 100
    """The most heads that are scored on all images."""
    heads_share = 0.025
    """The share of the whole budget for scoring one backbone's heads. On a sample it is a quarter of that."""
    head_founders = ("token 3", "mean 3"), ("mean 1", "mean 2", "token 3"), ("token 3",), ("mean 2",)
    """The features that each of the first heads reads."""
    head_population = 3
    head_mutation = 0.3
    """The standard deviation of the noise on a head's genes, in bins."""
    founders_shrinkage = 0.6
    lead_beyond_luck = 4.0
    """The standard errors by which the best head must lead the founders. Cross-validation lets luck go that far."""

    tuning_share = 0.6
    """Fine-tuning's part of what is left of the backbones' share."""
    tuning_epochs = 3, 9, 25
    """The fewest epochs that are worth it, those that more trained layers must still get, and the most."""
    tuning_cost = 1.3, 2.6
    """An image costs the first number of forward passes, plus the second times the share of layers that train."""
    tuning_recipe = 32, 2e-4, 4e-5
    """The batch size, and Adam's learning rate for a convolutional backbone and for a transformer."""
    tuning_augmentation: ClassVar = {"shift": 0.08, "zoom": 0.2, "rotation": 0, "warp": 0, "colour": 0, "mixing": 0}
    """It is gentle, since fine-tuning is over in a few epochs."""
