"""Groups near duplicates: proposes pairs of thumbnails that have similar patches, then checks each by alignment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avidity.data.copies.alignment import likeness
from avidity.data.copies.keypoints import PATCHES, Keypoints
from avidity.data.copies.neighbours import nearest
from avidity.data.groups import connected
from avidity.task import Indices

_NEIGHBOURS, _PROPOSALS = 2, 2
"""The number of nearest neighbours found for each patch, and the most pairs proposed for each image in one pass."""
_MOST_PASSES, _FEW_LINKS = 6, 0.02
"""The most passes of the search, and the number of new links per image at or below which it stops early."""
_BATCH, _ALWAYS_CHECKED = 256, 768
"""The number of pairs checked at a time, and the number checked before a lack of duplicates may end a pass."""
_BASELINE_IMAGES = 3
"""The number of random images of its own class that an image is compared with, as a baseline for similarity."""
_COMMON = 0.2
"""If this share of the images have a certain near duplicate, duplicates are common enough to accept weaker evidence."""


@dataclass(frozen=True)
class _DuplicateTest:
    """A test of whether two images are clearly more similar to each other than to random images of their class.

    Two images of a handwritten 1, or two parts under one fixed camera, must therefore agree almost exactly to pass.
    """

    factor: float
    """The multiplier on the baseline, which is the pair's similarity to random images of its class."""
    errors: float
    """The number of standard errors by which the pair's similarity must exceed the multiplied baseline."""

    def passes(self, alike: Tensor, values: Tensor, usual: Tensor) -> Tensor:
        """Return which pairs pass, given their similarity (`alike`), sample size (`values`) and baseline (`usual`)."""
        return (alike - self.factor * usual) * values.sqrt() > self.errors


_SURE, _LIKELY = _DuplicateTest(1.5, 5.5), _DuplicateTest(1.2, 4.0)
"""The strict test for certain near duplicates, and the looser test that applies where duplicates are common."""


class Matcher:
    """Finds the groups of near duplicates among thumbnails. Only images of the same class are compared."""

    def __init__(self, thumbnails: Tensor, classes: Indices) -> None:
        self._thumbnails, self._classes = thumbnails, torch.from_numpy(classes)
        self._keypoints, self._generator = Keypoints.of(thumbnails), torch.Generator().manual_seed(0)
        self._descriptors = self._keypoints.descriptors()
        self._baselines = torch.full((len(classes), _BASELINE_IMAGES), torch.nan)
        self._checked: set[int] = set()
        self.are_common = self.is_cut_short = False
        """Whether near duplicates are common, and whether the time ran out. Calling `groups` sets both."""

    def groups(self, has_time: Callable[[], bool]) -> Indices:
        """Return a group number for each image, which only near duplicates share. Stop once `has_time` is false."""
        groups = np.arange(len(self._classes))
        # Later passes look only outside an image's group, which merges separate groups of copies of one original.
        for _ in range(_MOST_PASSES):
            groups = connected(groups, links := self._links(groups, has_time))
            if len(links) <= _FEW_LINKS * len(groups) or self.is_cut_short or not has_time():
                break
        return groups

    def _links(self, groups: Indices, has_time: Callable[[], bool]) -> Indices:
        """Return new pairs of near duplicates, checking proposed pairs in batches until a batch has hardly any."""
        pairs, maps = self._proposals(torch.from_numpy(groups))
        is_sure, is_likely = np.zeros((2, len(pairs)), bool)
        for start in range(0, len(pairs), _BATCH):
            batch = slice(start, start + _BATCH)
            is_sure[batch], is_likely[batch] = self._check(pairs[batch], maps[batch])
            if batch.stop >= len(pairs) or (batch.stop >= _ALWAYS_CHECKED and is_sure[batch].sum() <= 1):
                break
            if not has_time():
                if is_likely[batch].mean() >= _COMMON:
                    # Each image's best proposal is taken unchecked: a missed copy inflates the expected accuracy,
                    # whereas a wrong link costs next to nothing.
                    is_likely[np.setdiff1d(_best_of_each_image(pairs), range(batch.stop))] = True
                    self.are_common = self.is_cut_short = True
                break
        self.are_common |= len(pairs[is_sure].unique()) >= _COMMON * len(groups)
        return pairs.numpy()[is_likely if self.are_common else is_sure]

    def _check(self, pairs: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Align the pairs, and return two masks: the certain near duplicates, and the likely ones."""
        self._checked.update(self._keys(pairs).tolist())
        similarity, sample_size = likeness(self._thumbnails[pairs[:, 0]], self._thumbnails[pairs[:, 1]], maps)
        self._measure_baselines(pairs[_LIKELY.passes(similarity, sample_size, torch.zeros(()))].unique())
        baseline = self._baselines[pairs].flatten(1).nanquantile(0.5, 1).nan_to_num()
        # In a class of plain shapes, all similarities exceed 1 and some pairs agree almost exactly by chance.
        baseline = baseline.maximum(self._likeness_by_class()[self._classes[pairs[:, 0]]].square())
        return _SURE.passes(similarity, sample_size, baseline), _LIKELY.passes(similarity, sample_size, baseline)

    def _proposals(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Return unchecked pairs of images, the most promising first, and a rough affine map for each pair."""
        classes, owners = self._classes.repeat_interleave(PATCHES), groups.repeat_interleave(PATCHES)
        neighbours = nearest(self._descriptors, classes, owners, _NEIGHBOURS, self._generator).flatten()
        patches = torch.arange(len(neighbours)) // _NEIGHBOURS
        correlations, maps = self._keypoints.compare(patches, neighbours)
        pairs = torch.stack([patches, neighbours], 1) // PATCHES
        keys = self._keys(pairs)
        closeness = correlations.clamp(0, 0.999).atanh().view(len(groups), -1)
        # A match ranks higher if it stands out from the image's other matches, and if several patches agree on it.
        partners = pairs[:, 1].view_as(closeness)
        support = (partners[:, :, None] == partners[:, None]).sum(2).log()
        promise = (closeness - closeness.median(1, keepdim=True).values / 2 + support / 2).flatten()
        order = promise.argsort(descending=True, stable=True).numpy()
        order = order[(neighbours.numpy()[order] >= 0) & ~np.isin(keys.numpy()[order], list(self._checked))]
        order = order[np.sort(np.unique(keys.numpy()[order], return_index=True)[1])]
        chosen = order[_rank_among_equals(pairs[order, 0].numpy()) < _PROPOSALS]
        return pairs[chosen], maps[chosen]

    def _measure_baselines(self, images: Tensor) -> None:
        """Measure the similarity of these images to random images of their class, unless that is already known."""
        if not len(images := images[self._baselines[images, 0].isnan()]):
            return
        rows, (classes, order) = images.repeat_interleave(_BASELINE_IMAGES), self._classes.sort(stable=True)
        first, end = (torch.searchsorted(classes, self._classes[rows], right=right) for right in (False, True))
        partners = order[first + torch.randint(2**62, rows.shape, generator=self._generator) % (end - first)]
        maps = self._keypoints.compare(rows * PATCHES, partners * PATCHES)[1]
        similarities = likeness(self._thumbnails[rows], self._thumbnails[partners], maps)[0]
        self._baselines[images] = similarities.where(rows != partners, 0).view(-1, _BASELINE_IMAGES)

    def _likeness_by_class(self) -> Tensor:
        """Return each class's mean similarity between random images, over those that have been compared so far."""
        met, means = ~self._baselines[:, 0].isnan(), torch.zeros(int(self._classes.max()) + 1)
        return means.scatter_reduce_(0, self._classes[met], self._baselines[met].mean(1), "mean", include_self=False)

    def _keys(self, pairs: Tensor) -> Tensor:
        """Return an integer that identifies each pair of images, whichever of the two comes first."""
        return pairs.amin(1) * len(self._classes) + pairs.amax(1)


def _best_of_each_image(pairs: Tensor) -> Indices:
    """Return, for each image in `pairs`, the index of the first pair that contains it."""
    return np.unique(pairs.numpy(), return_index=True)[1] // 2


def _rank_among_equals(values: Indices) -> Indices:
    """Return, for each value, the number of equal values that come before it."""
    order = np.argsort(values, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return ranks
