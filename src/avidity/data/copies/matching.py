"""Groups the near copies among some thumbnails: proposes pairs by their patches, then checks each by aligning it."""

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
"""For each patch, and for each image in one pass."""
_MOST_PASSES, _FEW_LINKS = 6, 0.02
_BATCH, _ALWAYS_CHECKED = 256, 768
_STRANGERS = 3
"""Random images of its class that an image is compared with."""
_COMMON = 0.2
"""Where this share of the images have a sure copy, copies are likely enough for weaker evidence to do."""


@dataclass(frozen=True)
class _Test:
    """A pair are copies if they are clearly more alike than either is to random images of its class.

    So two handwritten ones, or two parts under one fixed camera, need to agree almost exactly.
    """

    factor: float
    """On the likeness to random images."""
    errors: float
    """By how many standard errors the pair must exceed that."""

    def passes(self, alike: Tensor, values: Tensor, usual: Tensor) -> Tensor:
        return (alike - self.factor * usual) * values.sqrt() > self.errors


_SURE, _LIKELY = _Test(1.5, 5.5), _Test(1.2, 4.0)


class Matcher:
    def __init__(self, thumbnails: Tensor, classes: Indices) -> None:
        """Only images of one class are compared."""
        self._thumbnails, self._classes = thumbnails, torch.from_numpy(classes)
        self._keypoints, self._generator = Keypoints.of(thumbnails), torch.Generator().manual_seed(0)
        self._descriptors = self._keypoints.descriptors()
        self._to_strangers = torch.full((len(classes), _STRANGERS), torch.nan)
        self._checked: set[int] = set()
        self.are_common = self.is_cut_short = False
        """Whether many of the images have a sure copy, and whether the time ran out. `groups` sets both."""

    def groups(self, has_time: Callable[[], bool]) -> Indices:
        """A number for each image, which only near copies share."""
        groups = np.arange(len(self._classes))
        # Later passes look only outside an image's group, and so join the groups that one source has split into.
        for _ in range(_MOST_PASSES):
            groups = connected(groups, links := self._links(groups, has_time))
            if len(links) <= _FEW_LINKS * len(groups) or self.is_cut_short or not has_time():
                break
        return groups

    def _links(self, groups: Indices, has_time: Callable[[], bool]) -> Indices:
        """Checks the proposed pairs in batches, for as long as those hold copies."""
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
        """Which pairs are surely copies, and which likely."""
        self._checked.update(self._keys(pairs).tolist())
        alike, values = likeness(self._thumbnails[pairs[:, 0]], self._thumbnails[pairs[:, 1]], maps)
        self._meet_strangers(pairs[_LIKELY.passes(alike, values, torch.zeros(()))].unique())
        usual = self._to_strangers[pairs].flatten(1).nanquantile(0.5, 1).nan_to_num()
        # Among plain shapes, whose likeness is above 1 throughout, some pairs agree almost exactly by chance.
        usual = usual.maximum(self._likeness_by_class()[self._classes[pairs[:, 0]]].square())
        return _SURE.passes(alike, values, usual), _LIKELY.passes(alike, values, usual)

    def _proposals(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """New pairs of images, the most promising first, and their rough maps."""
        classes, owners = self._classes.repeat_interleave(PATCHES), groups.repeat_interleave(PATCHES)
        theirs = nearest(self._descriptors, classes, owners, _NEIGHBOURS, self._generator).flatten()
        ours = torch.arange(len(theirs)) // _NEIGHBOURS
        correlations, maps = self._keypoints.compare(ours, theirs)
        pairs = torch.stack([ours, theirs], 1) // PATCHES
        keys = self._keys(pairs)
        closeness = correlations.clamp(0, 0.999).atanh().view(len(groups), -1)
        # A match promises more where it stands out from the image's others, and where several patches agree on it.
        partners = pairs[:, 1].view_as(closeness)
        support = (partners[:, :, None] == partners[:, None]).sum(2).log()
        promise = (closeness - closeness.median(1, keepdim=True).values / 2 + support / 2).flatten()
        order = promise.argsort(descending=True, stable=True).numpy()
        order = order[(theirs.numpy()[order] >= 0) & ~np.isin(keys.numpy()[order], list(self._checked))]
        order = order[np.sort(np.unique(keys.numpy()[order], return_index=True)[1])]
        chosen = order[_rank_among_equals(pairs[order, 0].numpy()) < _PROPOSALS]
        return pairs[chosen], maps[chosen]

    def _meet_strangers(self, images: Tensor) -> None:
        if not len(images := images[self._to_strangers[images, 0].isnan()]):
            return
        ours, (classes, order) = images.repeat_interleave(_STRANGERS), self._classes.sort(stable=True)
        first, end = (torch.searchsorted(classes, self._classes[ours], right=right) for right in (False, True))
        theirs = order[first + torch.randint(2**62, ours.shape, generator=self._generator) % (end - first)]
        maps = self._keypoints.compare(ours * PATCHES, theirs * PATCHES)[1]
        alike = likeness(self._thumbnails[ours], self._thumbnails[theirs], maps)[0]
        self._to_strangers[images] = alike.where(ours != theirs, 0).view(-1, _STRANGERS)

    def _likeness_by_class(self) -> Tensor:
        """The mean over the strangers that have been compared so far."""
        met, means = ~self._to_strangers[:, 0].isnan(), torch.zeros(int(self._classes.max()) + 1)
        return means.scatter_reduce_(0, self._classes[met], self._to_strangers[met].mean(1), "mean", include_self=False)

    def _keys(self, pairs: Tensor) -> Tensor:
        return pairs.amin(1) * len(self._classes) + pairs.amax(1)


def _best_of_each_image(pairs: Tensor) -> Indices:
    """The place of the first pair that each image is in."""
    return np.unique(pairs.numpy(), return_index=True)[1] // 2


def _rank_among_equals(values: Indices) -> Indices:
    """How many equal values come before each."""
    order = np.argsort(values, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return ranks
