"""The one error that users are meant to see, and help with wording it."""

from collections.abc import Sequence


class AvidityError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""


def some(names: Sequence[str], most: int = 10) -> str:
    listed = ", ".join(f"'{name}'" if "," in name else name for name in names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed
