"""What on the tape a prompt was made from."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from unlost.memory.summaries.log import Log
from unlost.memory.tape.state import Anchor, Block, Eviction
from unlost.messages.message import Message
from unlost.prompt.quotes import Quote


class Sources(NamedTuple):
    """What on the tape a prompt's sections were made from, and what assembly decided that the prompt does not show.

    A seq is an entry's number on the tape. Users know a message's seq as its handle.
    """

    inline_system: Message | None = None
    """The system text, if it is quoted in the first user turn because the host adds a system message of its own."""
    blocks: Mapping[str, Block] = {}
    shared: frozenset[str] = frozenset()
    """The labels of the blocks that come from the user's tape."""
    anchor: Anchor | None = None
    """The handoff or the reset that began the current phase."""
    eviction: Eviction | None = None
    """The latest eviction."""
    summaries: Log = ()
    earlier: Sequence[Quote] = ()
    """The quotes that the eviction chose, whether or not the prompt had room for them."""
    start: int = 0
    """The messages up to this seq have left the queue."""
    evicted: bool = False
    """Whether messages left the queue to make room for this prompt."""
    cites: bool = False
    """Whether summaries and excerpts are given with their handles."""
    conversation: str = ""
    found: int = 0
    """How many passages recall found, whether or not the prompt had room for them."""
    found_seqs: Collection[int] = ()
    """The messages of this conversation that those passages are from. It is empty for a rebuilt prompt."""
    passages: Sequence[int] = ()
    """For each of the prompt's retrieved passages, its index among the retriever's results."""
