"""What compare.py runs, and page.py shows."""

from dataclasses import dataclass

SMALL_TASKS = ("letters", "eurosat", "flowers", "cifar100-50")
ARRAY_TASKS = {
    "language": "--kind along --width 96",
    "sums": "--kind bands --dropout 0",
    "grid": "--kind dilated --dropout 0",
    "signals": "--kind along --shift 3 --dropout 0.1",
    "spoken": "--kind along --width 64 --shift 3 --members 3",
    "adrenal": "--kind volume --width 16 --batch 32 --shift 1 --members 2",
}
"""The tasks that are no photos, with the flags of the network that an expert shaped for each."""
MADE_ARRAY_TASKS = {
    "motifs": "--kind along",
    "vibration": "--kind along --shift 64",
    "pairs": "--kind bands",
    "spectra": "--kind along",
    "shuffled": "--kind dense",
}
UNSEEN_ARRAY_TASKS = {"clips": "--kind volume --width 16", "calls": "--kind along --shift 3", "cubes": "--kind dilated"}
"""No rule was chosen on these."""
SHAPED_FLAGS = ARRAY_TASKS | MADE_ARRAY_TASKS | UNSEEN_ARRAY_TASKS
GRADED_TASKS = ("cell-stain", "cell-size", "cell-tilt", "cell-place", "focus")


@dataclass(frozen=True)
class Case:
    task: str
    seconds: int
    baseline_flags: str | None = None
    """None where the fixed CNN is not run."""
    baseline_factor: float = 1
    """How many times as long it trains."""


_TUNED = {
    "letters": "--shift 2 --batch 128 --members 8",
    "eurosat": "--flip --shift 4 --batch 128 --members 8",
    "flowers": "--flip --shift 4 --batch 128 --members 8",
    "cifar100-50": "--flip --shift 3 --batch 128 --members 4",
}
CASES = (
    *(Case(task, 30, "", baseline_factor=2) for task in SMALL_TASKS),
    *(Case(task, 120, flags, baseline_factor=2.5) for task, flags in _TUNED.items()),
    Case("cifar100-50-fifth", 120),
    Case("breastmnist", 60, ""),
    Case("fashion-mnist", 15, "--widths 16,32,64 --shift 0"),
    Case("fashion-mnist", 300, "--widths 24,48,96"),
    Case("texture", 60),
    *(Case(task, seconds) for seconds in (60, 120, 300) for task in SHAPED_FLAGS),
    *(Case(task, 30) for task in GRADED_TASKS),
)

_SCRATCH = "pretrained = false\n"
_DISTORTED = "".join(f"augmentation.{kind} = true\n" for kind in ("shift", "rotation", "zoom", "warp", "colour"))
_FIXED = _SCRATCH + _DISTORTED + "search.share = 0\naugmentation.upend = false\naugmentation.turn = false\n"
_FIXED += 'search.families = ["chain"]\n'
VARIANTS = {
    "scratch": _SCRATCH,
    "random": _SCRATCH + 'search.method = "random"',
    "no-search": _SCRATCH + "search.share = 0",
    "fixed": _FIXED + "augmentation.mirror = true",
    "fixed-unflipped": _FIXED + "augmentation.mirror = false",
    "chain": _SCRATCH + 'search.share = 0\nsearch.families = ["chain"]',
    "distorted": _SCRATCH + _DISTORTED,
    "no-inheritance": _SCRATCH + "search.inherit = false",
    "no-ensemble": _SCRATCH + "ensemble.max_members = 1",
    "pretrained": "",
}
"""avidity's config files."""

RIVALS = {
    "probe-resnet18": "pretrained_probe.py --model resnet18.a1_in1k --size 128",
    "probe-dinov2": "pretrained_probe.py --model vit_small_patch14_dinov2.lvd142m --size 112",
    "fine-tune": "fine_tune.py",
}
"""For the pretrained variant."""
