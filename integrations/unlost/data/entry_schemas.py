"""Checks that an imported entry holds what the code that reads its kind relies on.

A shape is a type, a function that tests a value, a tuple of alternatives, a list with a shape for each place, or a
dict with a shape for each key.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from unlost.errors import ConfigurationError, MessageError
from unlost.memory.wording import current_wording
from unlost.messages.message import Message
from unlost.prompt.prompt import RoleOrder
from unlost.storage import entries
from unlost.storage.entries import Entry

_FIRST, _LAST = entries.to_stamp(datetime.min), entries.to_stamp(datetime.max)


def natural(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _stamp(value: object) -> bool:
    return type(value) is int and _FIRST <= value <= _LAST


def _each(shape: Any) -> Callable[[object], bool]:
    return lambda value: isinstance(value, list) and all(fits(item, shape) for item in value)


def _values(shape: Any) -> Callable[[object], bool]:
    return lambda value: isinstance(value, dict) and all(fits([*item], [str, shape]) for item in value.items())


def _partly(required: dict[str, Any], **optional: Any) -> Callable[[object], bool]:
    return lambda value: (
        isinstance(value, dict)
        and fits(value, {**required, **{k: optional[k] for k in optional.keys() & value.keys()}})
    )


def _is_wording(words: dict[str, Any]) -> bool:
    with suppress(ConfigurationError, TypeError):
        return bool(current_wording(words))
    return False


_NONE = type(None)
_ENDS = [natural, natural, str]
_CUT = (_NONE, _ENDS, [*_ENDS, str], [*_ENDS, str, _each([natural, natural])])
_SPELLED = {"tokens": int, "message": Message.parse}
_REFERENCE = (
    natural,
    _partly({"seq": natural}, spans=_each([natural, natural]), through=natural, conversation=str, checksum=natural),
)
_LEFT = {"through": natural, "covered": natural, "pinned": (natural, _NONE)}
_DATED_TEXT = {"text": str, "first_at": _stamp, "last_at": _stamp}
_OLDER_EVICTION = {**_LEFT, **_DATED_TEXT, "base": (str, _NONE)}
_EVICTION = {**_LEFT, "quotes": _each(_REFERENCE)}
_SUMMARY = {"after": natural, "through": natural, **_DATED_TEXT, "saw": _each(natural)}
_NOTE = [natural, natural, natural, str]
_SHAPES: dict[str, Any] = {
    "eviction": (_EVICTION, _OLDER_EVICTION),
    "summary": _SUMMARY,
    "anchor": {"name": str, "state": str, "after": natural, "at": _stamp, "reset": bool},
    "branch": {"to": natural},
    "block": (_NONE, {"value": str, "limit": int, "read_only": bool}),
    "document": {"text": str, "tags": _each(str)},
    "warning": {"after": natural},
    "end": {"how": lambda how: how in ("merged", "discarded")},
    "erasure": _partly(
        {}, blanked=_each(natural), traces=_each([natural, (str, _NONE)]), messages=_each([(str, _NONE)] * 2)
    ),
    "notes": _partly(
        {"through": natural, "quotes": _each((_NOTE, [*_NOTE, str, _each([natural, natural])]))},
        turnings=_each(natural),
    ),
    "correction": _partly({"text": (str, _NONE)}, speaker=str),
    "shortening": _partly({"through": natural}, results=natural),
}
_PROMPT = _partly(  # See recording.Record.
    {"max_tokens": int, "tokens": _values(int)},
    **dict.fromkeys(("head", "start", "anchor", "unrecalled", "claimed", "layout"), natural),
    **dict.fromkeys(("evicted", "inline_system", "notice", "sent", "cites"), bool),
    system=str,
    blocks=_values(natural),
    shared=_each(str),
    summaries=_each((natural, _SUMMARY)),
    eviction=(natural, _EVICTION),
    **dict.fromkeys(("earlier", "quotes", "restated"), _each(_REFERENCE)),
    **dict.fromkeys(("unshown", "adjoining"), _each(natural)),
    summary=(natural, _OLDER_EVICTION),
    summary_cut=_CUT,
    queue=_each([natural, natural]),
    cuts=_each(
        _partly(
            {"seq": natural, "tokens": int, "full_tokens": int},
            text=_CUT,
            arguments=_CUT,
            without_media=bool,
            without_reasoning=bool,
        )
    ),
    stand_ins=_each({"after": natural, "tokens": int, "message": Message.parse}),
    left_out=_values(_each(natural)),
    **dict.fromkeys(
        ("recalled", "notes", "reminder"),
        _each(([natural, natural, natural], [natural, natural, natural, str, natural])),
    ),
    leads=[natural, lambda length: natural(length) and length > 0],
    wording=lambda words: isinstance(words, dict) and _is_wording(words),
    query=(natural, str),
    no_room=_each(natural),
    settings=dict,
    app_system=str,
    examples=_each(_SPELLED),
    steps=_each(_SPELLED),
    placed=_each({**_SPELLED, "turns_back": (natural, _NONE), "offset": natural}),
    passages=_partly({}, head=[int, str], middle=[int, str], tail=[int, str]),
    role_order=lambda name: name in [order.value for order in RoleOrder],
    edits=_each(
        _partly({"seq": natural, "tokens": int}, around=[str, str], cuts=[_CUT] * 3, before=str, after=str, closing=str)
    ),
)
_BACKWARD = {
    "summary": ("after", "through"),
    "eviction": ("through", "covered"),
    "anchor": ("after",),
    "branch": ("to",),
}
_KEYED = ("block", "document", "preamble")


def damaged(what: str) -> MessageError:
    return MessageError(f"{what} is missing or not as unlost writes it. Mend the line, or export again.")


def fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape)
    if isinstance(shape, tuple):
        return any(fits(value, option) for option in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and len(value) == len(shape) and all(map(fits, value, shape))
    if isinstance(shape, dict):
        return isinstance(value, dict) and value.keys() == shape.keys() and all(fits(value[k], shape[k]) for k in shape)
    return bool(shape(value))


def check(entry: Entry, value: Any) -> None:
    if entry.kind in (*entries.MESSAGES, "preamble"):
        usable = Message.parse(value).role == ("system" if entry.kind == "preamble" else entry.kind)
    else:
        usable = fits(value, _PROMPT if entry.kind == "prompt" else _SHAPES[entry.kind])
    if not usable or any(value[field] >= entry.seq for field in _BACKWARD.get(entry.kind, ())):
        raise damaged(f"the body of this {entry.kind} entry")
    if entry.kind in _KEYED and not entry.key:
        raise damaged(f"the key of this {entry.kind} entry")


def references(entry: Entry, value: Any) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The earlier entries that a checked one names, each with the kinds that it may be of."""
    if entry.kind == "eviction" and value["pinned"]:
        yield value["pinned"], entries.SPOKEN
    if entry.kind == "prompt":
        for field, kind in (("anchor", "anchor"), ("summary", "eviction"), ("eviction", "eviction"), ("query", "user")):
            if isinstance(seq := value.get(field), int) and seq:
                yield seq, (kind,)
