"""Puts the place of a fault into an exception's message."""

from typing import Any


def _locate(error: BaseException, where: list[str]) -> None:
    if where and len(error.args) == 1 and isinstance(error.args[0], str):
        names_sample = error.args[0].startswith("sample ") and ":" in error.args[0].split()[1]
        separator = ", " if names_sample else ": "
        error.args = (f"{', '.join(where)}{separator}{error.args[0]}",)
    if where and where[0] not in str(error):
        error.add_note(f"in {', '.join(where)}")


def describe_path(path: tuple[Any, ...]) -> str:
    return f"field {''.join(f'[{key!r}]' for key in path)}"


def in_field(error: BaseException, place: tuple[tuple[Any, ...], int]) -> None:
    """The place is a path, and a sample's index unless that is negative."""
    path, sample = place
    _locate(error, [describe_path(path)] * bool(path) + [f"sample {sample}"] * (sample >= 0))


def in_column(error: BaseException, place: tuple[Any, int]) -> None:
    """The place is the columns' names, and an index."""
    names, index = place
    _locate(error, [f"column '{names[index]}'"] * (names[index] is not None))
