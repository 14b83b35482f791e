"""The working context: labelled blocks of limited size that are in every prompt."""

from collections.abc import Callable, Iterator, MutableMapping
from datetime import datetime

from pydantic import Field

from unlost.errors import BlockError, ConfigurationError
from unlost.memory.sections import blocks_section, handoff_section, tokens_of
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import Block, State, entry_of
from unlost.memory.working import redaction
from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import checked_name
from unlost.support.settings import Settings

Edit = Callable[[Block | None], Block | None]

_MODEL = "model"
"""The source of a version of a conversation's own block that the memory tools wrote."""


class _Definition(Settings, title="blocks.define"):
    max_tokens: int | None = Field(gt=0)
    read_only: bool
    shared: bool


def visible_blocks(journal: Journal, state: State, sql: Sql | None = None) -> tuple[dict[str, Block], frozenset[str]]:
    """The blocks in view, and the labels of the shared ones. A conversation's own block hides a shared one."""
    user = state.tape.owner if state.tape else journal.owner
    common = journal.of_user(user) if user else None
    shared = (common.state(sql) if sql else common.read()).blocks if common else {}
    return {**shared, **state.blocks}, frozenset(shared.keys() - state.blocks.keys())


def without_model_edits(sql: Sql, state: State) -> list[Entry]:
    """The entries that take what the model wrote out of a conversation's own blocks, and leave the app's text."""
    assert state.tape is not None
    versions = list(entries.read(sql, lineage.ancestry(sql, state.tape), ["block"]))
    cleaned = {entry.seq: entry for entry in redaction.later_versions(versions, lambda one: one.source == _MODEL)}
    by_app = {entry.key: cleaned.get(entry.seq, entry) for entry in versions if entry.source != _MODEL}
    changes = []
    for label, block in state.blocks.items():
        value = by_app[label].value if label in by_app else None
        if value is None or value["value"] != block.value:
            changes.append(Entry.new("block", value, key=label))
    return changes


class Blocks(MutableMapping[str, str]):
    """A conversation's working context, as a mapping from label to text. Every change is kept on the tape.

    A block holds at most a quarter of the Memory's `max_tokens`, unless `define` sets its limit. All blocks
    together hold at most half.
    """

    def __init__(self, journal: Journal, *, by_model: bool = False) -> None:
        self._journal = journal
        self._source = _MODEL if by_model else None

    def __getitem__(self, label: str) -> str:
        return self._visible()[label].value

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible())

    def __len__(self) -> int:
        return len(self._visible())

    def __repr__(self) -> str:
        return f"Blocks({ {label: block.value for label, block in self._visible().items()}!r})"

    def __setitem__(self, label: str, text: str) -> None:
        self._edit(label, lambda block: self._writable(label, block)._replace(value=_text(text)))

    def __delitem__(self, label: str) -> None:
        def remove(block: Block | None) -> None:
            if block is None:
                raise KeyError(label)
            self._writable(label, block)

        self._edit(label, remove)

    def define(
        self,
        label: str,
        text: str | None = None,
        *,
        max_tokens: int | None = None,
        read_only: bool = False,
        shared: bool = False,
    ) -> None:
        """Create a block or set its rules. It is the only way to change a read-only block.

        Without `text` an existing block keeps its text, so an app can call this at every start. A `shared` block
        is seen and edited by all of the user's conversations.
        """
        rules = _Definition(max_tokens=max_tokens, read_only=read_only, shared=shared)

        def define(block: Block | None) -> Block:
            value = _text(text) if text is not None else block.value if block else ""
            return Block(value, rules.max_tokens or self._journal.options.max_tokens // 4, rules.read_only)

        self._edit(label, define, shared=rules.shared)

    def append(self, label: str, text: str) -> None:
        """Add a line to a block, creating the block if need be. Concurrent appends all take effect."""

        def append(block: Block | None) -> Block:
            block = self._writable(label, block)
            return block._replace(value="\n".join(filter(None, (block.value, _text(text)))))

        self._edit(label, append)

    def replace(self, label: str, old: str, new: str) -> None:
        """Replace text that stands exactly once in a block."""

        def replace(block: Block | None) -> Block:
            if block is None:
                raise BlockError(f"There is no block {label!r}. Check the label, or append to create the block.")
            value = self._writable(label, block).value
            if not _text(old) or value.count(old) != 1:
                times = "more than once" if old and old in value else "nowhere"
                raise BlockError(
                    f"That text stands {times} in the block {label!r}. Quote text that stands there exactly once."
                )
            return block._replace(value=value.replace(old, _text(new)))

        self._edit(label, replace)

    def history(self, label: str) -> list[tuple[datetime, str | None]]:
        """Each version of a block with its time, oldest first. None stands for its deletion."""

        def read(sql: Sql) -> list[Entry]:
            own = self._journal.state(sql).tape
            user = own.owner if own else self._journal.owner
            places = filter(None, (own, self._journal.of_user(user).state(sql).tape if user else None))
            return [
                e
                for tape in places
                for e in entries.read(sql, lineage.ancestry(sql, tape), ["block"])
                if e.key == label
            ]

        versions = sorted(self._journal.database.read(read), key=lambda entry: entry.at)
        return [(entries.from_stamp(entry.at), entry.value and entry.value["value"]) for entry in versions]

    def _visible(self) -> dict[str, Block]:
        return visible_blocks(self._journal, self._journal.read())[0]

    def _writable(self, label: str, block: Block | None) -> Block:
        if block and block.read_only:
            raise BlockError(
                f"The block {label!r} is read-only. Use another block; only blocks.define() can change this one."
            )
        return block or Block("", self._journal.options.max_tokens // 4)

    def _edit(self, label: str, edit: Edit, shared: bool | None = None) -> None:
        """`shared` says where the block is to live. None leaves it where it is."""
        label, journal = checked_name(label, "The block's label"), self._journal

        def change(state: State, own: State, others: dict[str, Block], before: Block | None) -> list[Entry]:
            source = self._source if state is own else journal.name
            after = edit(before)
            if after is None:
                return [Entry.new("block", None, key=label, source=source)]
            self._check_size(label, before, after, others, own)
            unchanged = label in state.blocks and state.blocks[label][:3] == after[:3]
            return [] if unchanged else [entry_of("block", after, label, source)]

        def decide(sql: Sql, own: State) -> list[Entry]:
            user = journal.of_user(own.tape.owner) if own.tape and own.tape.owner else None
            if shared and user is None:
                raise ConfigurationError("A shared block needs a user. Open the conversation with user=.")
            common = user.state(sql).blocks if user else {}
            visible = {**common, **own.blocks}
            if user is None or not (label in common and label not in own.blocks if shared is None else shared):
                return change(own, own, visible, visible.get(label))
            user.append(sql, lambda _, now: change(now, own, visible, now.blocks.get(label, own.blocks.get(label))))
            return [Entry.new("block", None, key=label)] if label in own.blocks else []

        journal.write(decide)

    def _check_size(self, label: str, before: Block | None, after: Block, others: dict[str, Block], own: State) -> None:
        options = self._journal.options
        tokens = options.counter.text(after.value)
        if tokens > after.limit:
            raise BlockError(
                f"The block {label!r} would hold {tokens} tokens, and its limit is {after.limit}. Shorten or replace "
                "part of it, or put the text in the archive. (An app can raise the limit with blocks.define.)"
            )
        total = tokens_of(blocks_section({**others, label: after}, options.wording), options)
        most = min(
            options.max_tokens // 2,
            self._journal.room_for_notes - tokens_of(handoff_section(own.anchor, options.wording), options),
        )
        if total > most and (before is None or len(after.value) > len(before.value)):
            raise BlockError(
                f"The blocks would hold {total} tokens together, and the prompt has room for {max(0, most)}. "
                "Shorten one of them, or put the text in the archive."
            )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise BlockError(f"A block holds text, not {type(value).__name__}. Convert it with str() or json.dumps().")
    return value
