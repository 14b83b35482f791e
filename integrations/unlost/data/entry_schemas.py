"""The schema of each kind of entry's body, against which an imported export is checked.

The code that reads a tape trusts what it finds there, so an entry that it could not read must not get in.
docs/storage.md says what the fields mean.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import Required, TypedDict

from unlost.errors import ConfigurationError, MessageError
from unlost.memory.wording import current_wording
from unlost.messages.message import Message
from unlost.prompt.prompt import RoleOrder
from unlost.storage import entries
from unlost.storage.entries import Entry

T = TypeVar("T")


def _list_as_tuple(value: object) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise ValueError("expected a list")
    return tuple(value)


def _checked_wording(words: dict[str, Any]) -> dict[str, Any]:
    try:
        current_wording(words)
    except (ConfigurationError, TypeError):
        raise ValueError("expected the fields of a MemoryWording") from None
    return words


def _role_order(value: str) -> RoleOrder:
    """Older versions of pydantic misread an enum's signature, so the enum cannot be the validator itself."""
    return RoleOrder(value)


Natural = Annotated[int, Field(ge=0, lt=2**31)]
"""A seq, a count or an index. It fits a 32-bit column."""
Stamp = Annotated[int, Field(ge=entries.to_stamp(datetime.min), le=entries.to_stamp(datetime.max))]
Array = Annotated[T, BeforeValidator(_list_as_tuple)]
"""A JSON list of fixed length. The tuple in the brackets gives the type of each place."""
Pair = Array[tuple[Natural, Natural]]
ValidMessage = Annotated[Any, AfterValidator(Message.parse)]
Cut = Array[
    tuple[Natural, Natural, str] | tuple[Natural, Natural, str, str] | tuple[Natural, Natural, str, str, list[Pair]]
]
"""The fields of `tokens.cutting.Cut`. Older formats wrote only the first three or four."""
NoteSpan = Array[tuple[Natural, Natural, Natural, str] | tuple[Natural, Natural, Natural, str, str, list[Pair]]]
OlderQuote = Array[tuple[Natural, Natural, Natural] | tuple[Natural, Natural, Natural, str, Natural]]


@with_config(ConfigDict(extra="forbid"))
class Schema(TypedDict):
    """The base of every schema. A field that a schema does not name is refused."""


class PartialQuote(Schema, total=False):
    seq: Required[Natural]
    spans: list[Pair]
    through: Natural
    conversation: str
    checksum: Natural


References = list[Natural | PartialQuote]


class Evicted(Schema):
    through: Natural
    covered: Natural
    pinned: Natural | None


class Eviction(Evicted):
    quotes: References


class OlderEviction(Evicted):
    """Formats 1 and 2 kept the summary in the eviction."""

    text: str
    first_at: Stamp
    last_at: Stamp
    base: str | None


class Summary(Schema):
    after: Natural
    through: Natural
    text: str
    first_at: Stamp
    last_at: Stamp
    saw: list[Natural]


class Anchor(Schema):
    name: str
    state: str
    after: Natural
    at: Stamp
    reset: bool


class Branch(Schema):
    to: Natural


class Block(Schema):
    value: str
    limit: int
    read_only: bool


class Document(Schema):
    text: str
    tags: list[str]


class EvictionWarning(Schema):
    after: Natural


class ForkEnd(Schema):
    how: Literal["merged", "discarded"]


class Erasure(Schema, total=False):
    blanked: list[Natural]
    traces: list[Array[tuple[Natural, str | None]]]
    messages: list[Array[tuple[str | None, str | None]]]


class Notes(Schema, total=False):
    through: Required[Natural]
    quotes: Required[list[NoteSpan]]
    turnings: list[Natural]


class Correction(Schema, total=False):
    text: Required[str | None]
    speaker: str


class Shortening(Schema, total=False):
    through: Required[Natural]
    results: Natural


class CountedMessage(Schema):
    tokens: int
    message: ValidMessage


class StandIn(CountedMessage):
    after: Natural


class PlacedMessage(CountedMessage):
    turns_back: Natural | None
    offset: Natural


class CutMessage(Schema, total=False):
    seq: Required[Natural]
    tokens: Required[int]
    full_tokens: Required[int]
    text: Cut | None
    arguments: Cut | None
    without_media: bool
    without_reasoning: bool


class EditedMessage(Schema, total=False):
    seq: Required[Natural]
    tokens: Required[int]
    around: Array[tuple[str, str]]
    cuts: Array[tuple[Cut | None, Cut | None, Cut | None]]
    before: str
    after: str
    closing: str


class PromptRecord(Schema, total=False):
    """The record of a request. `Record` in memory/window/recording.py explains each field."""

    max_tokens: Required[int]
    tokens: Required[dict[str, int]]
    head: Natural
    start: Natural
    evicted: bool
    system: str
    inline_system: bool
    blocks: dict[str, Natural]
    shared: list[str]
    anchor: Natural
    layout: Natural
    summaries: list[Natural | Summary]
    eviction: Natural | Eviction
    unshown: list[Natural]
    earlier: References
    cites: bool
    quotes: References
    adjoining: list[Natural]
    restated: References
    queue: list[Pair]
    cuts: list[CutMessage]
    stand_ins: list[StandIn]
    left_out: dict[str, list[Natural]]
    unrecalled: Natural
    no_room: list[Natural]
    notice: bool
    query: Natural | str
    settings: dict[Any, Any]
    sent: bool
    app_system: str
    examples: list[CountedMessage]
    edits: list[EditedMessage]
    steps: list[CountedMessage]
    wording: Annotated[dict[str, Any], AfterValidator(_checked_wording)]
    placed: list[PlacedMessage]
    passages: dict[Literal["head", "middle", "tail"], Array[tuple[int, str]]]
    role_order: Annotated[str, AfterValidator(_role_order)]

    # Only formats 1 and 2 wrote these.
    summary: Natural | OlderEviction
    summary_cut: Cut | None
    recalled: list[OlderQuote]
    notes: list[OlderQuote]
    reminder: list[OlderQuote]
    leads: Array[tuple[Natural, Annotated[Natural, Field(gt=0)]]]
    claimed: Natural


_SCHEMAS: dict[str, Any] = {
    "eviction": Eviction | OlderEviction,
    "summary": Summary,
    "anchor": Anchor,
    "branch": Branch,
    "block": Block | None,
    "document": Document,
    "warning": EvictionWarning,
    "end": ForkEnd,
    "erasure": Erasure,
    "notes": Notes,
    "correction": Correction,
    "shortening": Shortening,
    "prompt": PromptRecord,
}
_FIELDS_THAT_POINT_BACK = {
    "summary": ("after", "through"),
    "eviction": ("through", "covered"),
    "anchor": ("after",),
    "branch": ("to",),
}
_KINDS_NAMED_BY_PROMPT = {"anchor": "anchor", "summary": "eviction", "eviction": "eviction", "query": "user"}
"""For each field of a prompt's record that may hold a seq, the kind of the entry at that seq."""
_KINDS_WITH_KEY = ("block", "document", "preamble")


def damaged(what: str) -> MessageError:
    return MessageError(f"{what} is missing or not as unlost writes it. Mend the line, or export again.")


def is_natural(value: object) -> bool:
    return _matches(value, Natural)


def check(entry: Entry, value: Any) -> None:
    """Raises MessageError unless the entry, whose body decodes to `value`, is as unlost writes it."""
    if not _has_valid_body(entry, value):
        raise damaged(f"the body of this {entry.kind} entry")
    if entry.kind in _KINDS_WITH_KEY and not entry.key:
        raise damaged(f"the key of this {entry.kind} entry")


def references(entry: Entry, value: Any) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yields the seq of each earlier entry that a checked entry names, with the kinds that it may have."""
    if entry.kind == "eviction" and value["pinned"]:
        yield value["pinned"], entries.SPOKEN
    if entry.kind == "prompt":
        for field, kind in _KINDS_NAMED_BY_PROMPT.items():
            seq = value.get(field)
            if isinstance(seq, int) and seq:
                yield seq, (kind,)


def _has_valid_body(entry: Entry, value: Any) -> bool:
    if entry.kind in entries.MESSAGES:
        return Message.parse(value).role == entry.kind
    if entry.kind == "preamble":
        return Message.parse(value).role == "system"
    if not _matches(value, _SCHEMAS[entry.kind]):
        return False
    return all(value[field] < entry.seq for field in _FIELDS_THAT_POINT_BACK.get(entry.kind, ()))


def _matches(value: object, schema: Any) -> bool:
    try:
        _validator(schema).validate_python(value, strict=True)
    except ValidationError:  # Its text is not passed on, because it quotes the value.
        return False
    return True


@cache
def _validator(schema: Any) -> TypeAdapter[Any]:
    """Validators are built on first use, because most programs never import an export."""
    return TypeAdapter(schema)
