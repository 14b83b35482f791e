"""How a Context looks in a terminal and in a notebook."""

import html
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from unlost.memory.window.context_parts import ContextPart

COLOURS = {
    "system": "#7c8aa5",
    "tools": "#a8b3c7",
    "reserved": "#c9b79c",
    "examples": "#b08d57",
    "blocks": "#9b72e0",
    "handoff": "#e0689f",
    "notes": "#c08adf",
    "summary": "#e8a23a",
    "earlier": "#c08adf",
    "queue": "#4a90e2",
    "recalled": "#2fb594",
    "reminder": "#8f5bb5",
    "notice": "#e5604d",
    "passages": "#8bb83a",
    "restated": "#c86bd1",
    "app": "#6f9e9e",
    "question": "#56c2e6",
    "filler": "#9a9a9a",
    "framing": "#bdbdbd",
}
"""Every region, in the order in which a chart stacks them."""

_HEADER = ("#", "region", "tokens", "fate", "origin", "text (reason)")
_NUMBERS = (0, 2)
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji need them.


def as_text(heading: str, regions: Mapping[str, int], parts: Sequence[ContextPart]) -> str:
    return f"{heading}: {_totals(regions)}\n{table([_HEADER, *(_row(part, 44) for part in parts)], _NUMBERS)}"


def as_html(heading: str, regions: Mapping[str, int], parts: Sequence[ContextPart], limit: int) -> str:
    def row(tag: str, cells: Sequence[str], style: str = "") -> str:
        sides = ("right" if index in _NUMBERS else "left" for index in range(len(cells)))
        aligned = (
            f'<{tag} style="text-align:{side};padding:2px 8px">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f'<tr style="{style}">{"".join(aligned)}</tr>'

    def style(part: ContextPart) -> str:
        return f"border-left:4px solid {COLOURS[part.region]}" + ";opacity:.65" * (part.fate == "dropped")

    bar = "".join(
        f'<span title="{name} {tokens}" style="width:{tokens / limit:.2%};background:{COLOURS[name]}"></span>'
        for name, tokens in regions.items()
    )
    rows = "".join(row("td", _row(part, 120), style(part)) for part in parts)
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{heading}</b>: {_totals(regions)}</p>'
        f'<div style="display:flex;height:10px;margin:6px 0;background:#8883">{bar}</div>'
        f'<table style="border-collapse:collapse"><thead>{row("th", _HEADER)}</thead>'
        f"<tbody>{rows}</tbody></table></div>"
    )


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Columns that line up in a terminal. Those whose index is in `right` are set right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - _width(cell))
        return space + cell if index in right else cell + space

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows)


def printable(text: str) -> str:
    """One line in which whatever could steer a terminal is spelled out."""
    return "".join(
        c if c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text
    )


def preview(text: str, width: int) -> str:
    line = printable(" ".join(text[: 8 * width].split()))
    return line if len(line) <= width and len(text) <= 8 * width else f"{line[: width - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _totals(regions: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {tokens}" for name, tokens in regions.items())


def _row(part: ContextPart, width: int) -> tuple[str, ...]:
    reason = part.reason and part.fate != "recalled" and f"({part.reason})"
    note = " ".join(filter(None, (preview(part.text, width), reason or "")))
    position = "-" if part.position is None else str(part.position)
    return position, part.region, str(part.tokens), part.fate, preview(part.origin, width), note


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
