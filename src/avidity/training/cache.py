"""The device's copies of the store, one for each resolution in use."""

import time

import torch
from torch import Tensor

from avidity.data.images import CHUNK_ELEMENTS, as_tensor
from avidity.data.scratch import Spool
from avidity.data.store import ImageStore
from avidity.nets.preprocess import Preprocess
from avidity.spaces.shapes import Shape
from avidity.training.device import Hardware

_BYTES_PER_ELEMENT = 2


class ImageCache:
    def __init__(self, store: ImageStore, hardware: Hardware) -> None:
        self._store, self._device, self._capacity = store, hardware.device, hardware.memory // 3
        self._copies: dict[Shape, Tensor] = {}

    def can_hold(self, shape: Shape) -> bool:
        return self._bytes(shape) <= self._capacity

    def at(self, shape: Shape) -> Tensor:
        """All images, resized and normalised, as float16 of (count, [tiles,] bands, height, width).

        On a CPU, a copy that is too large for memory is a mapped file.
        """
        copy = self._copies.pop(shape, None)
        while self._copies and sum(map(self._bytes, [shape, *self._copies])) > self._capacity:
            del self._copies[next(iter(self._copies))]
        self._copies[shape] = self.prepare(shape) if copy is None else copy
        return self._copies[shape]

    def prepare(self, shape: Shape, count: int | None = None) -> Tensor:
        """The first `count` images as `at` gives them, but not kept."""
        pixels = (self._store.mosaics if shape.tiles else self._store.pixels)[:count]
        size = max(1, CHUNK_ELEMENTS // pixels[0].size)
        preprocess = Preprocess(shape, self._store.format.mean, self._store.format.std).to(self._device)
        whole = len(pixels), *[shape.tiles] * bool(shape.tiles), shape.channels, shape.height, shape.width
        chunks = (preprocess(as_tensor(pixels[at : at + size]).to(self._device)) for at in range(0, len(pixels), size))
        if count is None and self._device.type == "cpu" and not self.can_hold(shape):
            spool = Spool(self._bytes(shape))
            for chunk in chunks:
                spool.add(chunk.half().numpy().tobytes())
            return torch.from_numpy(spool.as_array(whole, "float16"))
        copy = torch.empty(whole, dtype=torch.half, device=self._device)
        for place, chunk in zip(copy.split(size), chunks, strict=True):
            place.copy_(chunk)
        return copy

    def seconds_to_fill(self) -> float:
        """About how long a copy takes to make, from timing a small part of a small one."""
        canvas, count = self._store.format.canvas, len(self._store.pixels)
        shape, sample = Shape(canvas.bands, canvas.height, canvas.width).shrunk_to(32), min(canvas.chunk_size, count)
        self.prepare(shape, 1)  # A device's first use is slow.
        started = time.monotonic()
        self.prepare(shape, sample)
        return (time.monotonic() - started) * count / sample

    def _bytes(self, shape: Shape) -> int:
        return len(self._store.pixels) * max(shape.tiles, 1) * shape.elements * _BYTES_PER_ELEMENT
