"""Keeps the training images on the device, in each geometry that is in use."""

import math

import torch
from torch import Tensor

from avidity.budget import Clock
from avidity.data.images import CHUNK_ELEMENTS, as_tensor
from avidity.data.scratch import Spool
from avidity.data.store import ImageStore
from avidity.models import Preprocess
from avidity.task import Geometry
from avidity.training.device import Hardware

_BYTES_PER_ELEMENT = 2


class ImageCache:
    """The prepared copies of the training images. When they fill a third of memory, the least recent is dropped."""

    def __init__(self, store: ImageStore, hardware: Hardware) -> None:
        self._store, self._device, self._capacity = store, hardware.device, hardware.memory // 3
        self._copies: dict[Geometry, Tensor] = {}

    def can_hold(self, geometry: Geometry) -> bool:
        return self._bytes(geometry) <= self._capacity

    def at(self, geometry: Geometry) -> Tensor:
        """Return all images, resized and normalised, as float16. On a CPU a copy too large for memory is a file."""
        copy = self._copies.pop(geometry, None)
        while self._copies and sum(map(self._bytes, [geometry, *self._copies])) > self._capacity:
            del self._copies[next(iter(self._copies))]
        self._copies[geometry] = self.prepare(geometry) if copy is None else copy
        return self._copies[geometry]

    def prepare(self, geometry: Geometry, count: int | None = None) -> Tensor:
        """Return the first `count` images as `at` would, without keeping them."""
        pixels = (self._store.mosaics if geometry.tiles else self._store.pixels)[:count]
        size = max(1, CHUNK_ELEMENTS // pixels[0].size)
        preprocess = Preprocess(geometry, *self._store.normalisation(geometry)).to(self._device)
        whole = len(pixels), *geometry.axes
        chunks = (preprocess(as_tensor(pixels[at : at + size]).to(self._device)) for at in range(0, len(pixels), size))
        if count is None and self._device.type == "cpu" and not self.can_hold(geometry):
            spool = Spool(self._bytes(geometry))
            for chunk in chunks:
                spool.add(chunk.half().numpy().tobytes())
            return torch.from_numpy(spool.as_array(whole, "float16"))
        copy = torch.empty(whole, dtype=torch.half, device=self._device)
        for place, chunk in zip(copy.split(size), chunks, strict=True):
            place.copy_(chunk)
        return copy

    def seconds_to_fill(self, clock: Clock) -> float:
        """Return about how long a copy takes to make, by timing a small part of a small one."""
        canvas, count = self._store.format.canvas, len(self._store.pixels)
        geometry, sample = canvas.geometry.shrunk_to(32), min(canvas.chunk_size, count)
        self.prepare(geometry, 1)  # A device's first use is slow.
        started = clock()
        self.prepare(geometry, sample)
        return (clock() - started) * count / sample

    def _bytes(self, geometry: Geometry) -> int:
        return len(self._store.pixels) * math.prod(geometry.axes) * _BYTES_PER_ELEMENT
