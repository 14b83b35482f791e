"""The user's standing instructions and lasting facts as quotes: which there are, and which replace which."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

from unlost.memory.working import meanings
from unlost.memory.working.statements import Kind, Statement, statements
from unlost.messages import Message
from unlost.prompt.parts import CountedMessage
from unlost.quoting import storable
from unlost.search.indexing import name_of
from unlost.search.languages import content_terms
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line

MOST = 64
KINDS: tuple[Kind, ...] = get_args(Kind)
"""From the kind that is kept longest."""


class Meaning(NamedTuple):
    topics: frozenset[str]
    """What it sets that has one value at a time."""
    about: frozenset[str]
    condition: frozenset[str]
    simple: bool
    """It says one thing, so replacing it loses nothing else."""
    withdrawn: frozenset[str]
    """The subject on which it takes back what was said."""


@dataclass(frozen=True)
class Quote:
    seq: int
    start: int
    stop: int
    kind: Kind
    text: str
    at: int
    offset: int
    speaker: str
    conversation: str = ""
    """Empty for the conversation at hand."""

    @cached_property
    def meaning(self) -> Meaning:
        text, fact = self.text.replace("’", "'"), self.kind == "fact"
        topics = {
            name for name, pattern in meanings.TOPICS["fact" if fact else "instruction"].items() if pattern.search(text)
        }
        topics |= {f"my {name.lower()}" for name in meanings.NAMED.findall(text) if name.lower() != "name"}
        condition = "" if fact else " ".join(meanings.CONDITION.findall(text))
        plain = meanings.FRAMING.sub("", text)
        simple = not meanings.COMPOUND.search(meanings.CONDITION.sub("", plain).strip(" ,"))
        withdrawal = meanings.WITHDRAWAL.search(text)
        withdrawn = content_terms(withdrawal[1] or withdrawal[2]) if withdrawal else frozenset()
        return Meaning(frozenset(topics), content_terms(plain), content_terms(condition), simple, withdrawn)

    def replaces(self, earlier: "Quote") -> bool:
        """Only where that is plain. Otherwise both stay, in the order in which they were said."""
        new, old = self.meaning, earlier.meaning
        if self.speaker != earlier.speaker:
            return False
        if new.withdrawn and old.simple and new.withdrawn <= old.about:
            return True
        if new.condition != old.condition or (self.kind == "fact") != (earlier.kind == "fact"):
            return False
        if old.about and (new.about == old.about or (old.about < new.about and meanings.REVERSAL.search(self.text))):
            return True
        # "Never answer in French" leaves "Always answer in Spanish" standing, and the other way round.
        denies = meanings.NEGATION.search(self.text) or meanings.NEGATION.search(earlier.text)
        return bool(old.topics) and old.simple and old.topics <= new.topics and not denies


Quotes = tuple[Quote, ...]


def key(seq: int, start: int) -> str:
    """That of the corrections of the quote at this place."""
    return f"{seq}:{start}"


def quoted(said: CountedMessage, statement: Statement) -> Quote:
    text = storable(said.message.text[statement.start : statement.stop])
    return Quote(said.seq, *statement, text, said.at, said.offset, name_of(said.message))


def found_in(items: Iterable[CountedMessage]) -> list[Quote]:
    users = (item for item in items if item.message.role == "user")
    return [quoted(item, statement) for item in users for statement in statements(item.message.text)]


def merged(known: Quotes, later: Iterable[Quote]) -> Quotes:
    """In the order in which they were said, less those that were replaced, and within the bound."""
    for quote in later:
        known = (*(earlier for earlier in known if not quote.replaces(earlier)), quote)
        if len(known) > MOST:
            least = max(known, key=lambda one: KINDS.index(one.kind))
            known = tuple(one for one in known if one is not least)
    return known


def by_priority(quotes: Sequence[Quote]) -> list[Quote]:
    """Instructions first, then preferences, then facts, and the newest of each kind."""
    return [quote for kind in KINDS for quote in reversed(quotes) if quote.kind == kind]


def checkpoint(known: Quotes, through: int, added: Sequence[Quote], outdated: Sequence[Quote]) -> dict[str, Any]:
    """The body of a `notes` entry: the places of the quotes up to `through`, so that a load need not search again."""
    new = [quote for quote in added if not any(_overlap(quote, old) for old in known)]
    kept = [quote for quote in (*known, *new) if quote.seq <= through and quote not in outdated]
    return {"through": through, "quotes": sorted(map(list, {(q.seq, q.start, q.stop, q.kind) for q in kept}))}


def restored(body: Mapping[str, Any], known: Quotes, items: Iterable[CountedMessage]) -> Quotes:
    """The quotes of a checkpoint, from those known or from these messages, and then the known that came later."""
    by_place, by_seq = {(q.seq, q.start, q.stop): q for q in known}, {item.seq: item for item in items}
    listed = (
        by_place.get((seq, start, stop))
        or (quoted(by_seq[seq], Statement(start, stop, kind)) if seq in by_seq else None)
        for seq, start, stop, kind in body["quotes"]
        if kind in KINDS
    )
    earlier = [quote for quote in listed if quote and quote.text]
    after = [quote for quote in known if quote.seq > body["through"]]
    return known if (*earlier, *after) == known else merged((), [*earlier, *after])


def load(sql: Sql, line: Line, recent: Sequence[CountedMessage] = ()) -> Quotes:
    """A line's quotes, from its last checkpoint on. `recent` are its last messages, if they have been read."""
    checkpoint = entries.latest(sql, line, "notes")
    body: Mapping[str, Any] = checkpoint.value if checkpoint else {"through": 0, "quotes": []}
    sources = (entries.at_seq(sql, line, seq) for seq in {place[0] for place in body["quotes"]})
    known = restored(body, (), [_item(entry) for entry in sources if entry and entry.kind == "user"])
    unread = entries.clipped(line, body["through"], recent[0].seq - 1 if recent else None)
    known = merged(known, found_in(map(_item, entries.read(sql, unread, ["user"]))))
    return merged(known, found_in(item for item in recent if item.seq > body["through"]))


def _item(entry: Entry) -> CountedMessage:
    return CountedMessage(entry.seq, entry.at, Message.parse(entry.value), 0, offset=entry.offset)


def _overlap(one: Quote, other: Quote) -> bool:
    return one.seq == other.seq and one.start < other.stop and other.start < one.stop
