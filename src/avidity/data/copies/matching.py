"""Groups the near copies among some thumbnails: proposes pairs by their patches, then checks each by aligning it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avidity.data.copies.alignment import likeness
from avidity.data.copies.keypoints import PATCHES, Keypoints
from avidity.data.copies.neighbours import nearest
from avidity.data.folds import Indices
from avidity.data.groups import connected

_NEIGHBOURS, _PROPOSALS = 2, 2
"""For each patch, and for each image in one pass."""
_MOST_PASSES, _FEW_LINKS = 6, 0.02
_BATCH, _ALWAYS_CHECKED = 256, 768
_STRANGERS = 3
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
        self.are_common = False
        """Whether many of the images have a sure copy. `groups` finds that out."""

    def groups(self, has_time: Callable[[], bool]) -> Indices:
        """A number for each image, which only near copies share."""
        groups = np.arange(len(self._classes))
        # Later passes look only outside an image's group, and so join the groups that one source has split into.
        for _ in range(_MOST_PASSES):
            if not has_time() or not (batches := list(self._check_proposals(groups, has_time))):
                break
            pairs, is_sure, is_likely = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
            self.are_common |= len(np.unique(pairs[is_sure])) >= _COMMON * len(groups)
            groups = connected(groups, links := pairs[is_likely if self.are_common else is_sure])
            if len(links) <= _FEW_LINKS * len(groups):
                break
        return groups

    def _check_proposals(
        self, groups: Indices, has_time: Callable[[], bool]
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Batches of pairs, with which are surely and which are likely copies, for as long as they hold copies."""
        pairs, maps = self._proposals(torch.from_numpy(groups))
        for start in range(0, len(pairs), _BATCH):
            batch = pairs[start : start + _BATCH]
            self._checked.update(self._keys(batch).tolist())
            first, second = self._thumbnails[batch.T]
            alike, values = likeness(first, second, maps[start : start + _BATCH])
            self._meet_strangers(batch[_LIKELY.passes(alike, values, torch.zeros(()))].unique())
            usual = self._to_strangers[batch].flatten(1).nanquantile(0.5, 1).nan_to_num()
            is_sure = _SURE.passes(alike, values, usual)
            yield batch, is_sure, _LIKELY.passes(alike, values, usual)
            if not has_time() or (start + _BATCH >= _ALWAYS_CHECKED and is_sure.sum() <= 1):
                return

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

    def _keys(self, pairs: Tensor) -> Tensor:
        return pairs.amin(1) * len(self._classes) + pairs.amax(1)


def _rank_among_equals(values: Indices) -> Indices:
    """How many equal values come before each."""
    order = np.argsort(values, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return ranks
