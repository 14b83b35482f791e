"""Records the request that was sent, as references to the tape. `Record` is part of the storage format."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from unlost.memory.options import Options
from unlost.memory.quotes.quoting import Reference, reference_to
from unlost.memory.summaries.log import StoredSummary
from unlost.memory.tape.state import Eviction, State
from unlost.memory.window.context_parts import region_tokens
from unlost.memory.window.sources import Sources
from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Section, Turn
from unlost.prompt.passages import Place
from unlost.prompt.prompt import Prompt, RoleOrder
from unlost.prompt.quotes import Quote
from unlost.storage.codec import Counts, Plain
from unlost.storage.entries import Entry
from unlost.tokens.cutting import Cut

LAYOUT = 3
"""The format in which a prompt's sections got their present form."""

USUAL_SETTINGS: Mapping[str, Any] = {
    "recall": 0.25,
    "recall_scope": "conversation",
    "summarizer_tokens": None,
    "result_tokens": None,
    "keep_tool_traffic": True,
    "recall_roles": ("user", "assistant"),
    "recall_tools": (),
    "notes": True,
    "keep_results": None,
    "select": "recent",
}
"""What a setting was if a record does not name it. These belong to the format, so they do not follow Memory's."""


_SETTINGS = attrgetter(*USUAL_SETTINGS, "max_tokens")


class Record(NamedTuple):
    """The body of a `prompt` entry: a JSON object of these fields, less those that have their default."""

    max_tokens: int
    tokens: Mapping[str, int]
    """Each region's tokens, as the app's tokenizer counted them. They add up to the prompt's."""
    head: int = 0
    """The last entry that assembly saw."""
    start: int = 0
    """Messages up to here had left the queue."""
    evicted: bool = False
    system: str | None = None
    """The key of a `preamble` entry."""
    inline_system: bool = False
    blocks: Mapping[str, int] = {}
    shared: Sequence[str] = ()
    """The labels of the blocks whose seq is on the user's tape."""
    anchor: int | None = None
    layout: int = 0
    """`LAYOUT`. Records of formats 1 and 2 have none, and hold the fields at the end in place of the next eight."""
    summaries: Sequence[int | Mapping[str, Any]] = ()
    """Each is an entry, or the body of one that lost the race to be stored."""
    eviction: int | Mapping[str, Any] | None = None
    """Likewise. Its quotes were shown as earlier words, but for the messages in `unshown`."""
    unshown: Sequence[int] = ()
    earlier: Sequence[Reference] = ()
    """The notes among the earlier words. The seq of a corrected note is that of its `correction` entry."""
    cites: bool = False
    quotes: Sequence[Reference] = ()
    """What was recalled, oldest first."""
    adjoining: Sequence[int] = ()
    """The indexes of those that followed the one before with no gap."""
    restated: Sequence[Reference] = ()
    queue: Sequence[Sequence[int]] = ()
    """[first, last] ranges. Every user, assistant and tool message within them was shown."""
    cuts: Sequence[Mapping[str, Any]] = ()
    """{seq, tokens, full_tokens, and any of text, arguments, without_media and without_reasoning}. A cut of
    text or of arguments is the fields of a `Cut`, as a list."""
    stand_ins: Sequence[Mapping[str, Any]] = ()
    """{after, tokens, message} for each message that is not on the tape, such as the stand-in for a missing result."""
    left_out: Mapping[str, Sequence[int]] = {}
    """For each reason, the messages of the queue that were not shown."""
    unrecalled: int = 0
    no_room: Sequence[int] = ()
    """This conversation's messages that recall found, and of which it had room for nothing."""
    notice: bool = False
    query: int | str | None = None
    """The incoming question: the message that it was then stored as, or else its text."""
    settings: Mapping[str, Any] = {}
    sent: bool = False
    """Whether a last stage saw the whole request. Only then do the fields below occur, and the question has a place."""
    app_system: str | None = None
    """The key of a `preamble` entry with the app's system message, where memory's own was quoted."""
    examples: Sequence[Mapping[str, Any]] = ()
    """{tokens, message} for each of a template's examples."""
    edits: Sequence[Mapping[str, Any]] = ()
    """{seq, tokens, and any of around, cuts, before, after and closing} for each user message that was added to. The
    seq of the question is 0. `around` is the app's text before and after the user's words."""
    steps: Sequence[Mapping[str, Any]] = ()
    """{tokens, message} for each message after a question that was not stored yet."""
    wording: Mapping[str, str] = {}
    """The app's replacements for memory's own words."""
    placed: Sequence[Mapping[str, Any]] = ()
    """{tokens, message, turns_back, offset} for each `PlacedMessage`."""
    passages: Mapping[Place, Sequence[Any]] = {}
    """By their place, [tokens, text] of the retriever's passages that memory placed."""
    role_order: str | None = None
    """The value of a `RoleOrder`, unless the roles were made to alternate."""

    # Only in records of formats 1 and 2. See `reports/context_map/older_records.py`.
    summary: int | Mapping[str, Any] | None = None
    summary_cut: Sequence[Any] | None = None
    recalled: Sequence[Sequence[Any]] = ()
    notes: Sequence[Sequence[Any]] = ()
    reminder: Sequence[Sequence[Any]] = ()
    leads: Sequence[int] = ()
    """[seq, bytes]: long answers up to that seq, unless they are in `cuts`, were down to leads of that length."""
    claimed: int = 0


def record(
    seen: State, prompt: Prompt, sources: Sources, options: Options, sent: bool, now: State, before: Sequence[Entry]
) -> list[Entry]:
    """The entries that record a prompt built from `seen`, to be appended to `now` after `before`."""
    if seen.tape and (now.tape is None or seen.tape.id != now.tape.id or seen.erased != now.erased):
        return []
    described = describe(seen, prompt, sources, options)
    query = _question(described.query, now, before)
    if seen.tape is None and isinstance(query, str):
        return []  # Nothing ties it to this tape: the one that it was for may have been forgotten since.
    systems = [sources.inline_system] * described.inline_system + [prompt.system and prompt.system.message]
    own, apps = (_preamble(message) if message else None for message in [*systems, None][:2])
    body = dict(compress(zip(Record._fields, described, strict=True), described))
    later = {"system": own and own.key, "app_system": apps and apps.key, "sent": sent}
    body.update(compress(later.items(), later.values()))
    if query is not None:
        body["query"] = query
    return [*(entry for entry in (own, apps) if entry and entry.key not in now.preambles), Entry.new("prompt", body)]


def describe(seen: State, prompt: Prompt, sources: Sources, options: Options) -> Record:
    """A prompt's record, without the references to entries that are stored along with it."""
    return Record(
        prompt.limit or 0,
        Counts(region_tokens(prompt)),
        head=seen.head,
        start=sources.start,
        evicted=sources.evicted,
        shared=sorted(sources.shared),
        anchor=sources.anchor and sources.anchor.seq,
        layout=LAYOUT,
        cites=sources.cites,
        placed=[{**_spelled(one.item), "turns_back": one.turns_back, "offset": one.offset} for one in prompt.placed],
        passages={place: [one.tokens, one.body] for place, one in prompt.passages.sections.items()},
        role_order=None if prompt.role_order is RoleOrder.ALTERNATING else prompt.role_order.value,
        **_of_head(prompt, sources),
        **_of_sections(prompt, sources),
        **_of_turns(prompt, [sources.start, *prompt.left_out, *map(attrgetter("after"), seen.line)]),
        **_of_settings(prompt, options),
    )


def _of_sections(prompt: Prompt, sources: Sources) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for section in (*prompt.head, *prompt.tail):
        match section.region:
            case "system":
                fields["inline_system"] = bool(sources.inline_system)
            case "blocks":
                fields["blocks"] = {label: block.seq for label, block in sources.blocks.items()}
            case "notice":
                fields["notice"] = True
            case "reminder":
                fields["restated"] = _references(section.passages)
    quotes = sorted(prompt.recalled.passages) if prompt.recalled else []
    if quotes or sources.found:
        shown = {quote.seq for quote in (*quotes, *_quotes_of(prompt.earlier)) if not quote.conversation}
        fields.update(
            quotes=_references(quotes),
            adjoining=Plain(index for index in range(1, len(quotes)) if quotes[index].follows(quotes[index - 1])),
            unrecalled=max(0, sources.found - len(quotes)),
            no_room=Plain(sorted(set(sources.found_seqs) - shown)),
        )
    return fields


def _quotes_of(section: Section | None) -> Sequence[Quote]:
    return section.passages if section else ()


def _of_turns(prompt: Prompt, gaps: Sequence[int]) -> dict[str, Any]:
    asked = prompt.turns[-1] if prompt.turns and prompt.turns[-1].user and not prompt.turns[-1].user.seq else None
    turns = prompt.turns[:-1] if asked else prompt.turns
    unusual = [turn for turn in turns if not turn.stored]
    is_unbroken = len(turns) > 2 and not unusual and max(gaps) < turns[0].items[0].seq  # Its ends then say it all.
    items = [item for turn in ((turns[0], turns[-1]) if is_unbroken else turns) for item in turn.items]
    left_out: dict[str, list[int]] = {}
    for seq, reason in sorted(prompt.left_out.items()):
        left_out.setdefault(reason, []).append(seq)
    fields: dict[str, Any] = {"queue": _ranges(items, gaps), "left_out": left_out}
    if prompt.examples:
        fields["examples"] = [_spelled(item) for turn in prompt.examples for item in turn.items]
    if unusual:
        fields["cuts"] = [_cut_of(one) for turn in unusual for one in (turn.user, *turn.rest) if one and _is_cut(one)]
        fields["stand_ins"] = _stand_ins(items)
        fields["edits"] = [_edit_of(turn) for turn in unusual if turn.edits != UNEDITED and turn.items[0].seq]
    if asked:
        fields.update(query=asked.words, steps=[_spelled(item) for item in asked.rest])
        fields["edits"] = [*fields.get("edits", ()), *([_edit_of(asked)] if asked.edits != UNEDITED else ())]
    return fields


def _of_settings(prompt: Prompt, options: Options) -> dict[str, Any]:
    usual, words = {**USUAL_SETTINGS, "max_tokens": prompt.limit}, options.wording
    fields = {
        "settings": {name: now for name, now in zip(usual, _SETTINGS(options), strict=True) if now != usual[name]}
    }
    if replaced := words.model_fields_set - {"summarize", "pick_notes", "guide"}:
        fields["wording"] = {name: getattr(words, name) for name in replaced}
    return fields


def _preamble(system: Message) -> Entry:
    entry = Entry.new("preamble", system.to_dict())
    return entry._replace(key=hashlib.blake2b(entry.body.encode(), digest_size=8).hexdigest())


def _question(query: int | str | None, now: State, before: Sequence[Entry]) -> int | str | None:
    if query is None:
        return None
    for seq, entry in reversed(list(enumerate(before, now.head + 1))):
        if entry.kind == "user" and Message.parse(entry.value).text == query:
            return seq
    asked = now.running
    return asked.seq if asked and asked.message.text == query else query


def _ranges(items: Sequence[CountedMessage], gaps: Sequence[int]) -> list[list[int]]:
    """No range reaches from a gap, or from before it, to after it."""
    stored = list(filter(None, map(attrgetter("seq"), items)))
    bounds = sorted({0, len(stored), *(bisect_right(stored, gap) for gap in gaps)})
    return Plain([stored[first], stored[end - 1]] for first, end in pairwise(bounds))


def _packed(cut: Cut | None) -> list[Any] | None:
    if cut is None:
        return None
    return [cut.head, cut.tail, cut.hint, cut.fences, [list(span) for span in cut.kept]]


def _is_cut(item: CountedMessage) -> bool:
    return bool(item.seq and item.trim)


def _cut_of(item: CountedMessage) -> dict[str, Any]:
    assert item.trim is not None
    trim = item.trim
    how = {
        "text": _packed(trim.text),
        "arguments": _packed(trim.arguments),
        "without_media": trim.without_media,
        "without_reasoning": trim.without_reasoning,
    }
    sizes = {"seq": item.seq, "tokens": item.tokens, "full_tokens": trim.whole.tokens}
    return {**sizes, **{name: value for name, value in how.items() if value}}


def _stand_ins(items: Sequence[CountedMessage]) -> list[dict[str, Any]]:
    found, after = [], 0
    for item in items:
        after = item.seq or after
        if not item.seq:
            found.append({"after": after, **_spelled(item)})
    return found


def _spelled(item: CountedMessage) -> dict[str, Any]:
    return {"tokens": item.tokens, "message": item.message.to_dict()}


def _edit_of(turn: Turn) -> dict[str, Any]:
    edits, shown = turn.edits, turn.items[0]
    text = turn.user.message.text if turn.user else ""
    how = {
        "around": edits.question and [text[: edits.question[0]], text[edits.question[1] :]],
        "cuts": any(edits.cuts) and [_packed(cut) for cut in edits.cuts],
        "before": edits.before,
        "after": edits.after,
        "closing": edits.closing,
    }
    return {"seq": shown.seq, "tokens": shown.tokens, **{name: value for name, value in how.items() if value}}


def _of_head(prompt: Prompt, sources: Sources) -> dict[str, Any]:
    """It stays the same from turn to turn, so its sections keep it."""
    fields: dict[str, Any] = {}
    if section := prompt.summary:
        shown = {quote.through for quote in section.passages}
        summaries = [summary for summary in sources.summaries if summary.through in shown]
        fields["summaries"] = [summary.seq or _body(summary) for summary in summaries]
    if (section := prompt.earlier) and _of_head not in section.derived:
        stored = set(sources.earlier)
        quotes = [quote._replace(source="") for quote in section.passages]
        section.derived[_of_head] = {
            "earlier": _references([quote for quote in quotes if quote not in stored]),
            "unshown": Plain(sorted(quote.seq for quote in stored.difference(quotes))),
        }
    if prompt.earlier:
        fields.update(prompt.earlier.derived[_of_head])
        fields["eviction"] = sources.eviction and (sources.eviction.seq or _body(sources.eviction))
    return fields


def _body(unstored: Eviction | StoredSummary) -> dict[str, Any]:
    return {name: value for name, value in unstored._asdict().items() if name != "seq"}


def _references(quotes: Sequence[Quote]) -> Plain:
    return Plain(map(reference_to, quotes))
