"""Putting text that came from nodes and users on a terminal."""

import time
from collections.abc import Iterable, Sequence

import click


def printable(text: str) -> str:
    """Spell out what a terminal would hide or obey, line ends included."""
    text = text.expandtabs()
    return text if text.isprintable() else "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)


def ago(moment: float) -> str:
    seconds = max(int(time.time() - moment), 0)
    if seconds < 120:
        return f"{seconds} s ago"
    return f"{seconds // 60} min ago" if seconds < 7200 else f"{seconds // 3600} h ago"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False) -> None:
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.secho("  ".join(map(str.ljust, line, widths)).rstrip(), bold=line is header, err=err)
