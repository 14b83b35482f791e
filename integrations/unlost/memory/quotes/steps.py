"""Describes an agent's step in a line: the call, whether it failed, and the ids, names and dates that it returned."""

import re
from collections.abc import Mapping, Sequence

from unlost.memory.quotes.values import values_of_json, values_of_prose
from unlost.messages.content import Media, ToolCall
from unlost.messages.message import NATIVE, Message
from unlost.text.breaks import break_before
from unlost.text.units import GAP

_SHORT_ARGUMENTS = 160
_SHORT_RESULT = 240
"""Arguments and results of up to this many characters are given whole."""
_LONGEST_LINE = 160
_END_SEARCHED = 3200
"""How many characters at the end of a result are searched for an error."""
_RAISED = re.compile(r"\w*(?:Error|Exception): |Traceback \(most recent call last\)")
"""How frameworks and Python report an exception. No other result is said to have failed."""
_ERROR_LINE = re.compile(r"^.*\b(?:error|failed|fatal)\b.*$", re.IGNORECASE | re.MULTILINE)


def described(calling: Message, results: Sequence[Message], *, whole_arguments: bool = False) -> str:
    """A line for each of the message's calls."""
    lines = []
    for index, call in enumerate(calling.calls):
        by_place = results[index] if index < len(results) and call.id is None else None
        result = next((one for one in results if call.id and one.call_id in (call.id, call.name)), by_place)
        arguments = call.arguments if whole_arguments else _brief_arguments(call)
        lines.append(f"{call.name}({arguments}) {_outcome(result, arguments)}")
    return "\n".join(lines)


def _brief_arguments(call: ToolCall) -> str:
    if len(call.arguments) <= _SHORT_ARGUMENTS:
        return call.arguments
    return f"{values_of_json(call.arguments, '') or ''} {GAP}".strip()


def _outcome(result: Message | None, arguments: str) -> str:
    if result is None:
        return "has no recorded result"
    text = result.flattened().text.strip()
    verb = "failed:" if _is_marked_failed(result) or _RAISED.match(text) else "returned"
    if not text:
        kinds = [part.kind for part in result.parts if isinstance(part, Media)]
        return f"{verb} [{kinds[0]} not shown]" if kinds else f"{verb} nothing"
    if len(text) <= _SHORT_RESULT and "```" not in text:
        return f"{verb} {text}"
    values = values_of_json(text, arguments)
    if values is None:
        return f"{verb} {_gist_of_prose(text, arguments)}"
    return f"{verb} {GAP} {values} {GAP}" if values else f"{verb} {GAP}"


def _gist_of_prose(text: str, arguments: str) -> str:
    """Prose says how things went in its first line, or in the last line that speaks of an error."""
    first_line = text[: 2 * _LONGEST_LINE].partition("\n")[0]
    error_lines = _ERROR_LINE.findall(text[-_END_SEARCHED:])
    lines = dict.fromkeys([first_line, *error_lines[-1:]])
    parts = [line[: break_before(line, _LONGEST_LINE)].strip() for line in lines if "```" not in line]
    parts.append(values_of_prose(text, known=arguments + " ".join(parts)))
    return " ".join(f"{part} {GAP}" for part in parts if part) or GAP


def _is_marked_failed(result: Message) -> bool:
    native = result.data.get(NATIVE)
    holders = [result.data, *(native.values() if isinstance(native, Mapping) else ())]
    return any(one.get("status") == "error" or one.get("is_error") for one in holders if isinstance(one, Mapping))
