"""Finds memory's prompt in an agent's request, so that memory can fit the request as a whole."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.session import handouts
from unlost.budget.handover import find_note, leave_note
from unlost.budget.layout import Turn
from unlost.memory import hosting
from unlost.messages import Message


def reassembled(
    originals: Sequence[ChatMessage], given: Sequence[Message], schemas: Sequence[Mapping[str, Any]]
) -> Sequence[Message]:
    """If a request is a system prompt, a prompt from memory and a scratchpad, memory's version of all three."""
    found = ((index + 1, handouts.get(id(message))) for index, message in enumerate(originals))
    end, handout = next((pair for pair in found if pair[1]), (0, None))
    # A caller that has stored more since it got the prompt is keeping the memory up to date itself.
    if handout is None or handout.writes != handout.session.writes or (start := end - len(handout.prompt)) < 0:
        return given
    system, steps = given[:start], given[end:]
    # An agent that has a state writes it around the text of the last message.
    sent, handed = given[end - 1].text, handout.prompt[-1].text
    before, _, after = sent.rpartition(handed) if handed else (sent, "", "")
    if (
        handed not in sent
        or any(message.role != "system" for message in system)
        or any(message.role not in ("assistant", "tool") for message in steps)
        or [message.text for message in given[start : end - 1]] != [message.text for message in handout.prompt[:-1]]
    ):
        return given
    session = handout.session
    reserve = sum(hosting.options_of(session.chat).counter.text(text) + 1 for text in (before, after) if text)
    prompt = session.step(reduce(Message.merged, system) if system else None, steps, schemas, reserve)
    if prompt is None:
        return given
    return _with_state(prompt, before, after) if before or after else prompt


def _with_state(prompt: Sequence[Message], before: str, after: str) -> list[Message]:
    place = max(index for index, message in enumerate(prompt) if message.role == "user")
    turn = Turn(prompt[place])
    turn = turn.spliced(turn.start, len(turn.user.text), f"{before}{turn.words}{after}")
    changed = [*prompt[:place], turn.user, *prompt[place + 1 :]]
    if note := find_note(prompt):
        leave_note(changed, note)
    return changed
