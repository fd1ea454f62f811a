"""The one error that users are meant to see."""


class AvidityError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""
