"""Finds memory's prompt in an agent's request, so that memory can fit the request as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import all_to_core, recurring_to_core, to_core
from llama_index_unlost.messages import MESSAGES
from llama_index_unlost.session import Lender
from unlost.prompt.roles import one_system
from unlost.prompt.transit import hand_over, last_reference
from unlost.prompt.turns import surrounded


def reassembled(given: Sequence[ChatMessage], schemas: Sequence[Mapping[str, Any]]) -> Sequence[ChatMessage]:
    """If a request is a system prompt, a prompt from memory and a scratchpad, memory's version of all three."""
    if (found := last_reference(given, MESSAGES)) is None:
        return given
    last, (was, rendered, position) = found
    lender, start = was.origin and was.origin.host, last - position
    # A caller that has stored more since it got the prompt is keeping the memory up to date itself.
    if not isinstance(lender, Lender) or lender.writes != lender.session.writes or start < 0:
        return given
    system, steps = all_to_core(given[:start]), list(map(recurring_to_core, given[last + 1 :]))
    # An agent that has a state writes it around the text of the last message.
    sent, handed = to_core(given[last]).text, rendered[-1].text
    before, _, after = sent.rpartition(handed) if handed else (sent, "", "")
    if (
        handed not in sent
        or position != len(rendered) - 1
        or any(message.role != "system" for message in system)
        or any(message.role not in ("assistant", "tool") for message in steps)
        or not MESSAGES.unchanged(given[start:last], rendered[:-1])
    ):
        return given
    reserve = sum(was.counter.text(text) + 1 for text in (before, after) if text)
    if (prompt := lender.session.step(one_system(system), steps, schemas, reserve)) is None:
        return given
    if reserve:
        prompt = prompt.with_current(surrounded(prompt.turns[-1], before, after, prompt.counter))
    return hand_over(replace(prompt, outside={**prompt.outside, "reserved": 0}), MESSAGES)
