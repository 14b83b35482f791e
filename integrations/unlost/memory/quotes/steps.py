"""Describes an agent's step in a line: the call, whether it failed, and the ids, names and dates that it returned."""

import re
from collections.abc import Mapping, Sequence

from unlost.memory.quotes.values import values_of_json, values_of_prose
from unlost.messages.content import Media, ToolCall
from unlost.messages.message import NATIVE, Message
from unlost.text.breaks import break_before
from unlost.text.units import GAP

_SHORT_ARGUMENTS, _SHORT_RESULT, _LINE = 160, 240, 160
"""What has no more characters than this is given whole."""
_RAISED = re.compile(r"\w*(?:Error|Exception): |Traceback \(most recent call last\)")
"""How frameworks and Python report an exception. Other results are quoted without a verdict."""
_TROUBLE = re.compile(r"^.*\b(?:error|failed|fatal)\b.*$", re.IGNORECASE | re.MULTILINE)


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
    if (values := values_of_json(text, arguments)) is not None:
        return f"{verb} {GAP} {values} {GAP}" if values else f"{verb} {GAP}"

    # Prose says how things went in its first line, or in the last that speaks of an error.
    lines = [text[: 2 * _LINE].partition("\n")[0], *_TROUBLE.findall(text[-20 * _LINE :])[-1:]]
    quoted = [line[: break_before(line, _LINE)].strip() for line in dict.fromkeys(lines) if "```" not in line]
    quoted.append(values_of_prose(text, arguments + " ".join(quoted)))
    return " ".join([verb, *(f"{part} {GAP}" for part in quoted if part)]) if any(quoted) else f"{verb} {GAP}"


def _is_marked_failed(result: Message) -> bool:
    native = result.data.get(NATIVE)
    holders = [result.data, *(native.values() if isinstance(native, Mapping) else ())]
    return any(one.get("status") == "error" or one.get("is_error") for one in holders if isinstance(one, Mapping))
