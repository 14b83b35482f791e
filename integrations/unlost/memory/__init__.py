"""Memory: stores every message of a conversation, and builds from them a prompt that fits.

To follow a request, start at `turn/memory_turn.py` and go on to `window/assembly.py`. The order in which the parts may
import each other is a contract in pyproject.toml. The code uses these words:

- The *tape* is a conversation's append-only log. Each *entry* on it is a message, or a mark such as an eviction.
- A *seq* is an entry's number on its tape. Users see it as a *handle*.
- A *line* is the stretches of tape that make up the conversation now, without its abandoned branches.
- The *state* is what the entries add up to, and a *journal* reads and writes one tape and caches its state.
- The *queue* is the messages that have not been evicted. The *window* is the turns of it that one prompt shows.
- The *running* turn is the last one, as long as it has no final answer. A *step* is a tool call with its results.
- The *head* of a prompt stands for the evicted messages: summaries, and quotes of *earlier* messages.
- A *note* is a user's sentence that should stay in view. Its *sequels* are later messages that might take it back.
- An *anchor* is the entry that a handoff or a reset writes. It begins a *phase*.
"""
