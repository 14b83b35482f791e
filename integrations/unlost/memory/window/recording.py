"""Records the request that was sent, so that `unlost inspect` can rebuild it later.

A record copies no stored message. It names messages by their seqs, which are their numbers on the tape, and spells out
only the text that is stored nowhere else. `Record` and its field names are part of the storage format.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from unlost.memory.options import Options
from unlost.memory.quotes.quoting import Reference, reference_to
from unlost.memory.summaries.log import StoredSummary
from unlost.memory.tape.state import Eviction, State
from unlost.memory.window.context_parts import region_tokens
from unlost.memory.window.sources import Sources
from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Trim, Turn
from unlost.prompt.passages import Place
from unlost.prompt.prompt import PlacedMessage, Prompt, RoleOrder
from unlost.prompt.quotes import Quote
from unlost.storage.codec import Counts, Plain
from unlost.storage.entries import Entry
from unlost.tokens.cutting import Cut

LAYOUT = 3
"""The storage format in which a prompt's sections got their present form."""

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
"""What a setting was if a record does not name it. They belong to the format, so they never follow new defaults."""

_get_settings = attrgetter(*USUAL_SETTINGS, "max_tokens")
_WORDING_NOT_RECORDED = {"summarize", "pick_notes", "guide"}
"""The first two go only to the summarizer, and the guide is recorded with the system text."""


class Record(NamedTuple):
    """The body of a `prompt` entry. It is stored as a JSON object without the fields that have their default."""

    max_tokens: int
    tokens: Mapping[str, int]
    """Each region's tokens, as the app's tokenizer counted them. They add up to the prompt's."""
    head: int = 0
    """The last entry of the tape when the prompt was built."""
    start: int = 0
    """The messages up to this seq had left the queue."""
    evicted: bool = False
    """Whether messages left the queue to make room for this prompt."""
    system: str | None = None
    """The key of the `preamble` entry that holds the system text."""
    inline_system: bool = False
    """Whether that text was quoted in the first user turn."""
    blocks: Mapping[str, int] = {}
    """The seq of each block's version, by its label."""
    shared: Sequence[str] = ()
    """The labels of the blocks whose seq is on the user's tape."""
    anchor: int | None = None
    """The handoff or the reset that began the phase."""
    layout: int = 0
    """`LAYOUT`. Records of formats 1 and 2 have none. They use the fields at the end in place of the next eight."""
    summaries: Sequence[int | Mapping[str, Any]] = ()
    """The seq of each summary. One that was never stored, because another write came first, is given in full."""
    eviction: int | Mapping[str, Any] | None = None
    """The eviction whose quotes were shown as earlier words. Like a summary, it is a seq or is given in full."""
    unshown: Sequence[int] = ()
    """The messages that the eviction quotes, but that this prompt left out."""
    earlier: Sequence[Reference] = ()
    """The notes among the earlier words. The seq of a corrected note is that of its `correction` entry."""
    cites: bool = False
    """Whether summaries and excerpts were given with their handles."""
    quotes: Sequence[Reference] = ()
    """What was recalled, oldest first."""
    adjoining: Sequence[int] = ()
    """The indexes of the recalled quotes that follow the one before with no message between."""
    restated: Sequence[Reference] = ()
    """The notes that were repeated beside the question, in the region `reminder`."""
    queue: Sequence[Sequence[int]] = ()
    """Ranges of seqs, each as [first, last]. Every user, assistant and tool message within them was shown."""
    cuts: Sequence[Mapping[str, Any]] = ()
    """Each shortened message, as {seq, tokens, full_tokens} and any of text, arguments, without_media and
    without_reasoning. The values of text and arguments are the fields of a `Cut`, as a list."""
    stand_ins: Sequence[Mapping[str, Any]] = ()
    """Each message of the queue that is not on the tape, such as the stand-in for a missing result, as
    {after, tokens, message}."""
    left_out: Mapping[str, Sequence[int]] = {}
    """For each reason, the messages of the queue that were not shown."""
    unrecalled: int = 0
    """How many passages recall found but had no room for."""
    no_room: Sequence[int] = ()
    """This conversation's messages that recall found, and of which the prompt had room for nothing."""
    notice: bool = False
    """Whether the prompt warned the model of a coming eviction."""
    query: int | str | None = None
    """The question, if it was not stored when the prompt was built. It is the seq that it was then stored under, if
    that message gives the text that was sent. Otherwise it is the text itself."""
    settings: Mapping[str, Any] = {}
    """The settings that differed from `USUAL_SETTINGS`."""
    sent: bool = False
    """Whether a plugin saw the whole request. The question is then one of the messages, and the fields below occur."""
    app_system: str | None = None
    """The key of the `preamble` entry with the app's system message, if memory's own system text was quoted."""
    examples: Sequence[Mapping[str, Any]] = ()
    """Each of a template's examples, as {tokens, message}."""
    edits: Sequence[Mapping[str, Any]] = ()
    """Each user message that text was added to, as {seq, tokens} and any of around, cuts, before, after and closing.
    The seq of `query` is 0. `around` is the app's text before and after the user's words; see `Edits` for the rest."""
    steps: Sequence[Mapping[str, Any]] = ()
    """Each message that followed `query` and was not stored either, as {tokens, message}."""
    wording: Mapping[str, str] = {}
    """The app's replacements for memory's own words."""
    placed: Sequence[Mapping[str, Any]] = ()
    """Each `PlacedMessage`, as {tokens, message, turns_back, offset}."""
    passages: Mapping[Place, Sequence[Any]] = {}
    """The retriever's passages that memory placed, as [tokens, text] by their place."""
    role_order: str | None = None
    """The value of a `RoleOrder`. None means that the roles were made to alternate."""

    # These occur only in records of formats 1 and 2. See `reports/context_map/older_records.py`.
    summary: int | Mapping[str, Any] | None = None
    summary_cut: Sequence[Any] | None = None
    recalled: Sequence[Sequence[Any]] = ()
    notes: Sequence[Sequence[Any]] = ()
    reminder: Sequence[Sequence[Any]] = ()
    leads: Sequence[int] = ()
    """[seq, bytes]. Long answers up to that seq, unless they are in `cuts`, were shortened to about that length."""
    claimed: int = 0


class _StoredQuestion(NamedTuple):
    seq: int
    text: str


def record(
    seen: State, prompt: Prompt, sources: Sources, options: Options, sent: bool, now: State, before: Sequence[Entry]
) -> list[Entry]:
    """Returns the entries that record a prompt: any system text that is new to the tape, and then the record.

    It returns none if the conversation has been forgotten, in whole or in part, since the prompt was built.

    Args:
        seen: The conversation as it was when the prompt was built.
        sent: Whether a plugin saw the whole request.
        now: The conversation as it is now that the reply is being stored.
        before: The entries that the same write stores ahead of the record, such as the question.
    """
    if seen.tape and (now.tape is None or seen.tape.id != now.tape.id or seen.erased != now.erased):
        return []
    described = describe(seen, prompt, sources, options)
    query = described.query
    if query is not None:
        stored = _stored_question(prompt.turns[-1], now, before)
        if stored and _can_rebuild_question(prompt.turns[-1], stored.text):
            query = stored.seq
        elif stored is None and seen.tape is None:
            # Nothing ties the prompt to this tape. The conversation that it was built for may have been forgotten.
            return []

    body: dict[str, Any] = {name: value for name, value in zip(Record._fields, described, strict=True) if value}
    systems = [prompt.system.message if prompt.system else None]
    if described.inline_system:
        systems.insert(0, sources.inline_system)
    new_preambles = []
    for field, system in zip(("system", "app_system"), systems, strict=False):
        if system:
            preamble = _preamble(system)
            body[field] = preamble.key
            if preamble.key not in now.preambles:
                new_preambles.append(preamble)
    if sent:
        body["sent"] = True
    if query is not None:
        body["query"] = query
    return [*new_preambles, Entry.new("prompt", body)]


def describe(seen: State, prompt: Prompt, sources: Sources, options: Options) -> Record:
    """Returns a prompt's record, without the references to the entries that are stored along with it."""
    # After each of these seqs, the tape has entries that the queue skipped.
    gaps = [sources.start, *prompt.left_out, *(span.after for span in seen.line)]
    return Record(
        max_tokens=prompt.limit or 0,
        tokens=Counts(region_tokens(prompt)),
        head=seen.head,
        start=sources.start,
        evicted=sources.evicted,
        shared=sorted(sources.shared),
        anchor=sources.anchor.seq if sources.anchor else None,
        layout=LAYOUT,
        cites=sources.cites,
        placed=[_placed_fields(placed) for placed in prompt.placed],
        passages={place: [section.tokens, section.body] for place, section in prompt.passages.sections.items()},
        role_order=None if prompt.role_order is RoleOrder.ALTERNATING else prompt.role_order.value,
        summaries=_summaries(prompt, sources),
        **_earlier_fields(prompt, sources),
        **_section_fields(prompt, sources),
        **_recall_fields(prompt, sources),
        **_turn_fields(prompt, gaps),
        **_settings_fields(prompt, options),
    )


def _preamble(system: Message) -> Entry:
    """Returns the entry for a system text. Its key is a hash of the text, so that each text is stored once."""
    entry = Entry.new("preamble", system.to_dict())
    return entry._replace(key=hashlib.blake2b(entry.body.encode(), digest_size=8).hexdigest())


def _stored_question(turn: Turn, now: State, before: Sequence[Entry]) -> _StoredQuestion | None:
    """Returns the message that a new question has been stored as since its prompt was built, or is about to be.

    The prompt may have had the question without the space around it, or cut.
    """
    words = turn.words
    if turn.user and turn.user.trim and not turn.edits.question:
        words = turn.user.whole.message.text
    words = words.strip()

    numbered = list(enumerate(before, now.head + 1))
    for seq, entry in reversed(numbered):
        if entry.kind == "user":
            text = Message.parse(entry.value).text
            if text.strip() == words:
                return _StoredQuestion(seq, text)
    unanswered = now.running
    if unanswered and unanswered.message.text.strip() == words:
        return _StoredQuestion(unanswered.seq, unanswered.message.text)
    return None


def _can_rebuild_question(turn: Turn, stored_text: str) -> bool:
    """Whether the stored message gives the question as it was sent, so that the record needs no copy of it."""
    if turn.words == stored_text:
        return True
    # Rebuilding strips the user's words before it puts the app's text around them.
    return turn.edits.question is not None and turn.words == stored_text.strip()


def _summaries(prompt: Prompt, sources: Sources) -> list[int | dict[str, Any]]:
    if prompt.summary is None:
        return []
    shown = {quote.through for quote in prompt.summary.passages}
    return [_seq_or_body(summary) for summary in sources.summaries if summary.through in shown]


def _earlier_fields(prompt: Prompt, sources: Sources) -> dict[str, Any]:
    """Describes the earlier words by how they differ from the eviction's quotes, which are on the tape already."""
    section = prompt.earlier
    if section is None:
        return {}
    if _earlier_fields not in section.derived:  # The same section stands in every prompt until the next eviction.
        stored = set(sources.earlier)
        shown = [quote._replace(source="") for quote in section.passages]
        section.derived[_earlier_fields] = {
            "earlier": _references([quote for quote in shown if quote not in stored]),
            "unshown": Plain(sorted(quote.seq for quote in stored.difference(shown))),
        }
    eviction = _seq_or_body(sources.eviction) if sources.eviction else None
    return {**section.derived[_earlier_fields], "eviction": eviction}


def _section_fields(prompt: Prompt, sources: Sources) -> dict[str, Any]:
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
    return fields


def _recall_fields(prompt: Prompt, sources: Sources) -> dict[str, Any]:
    recalled = sorted(prompt.recalled.passages) if prompt.recalled else []
    if not recalled and not sources.found:
        return {}
    earlier = prompt.earlier.passages if prompt.earlier else ()
    shown_seqs = {quote.seq for quote in (*recalled, *earlier) if not quote.conversation}
    return {
        "quotes": _references(recalled),
        "adjoining": Plain(index for index in range(1, len(recalled)) if recalled[index].follows(recalled[index - 1])),
        "unrecalled": max(0, sources.found - len(recalled)),
        "no_room": Plain(sorted(set(sources.found_seqs) - shown_seqs)),
    }


def _turn_fields(prompt: Prompt, gaps: Sequence[int]) -> dict[str, Any]:
    turns = prompt.turns
    new_turn = None  # This is the last turn, if its question is not stored yet.
    if turns and turns[-1].user and not turns[-1].user.seq:
        new_turn = turns[-1]
        turns = turns[:-1]

    changed_turns = [turn for turn in turns if not turn.stored]
    if len(turns) > 2 and not changed_turns and max(gaps) < turns[0].items[0].seq:
        # The queue is one range, so its two ends describe it. A large window has thousands of messages between them.
        turns = (turns[0], turns[-1])
    items = [item for turn in turns for item in turn.items]

    fields: dict[str, Any] = {"queue": _ranges(items, gaps), "left_out": _left_out_by_reason(prompt)}
    edits = [_edit_fields(turn) for turn in changed_turns if turn.edits != UNEDITED and turn.items[0].seq]
    if prompt.examples:
        fields["examples"] = [_in_full(item) for turn in prompt.examples for item in turn.items]
    if changed_turns:
        fields["cuts"] = _cuts(changed_turns)
        fields["stand_ins"] = _stand_ins(items)
    if new_turn:
        fields["query"] = new_turn.words
        fields["steps"] = [_in_full(item) for item in new_turn.rest]
        if new_turn.edits != UNEDITED:
            edits.append(_edit_fields(new_turn))
    fields["edits"] = edits
    return fields


def _settings_fields(prompt: Prompt, options: Options) -> dict[str, Any]:
    usual = {**USUAL_SETTINGS, "max_tokens": prompt.limit}
    actual = zip(usual, _get_settings(options), strict=True)
    replaced_wording = options.wording.model_fields_set - _WORDING_NOT_RECORDED
    return {
        "settings": {name: value for name, value in actual if value != usual[name]},
        "wording": {name: getattr(options.wording, name) for name in replaced_wording},
    }


def _ranges(items: Sequence[CountedMessage], gaps: Sequence[int]) -> list[list[int]]:
    """Returns the stored messages as [first, last] ranges of seqs. A new range starts after each gap."""
    seqs = [item.seq for item in items if item.seq]
    breaks = {bisect_right(seqs, gap) for gap in gaps}
    bounds = sorted({0, *breaks, len(seqs)})
    return Plain([seqs[start], seqs[end - 1]] for start, end in pairwise(bounds))


def _left_out_by_reason(prompt: Prompt) -> dict[str, list[int]]:
    by_reason: dict[str, list[int]] = {}
    for seq, reason in sorted(prompt.left_out.items()):
        by_reason.setdefault(reason, []).append(seq)
    return by_reason


def _cuts(turns: Sequence[Turn]) -> list[dict[str, Any]]:
    cuts = []
    for turn in turns:
        for item in (turn.user, *turn.rest):
            if item and item.seq and item.trim:
                cuts.append({"seq": item.seq, "tokens": item.tokens, **_trim_fields(item.trim)})
    return cuts


def _trim_fields(trim: Trim) -> dict[str, Any]:
    changes = {
        "text": _cut_as_list(trim.text),
        "arguments": _cut_as_list(trim.arguments),
        "without_media": trim.without_media,
        "without_reasoning": trim.without_reasoning,
    }
    return {"full_tokens": trim.whole.tokens, **_without_empty_values(changes)}


def _cut_as_list(cut: Cut | None) -> list[Any] | None:
    if cut is None:
        return None
    return [cut.head, cut.tail, cut.hint, cut.fences, [list(span) for span in cut.kept]]


def _edit_fields(turn: Turn) -> dict[str, Any]:
    edits = turn.edits
    changes: dict[str, Any] = {}
    if edits.question and turn.user:
        start, end = edits.question
        text = turn.user.message.text
        changes["around"] = [text[:start], text[end:]]
    if any(edits.cuts):
        changes["cuts"] = [_cut_as_list(cut) for cut in edits.cuts]
    changes.update(before=edits.before, after=edits.after, closing=edits.closing)
    as_sent = turn.items[0]
    return {"seq": as_sent.seq, "tokens": as_sent.tokens, **_without_empty_values(changes)}


def _stand_ins(items: Sequence[CountedMessage]) -> list[dict[str, Any]]:
    stand_ins = []
    last_seq = 0
    for item in items:
        if item.seq:
            last_seq = item.seq
        else:
            stand_ins.append({"after": last_seq, **_in_full(item)})
    return stand_ins


def _placed_fields(placed: PlacedMessage) -> dict[str, Any]:
    return {**_in_full(placed.item), "turns_back": placed.turns_back, "offset": placed.offset}


def _in_full(item: CountedMessage) -> dict[str, Any]:
    """Spells out a message that is not on the tape."""
    return {"tokens": item.tokens, "message": item.message.to_dict()}


def _seq_or_body(stored: Eviction | StoredSummary) -> int | dict[str, Any]:
    if stored.seq:
        return stored.seq
    return {name: value for name, value in stored._asdict().items() if name != "seq"}


def _references(quotes: Sequence[Quote]) -> Plain:
    return Plain(map(reference_to, quotes))


def _without_empty_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
