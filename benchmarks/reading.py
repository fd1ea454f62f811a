"""Times reading a folder of JPEG photos into the training store, beside torchvision's ImageFolder, and predict.

The photos are mosaics of those in PHOTOS. Beyond the first thousand, files are hard links, so all come from the
page cache. Each reader is a process of its own, timed from after its imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from random import Random

import psutil
from PIL import Image
from results import this_machine
from table import print_markdown

_DISTINCT, _CLASSES = 1000, 10


def make_photos(sources: list[Path], root: Path, count: int, size: tuple[int, int]) -> None:
    rng, tiles, made = Random(0), [Image.open(path).convert("RGB") for path in sources[:200]], []
    side = min(min(tile.size) for tile in tiles)
    for index in range(count):
        (path := root / str(index % _CLASSES) / f"{index}.jpg").parent.mkdir(exist_ok=True, parents=True)
        if index >= _DISTINCT:
            path.hardlink_to(made[index % _DISTINCT])
            continue
        photo = Image.new("RGB", size)
        for left in range(0, size[0], side):
            for top in range(0, size[1], side):
                photo.paste(rng.choice(tiles), (left, top))
        photo.save(path, quality=90)
        made.append(path)


def read(reader: str, folder: str) -> None:
    import torch

    if reader == "avidity":
        import sklearn.model_selection  # noqa: F401

        from avidity.allocator import keep_freed_memory
        from avidity.data.training_set import read_training_set
        from avidity.settings import Settings

        keep_freed_memory()
        started = time.perf_counter()
        read_training_set(folder, Settings(), lambda _: None)
    else:
        from torchvision.datasets import ImageFolder
        from torchvision.transforms import v2

        started = time.perf_counter()
        images = ImageFolder(folder, v2.Compose([v2.Resize((111, 148)), v2.PILToTensor()]))
        for _ in torch.utils.data.DataLoader(
            images, batch_size=min(64, len(images) // 10), num_workers=torch.get_num_threads()
        ):
            pass
    print(json.dumps(time.perf_counter() - started))


def measure(*arguments: object) -> tuple[bytes, float, float]:
    """Its output, its seconds, and its peak GB of memory that is no mapped file (on Linux)."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=subprocess.DEVNULL)
        (waiter := threading.Thread(target=process.wait)).start()
        while waiter.is_alive():
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            waiter.join(0.2)
        output.seek(0)
        return output.read(), time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument(
        "--cases", nargs="+", default=["10000:500x375", "100000:500x375", "1000:1024x768", "100:4000x3000"]
    )
    args = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        measure("-m", "avidity", "fit", args.photos, "--out", run, "--steps", 300, "--no-pretrained", "--device", "cpu")
        for case in args.cases:
            (count, size), folder = case.split(":"), Path(scratch, case.replace(":", "-"))
            make_photos(sorted(args.photos.rglob("*.jpg")), folder, int(count), tuple(map(int, size.split("x"))))
            os.sync()
            (ours, _, memory), (theirs, _, _) = (measure(__file__, name, folder) for name in ("avidity", "torchvision"))
            answers, seconds, predicting = measure("-m", "avidity", "predict", run, folder, "--device", "cpu")
            assert answers.count(b"\n") == int(count) + 1
            figures = float(ours), float(theirs), float(theirs) / float(ours), memory, seconds, predicting
            rows.append([f"{int(count):,}", size, *(f"{figure:.1f}" for figure in figures)])
    print(f"{this_machine('cpu')}\n")
    header = ["Files", "Size", "avidity s", "ImageFolder s", "Times as fast", "Peak GB", "predict s", "predict peak GB"]
    print_markdown(header, *rows)


if __name__ == "__main__":
    read(*sys.argv[1:]) if sys.argv[1:2] in (["avidity"], ["torchvision"]) else main()
