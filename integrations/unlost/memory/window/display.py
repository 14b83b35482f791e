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
"""The colour of every region, in the order in which a chart stacks them."""

_HEADER = ("#", "region", "tokens", "fate", "origin", "text (reason)")
_NUMBER_COLUMNS = (0, 2)
_TERMINAL_TEXT_WIDTH = 44
_NOTEBOOK_TEXT_WIDTH = 120
_JOINERS = "\u200c\u200d"
"""Python calls these unprintable, but Persian, Indic scripts and emoji need them."""


def as_text(heading: str, regions: Mapping[str, int], parts: Sequence[ContextPart]) -> str:
    """Returns a line with each region's tokens, and a table of the parts."""
    rows = [_cells(part, _TERMINAL_TEXT_WIDTH) for part in parts]
    return f"{heading}: {_totals(regions)}\n{table([_HEADER, *rows], right=_NUMBER_COLUMNS)}"


def as_html(heading: str, regions: Mapping[str, int], parts: Sequence[ContextPart], limit: int) -> str:
    """Returns what `as_text` does as HTML, with a bar that shows each region's share of `limit`."""
    bar = "".join(
        f'<span title="{region} {tokens}" style="width:{tokens / limit:.2%};background:{COLOURS[region]}"></span>'
        for region, tokens in regions.items()
    )
    rows = []
    for part in parts:
        style = f"border-left:4px solid {COLOURS[part.region]}"
        if part.fate == "dropped":
            style += ";opacity:.65"
        rows.append(_html_row("td", _cells(part, _NOTEBOOK_TEXT_WIDTH), style))
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{heading}</b>: {_totals(regions)}</p>'
        f'<div style="display:flex;height:10px;margin:6px 0;background:#8883">{bar}</div>'
        f'<table style="border-collapse:collapse"><thead>{_html_row("th", _HEADER)}</thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Returns rows whose columns line up in a terminal. The columns whose index is in `right` are aligned right."""
    from tabulate import tabulate  # It is slow to import, and most programs never print a table.

    alignments = ["right" if column in right else "left" for column in range(len(rows[0]))]
    return tabulate(rows, tablefmt="plain", colalign=alignments, disable_numparse=True)


def printable(text: str) -> str:
    """Returns text as one line, with escapes such as `\\x1b` for the characters that could steer a terminal."""
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    is_space = unicodedata.category(character) == "Zs"
    if character.isprintable() or is_space or character in _JOINERS:
        return character
    return character.encode("unicode_escape").decode()


def _preview(text: str, width: int) -> str:
    """Returns the start of a text as one line of at most `width` characters."""
    start = text[: 8 * width]  # This is enough to fill the line, even if most of it is indentation.
    line = printable(" ".join(start.split()))
    if len(line) <= width and start == text:
        return line
    return f"{line[: width - 1]}…"


def _totals(regions: Mapping[str, int]) -> str:
    return ", ".join(f"{region} {tokens}" for region, tokens in regions.items())


def _cells(part: ContextPart, width: int) -> tuple[str, ...]:
    description = _preview(part.text, width)
    if part.reason and part.fate != "recalled":  # Every quote of a region has the same reason.
        description = f"{description} ({part.reason})".lstrip()
    position = "-" if part.position is None else str(part.position)
    return position, part.region, str(part.tokens), part.fate, _preview(part.origin, width), description


def _html_row(tag: str, cells: Sequence[str], style: str = "") -> str:
    elements = []
    for column, cell in enumerate(cells):
        side = "right" if column in _NUMBER_COLUMNS else "left"
        elements.append(f'<{tag} style="text-align:{side};padding:2px 8px">{html.escape(cell)}</{tag}>')
    return f'<tr style="{style}">{"".join(elements)}</tr>'
