"""The built-in pretrained backbones, and the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from avidity.data.hub import Download, DownloadError
from avidity.errors import AvidityError, some


@dataclass(frozen=True)
class BackboneSize:
    """A pretrained backbone at one resolution."""

    backbone: str
    side: int
    work: float
    """Its cost for an image, relative to that of the first of its sizes."""
    repository: str | None = None
    file: str | None = None
    """The file that holds its weights, if they are not on the Hub."""


BackboneSizes = tuple[BackboneSize, ...]
"""The sizes of one kind of backbone, from the one that is tried on a sample up to the strongest."""

_TINY = "convnext_atto.d2_in1k"
_STRONG = "vit_small_patch14_dinov2.lvd142m"
_STRONGEST = "vit_base_patch14_dinov2.lvd142m"
_SIDES = (128, 160, 224)
_PATIENT_SECONDS = 30


def _sizes(backbone: str, works: dict[int, float]) -> BackboneSizes:
    return tuple(BackboneSize(backbone, side, work, f"timm/{backbone}") for side, work in works.items())


BUILT_IN_BACKBONES: tuple[BackboneSizes, ...] = (
    _sizes(_STRONG, {112: 1, 140: 1.6, 154: 2, 168: 2.4, 196: 3.4, 224: 4.6}) + _sizes(_STRONGEST, {168: 8, 224: 15}),
    _sizes(_TINY, {128: 1, 192: 2.3}),
)


def fetch_weights(backbones: Sequence[str], note: Callable[[str], None]) -> None:
    """Download the weights of the built-in backbones, and of these, into the cache."""
    every = (*map(sizes_of, backbones), *BUILT_IN_BACKBONES)
    for repository in dict.fromkeys(size.repository for sizes in every for size in sizes if not size.file):
        try:
            path = Download(str(repository)).wait(note, silence=_PATIENT_SECONDS)
        except DownloadError as error:
            raise AvidityError(f"Cannot fetch {repository}: {error}. Check the network, and try again.") from None
        note(f"{repository} is at {path}")


def sizes_of(backbone: str) -> BackboneSizes:
    """Return a backbone's sizes. `backbone` is a timm name, NAME=FILE, or a file that is named after its model."""
    import timm

    name, _, file = backbone.partition("=")
    if Path(backbone).is_file():
        name, file = Path(backbone).stem, backbone
    if ":" in name or not timm.is_model(name):
        similar = timm.list_models(f"{name[:6]}*")[:5] if name[:6].isalnum() else []
        hint = f" (there are {some(similar)})" if similar else ""
        raise AvidityError(
            f"--backbone {backbone} names no timm model{hint}. "
            "Give a name such as resnet50.a1_in1k or, for weights in a file, NAME=FILE."
        )
    try:
        known = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise AvidityError(f"--backbone {backbone}: {error} Leave out what follows the dot for the default.") from None
    if file and not Path(file).is_file():
        raise AvidityError(f"--backbone {backbone}: there is no file {file}.")
    if not file and not (known and known.hf_hub_id):
        raise AvidityError(f"timm has no published weights for {name}. Give your own, as --backbone {name}=FILE.")
    path = str(Path(file).absolute()) if file else None
    first = BackboneSize(name, _SIDES[0], 1, known.hf_hub_id if known else None, path)
    if known and known.fixed_input_size and known.input_size[1] <= _SIDES[-1]:
        return (replace(first, side=known.input_size[1]),)
    sides = _SIDES[-1:] if known and known.fixed_input_size else _SIDES
    return tuple(replace(first, side=side, work=(side / sides[0]) ** 2) for side in sides)
