"""The working context: labelled blocks of limited size that are in every prompt."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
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
    """Returns the blocks in view, and the labels of the shared ones. A conversation's own block hides a shared one."""
    user = state.tape.owner if state.tape else journal.owner
    shared: Mapping[str, Block] = {}
    if user:
        users_journal = journal.of_user(user)
        users_state = users_journal.state(sql) if sql else users_journal.read()
        shared = users_state.blocks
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
    """Labelled texts that stand in every prompt of a conversation. Get them from `Conversation.blocks`.

    It works like a dict from label to text: `blocks["human"] = "Prefers trains."` creates or changes a block, and
    `del blocks["human"]` deletes it. A model with the memory tools edits the same blocks. Every version is kept.

    One block may hold a quarter of the budget, unless `define` sets its limit. All blocks together may hold half, or
    less if the tools or the instructions are large. A change that would pass a limit raises `BlockError`.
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
        texts = {label: block.value for label, block in self._visible().items()}
        return f"Blocks({texts!r})"

    def __setitem__(self, label: str, text: str) -> None:
        self._edit(label, lambda block: self._writable(label, block)._replace(value=_checked_text(text)))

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
        """Creates a block, or sets the rules of one that exists. It is the only way to change a read-only block.

        Args:
            label: The block's name, which the model sees.
            text: The block's text. With None, a block that exists keeps its text, so an app can call this at every
                start.
            max_tokens: The most that the block may hold. The default is a quarter of the budget.
            read_only: Whether the model, and every other method here, is refused a change to the block.
            shared: Whether all of the user's conversations see and edit the block. The conversation needs a user.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("c1", user="ada").blocks.define("profile", "Lives in York.", shared=True)
        print(memory.conversation("c2", user="ada").blocks["profile"])
        ```

        ```output
        Lives in York.
        ```
        """
        rules = _Definition(max_tokens=max_tokens, read_only=read_only, shared=shared)

        def define(block: Block | None) -> Block:
            current = block.value if block else ""
            value = current if text is None else _checked_text(text)
            return Block(value, rules.max_tokens or self._default_limit, rules.read_only)

        self._edit(label, define, shared=rules.shared)

    def append(self, label: str, text: str) -> None:
        """Adds a line to a block. Appends from several threads or processes all take effect.

        Args:
            label: The block's name. The block is created if it is new.
            text: The line to add.

        Raises:
            BlockError: The block is read-only, or would be too long.

        ```python
        import unlost

        blocks = unlost.Memory().conversation("c1").blocks
        blocks.append("human", "Prefers trains.")
        blocks.append("human", "Lives in York.")
        print(blocks["human"])
        ```

        ```output
        Prefers trains.
        Lives in York.
        ```
        """

        def append(block: Block | None) -> Block:
            block = self._writable(label, block)
            return block._replace(value="\n".join(filter(None, (block.value, _checked_text(text)))))

        self._edit(label, append)

    def replace(self, label: str, old: str, new: str) -> None:
        """Replaces a piece of text in a block.

        Args:
            label: The block's name.
            old: The text to replace. It must stand in the block exactly once.
            new: The text to put in its place. An empty string deletes the old text.

        Raises:
            BlockError: The block is missing or read-only, it does not hold `old` exactly once, or it would be too long.

        ```python
        import unlost

        blocks = unlost.Memory().conversation("c1").blocks
        blocks["human"] = "Lives in Leeds."
        blocks.replace("human", "Leeds", "York")
        print(blocks["human"])
        ```

        ```output
        Lives in York.
        ```
        """

        def replace(block: Block | None) -> Block:
            if block is None:
                raise BlockError(f"There is no block {label!r}. Check the label, or append to create the block.")
            value = self._writable(label, block).value
            if not _checked_text(old) or value.count(old) != 1:
                times = "more than once" if old and old in value else "nowhere"
                raise BlockError(
                    f"That text stands {times} in the block {label!r}. Quote text that stands there exactly once."
                )
            return block._replace(value=value.replace(old, _checked_text(new)))

        self._edit(label, replace)

    def history(self, label: str) -> list[tuple[datetime, str | None]]:
        """Returns each version of a block as a pair of its time and its text, oldest first.

        Args:
            label: The block's name. Where the block was deleted, the text is None.

        ```python
        import unlost

        blocks = unlost.Memory().conversation("c1").blocks
        blocks["human"] = "Lives in Leeds."
        blocks["human"] = "Lives in York."
        del blocks["human"]
        print([text for at, text in blocks.history("human")])
        ```

        ```output
        ['Lives in Leeds.', 'Lives in York.', None]
        ```
        """

        def read(sql: Sql) -> list[Entry]:
            own = self._journal.state(sql).tape
            user = own.owner if own else self._journal.owner
            shared = self._journal.of_user(user).state(sql).tape if user else None
            found = []
            for tape in filter(None, (own, shared)):
                stored = entries.read(sql, lineage.ancestry(sql, tape), ["block"])
                found += [entry for entry in stored if entry.key == label]
            return found

        versions = sorted(self._journal.database.read(read), key=lambda entry: entry.at)
        return [(entries.from_stamp(entry.at), entry.value and entry.value["value"]) for entry in versions]

    def _visible(self) -> dict[str, Block]:
        return visible_blocks(self._journal, self._journal.read())[0]

    @property
    def _default_limit(self) -> int:
        return self._journal.options.max_tokens // 4

    def _writable(self, label: str, block: Block | None) -> Block:
        """Returns the block, or an empty one if it is new. Raises if the block is read-only."""
        if block and block.read_only:
            raise BlockError(
                f"The block {label!r} is read-only. Use another block; only blocks.define() can change this one."
            )
        return block or Block("", self._default_limit)

    def _edit(self, label: str, edit: Edit, shared: bool | None = None) -> None:
        """Applies an edit in one transaction.

        A shared block is stored on the user's tape, and any other on the conversation's. `shared` says which it is to
        be, and None leaves the block where it is.
        """
        label = checked_name(label, "The block's label")
        journal = self._journal

        def decide(sql: Sql, own: State) -> list[Entry]:
            user = own.tape.owner if own.tape else None
            if shared and not user:
                raise ConfigurationError("A shared block needs a user. Open the conversation with user=.")
            visible, shared_labels = visible_blocks(journal, own, sql)
            is_shared = label in shared_labels if shared is None else shared

            def new_version(target: State, before: Block | None, source: str | None) -> list[Entry]:
                after = edit(before)
                if after is None:
                    return [Entry.new("block", None, key=label, source=source)]
                self._check_size(label, before, after, visible, own)
                stored = target.blocks.get(label)
                if stored and stored._replace(seq=after.seq) == after:
                    return []
                return [entry_of("block", after, label, source)]

            def new_shared_version(sql: Sql, users_state: State) -> list[Entry]:
                before = users_state.blocks.get(label, own.blocks.get(label))
                return new_version(users_state, before, source=journal.name)

            if not (user and is_shared):
                return new_version(own, visible.get(label), self._source)
            journal.of_user(user).append(sql, new_shared_version)
            # The conversation's own block of that label would hide the shared one, so it is deleted.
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
        handoff = tokens_of(handoff_section(own.anchor, options.wording), options)
        most = min(options.max_tokens // 2, self._journal.room_for_blocks_and_handoff - handoff)
        grows = before is None or len(after.value) > len(before.value)
        if total > most and grows:
            raise BlockError(
                f"The blocks would hold {total} tokens together, and the prompt has room for {max(0, most)}. "
                "Shorten one of them, or put the text in the archive."
            )


def _checked_text(value: object) -> str:
    if not isinstance(value, str):
        raise BlockError(f"A block holds text, not {type(value).__name__}. Convert it with str() or json.dumps().")
    return value
