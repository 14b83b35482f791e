"""What on the tape a prompt was made from."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from unlost.memory.summaries.log import Log
from unlost.memory.tape.state import Anchor, Block, Eviction
from unlost.messages.message import Message
from unlost.prompt.quotes import Quote


class Sources(NamedTuple):
    """What on the tape a prompt's sections were made from, and what assembly decided that they do not show."""

    inline_system: Message | None = None
    blocks: Mapping[str, Block] = {}
    shared: frozenset[str] = frozenset()
    """The labels of the blocks that come from the user's tape."""
    anchor: Anchor | None = None
    eviction: Eviction | None = None
    summaries: Log = ()
    earlier: Sequence[Quote] = ()
    """The eviction's quotes, shown or not."""
    start: int = 0
    evicted: bool = False
    cites: bool = False
    """Whether summaries and excerpts are given with their handles."""
    conversation: str = ""
    found: int = 0
    """How many passages recall found, shown or not."""
    found_seqs: Collection[int] = ()
    """This conversation's messages that those are from. A past prompt has only their number."""
    passages: Sequence[int] = ()
    """Which of the retriever's results each of the prompt's passages is."""
