"""The tables and files in which an experiment's result is reported."""

import json
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Returns a Markdown table. The first column is aligned left and the others right."""
    alignments = ["left"] + ["right"] * (len(header) - 1)
    return tabulate(
        [_escaped(row) for row in rows],
        _escaped(header),
        tablefmt="pipe",
        colalign=alignments if rows else None,  # tabulate 0.9 cannot align an empty table.
        disable_numparse=True,
    )


def _escaped(cells: Sequence[object]) -> list[str]:
    return [str(cell).replace("|", r"\|") for cell in cells]


def write_text(path: Path, text: str) -> None:
    """Writes a text and a closing newline, and creates the folder if it is missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1))
