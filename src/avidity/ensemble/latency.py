"""How long one image takes, on this machine's CPU."""

import time
from statistics import median

import torch
from torch import nn

from avidity.data.images import Canvas

_REPEATS, _SECONDS = 9, 0.1


@torch.inference_mode()
def seconds_for_one_image(ensemble: nn.Module, canvas: Canvas) -> float:
    image = torch.zeros(1, *canvas.shape)
    times: list[float] = []
    # The first call is slow.
    while len(times) < 2 or (len(times) <= _REPEATS and sum(times[1:]) < _SECONDS):
        started = time.perf_counter()
        ensemble(image)
        times.append(time.perf_counter() - started)
    return median(times[1:])
