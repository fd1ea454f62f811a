"""Finished benchmark runs, one JSON line each, with what identifies the machine and the code."""

import base64
import hashlib
import json
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results.jsonl"
Result = dict[str, Any]

# Run in a child, so that the benchmark's own process stays small.
_DESCRIBE_MACHINE = """
import sys, torch
cpu = torch.cpu.get_capabilities()
kind = torch.backends.cpu.get_cpu_capability() + " with bf16" * bool(cpu.get("avx512_bf16"))
gpu = torch.cuda.get_device_name(sys.argv[1]) + ", " if sys.argv[1].startswith("cuda") else ""
print(f"{gpu}{cpu['cpu_name']} ({kind}), {torch.get_num_threads()} threads, torch {torch.__version__}, {sys.argv[1]}")
"""


class ResultStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._results = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def find(self, key: Result) -> Result | None:
        return next((result for result in reversed(self._results) if key.items() <= result.items()), None)

    def latest_by_seed(self, key: Result) -> dict[int, Result]:
        return dict(sorted({one["seed"]: one for one in self._results if key.items() <= one.items()}.items()))

    def add(self, result: Result) -> None:
        self._results.append(result)
        with self._path.open("a") as file:
            file.write(json.dumps(result) + "\n")


def this_machine(device: str) -> str:
    return subprocess.check_output([sys.executable, "-c", _DESCRIBE_MACHINE, device], text=True).strip()


def this_code() -> tuple[str, str]:
    """The commit, and a digest of the source, which commits that touch only docs leave unchanged."""
    git = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    source = b"".join(path.read_bytes() for path in sorted(ROOT.glob("src/**/*.py")))
    return git.stdout.strip() or "unknown", hashlib.sha256(source).hexdigest()[:12]


def pack(correct: np.ndarray) -> str:
    """Which test images were right, as short text."""
    return f"{len(correct)}:{base64.b64encode(zlib.compress(np.packbits(correct).tobytes())).decode()}"


def unpack(text: str) -> np.ndarray:
    count, bits = text.split(":")
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(bits)), np.uint8), count=int(count))
