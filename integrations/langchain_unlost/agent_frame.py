"""Works out what outer middleware has done to an agent's request. Importing this module needs langchain 1.x.

Memory builds the prompt from the stored history, not from the request's messages. So it has to be told what another
middleware has edited, removed and added. The core calls that a `Frame`.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import is_

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage, convert_to_messages

from langchain_unlost.agent_requests import system_messages
from langchain_unlost.convert import MESSAGES
from unlost.api.adapters import Frame, State, chats
from unlost.messages.message import Message


def frame_of(request: ModelRequest, state: State) -> Frame:
    """Compares the messages that the request would send with those in the agent's state, which are the stored ones."""
    stored: Sequence[BaseMessage] = request.state["messages"]
    system = [MESSAGES.to_core(message) for message in system_messages(request)]
    is_unchanged = len(stored) == len(request.messages) and all(map(is_, stored, request.messages))
    if is_unchanged and all(message.type != "system" for message in stored):
        return Frame.around_history(system)

    stored_by_id = {message.id: message for message in stored}
    sent = _with_question_id(convert_to_messages(request.messages), stored)
    # The state may still hold a system message that memory has erased.
    sent = [one for one in sent if stored_by_id.get(one.id) != one or chats.may_send(state, MESSAGES.to_core(one))]
    edits = _edits(stored, sent)

    # The history runs from the first stored message to the last. The body is the history and all that follows it.
    history_indexes = [index for index, one in enumerate(sent) if one.id in stored_by_id and one.type != "system"]
    start = history_indexes[0] if history_indexes else len(sent)
    history_length = history_indexes[-1] - start + 1 if history_indexes else 0
    body = sent[start:]
    converted = [MESSAGES.to_core(message) for message in body]

    inserted: list[int] = []
    for index, message in enumerate(body):
        if message.id in stored_by_id:
            continue
        is_inside_history = index < history_length
        call_id = converted[index].call_id
        if is_inside_history and call_id and call_id in _call_ids(stored):
            edits[chats.stand_in_key(call_id)] = converted[index]  # The agent's own result for an invalid call.
        elif is_inside_history or _are_all_from_user(body[history_length - 1 : index + 1]):
            inserted.append(index)

    opening = [*system, *map(MESSAGES.to_core, sent[:start])]
    frame = Frame.of(opening, converted, stored=history_length, placed=inserted)
    return replace(frame, edits=edits)


def _with_question_id(sent: list[BaseMessage], stored: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A new message that has replaced the question is given the question's id, so that it counts as an edit."""
    question, replacement = _last_from_user(stored), _last_from_user(sent)
    if question is None or replacement is None:
        return sent
    is_stored = any(message.id == replacement.id for message in stored)
    is_question_sent = any(message.id == question.id for message in sent)
    if is_stored or is_question_sent:
        return sent
    edited = replacement.model_copy(update={"id": question.id})
    return [edited if message is replacement else message for message in sent]


def _edits(stored: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> dict[str, Message | None]:
    """Maps the key of each changed message to what is sent in its place, or to None if it was removed."""
    sent_by_id = {message.id: message for message in sent}
    edits: dict[str, Message | None] = {}
    for message in stored:
        replacement = sent_by_id.get(message.id)
        if message.id and message.type != "system" and replacement != message:
            edits[chats.stored_key(message.id)] = None if replacement is None else MESSAGES.to_core(replacement)
    return edits


def _last_from_user(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    return next((message for message in reversed(messages) if message.type == "human"), None)


def _are_all_from_user(messages: Sequence[BaseMessage]) -> bool:
    return all(message.type == "human" for message in messages)


def _call_ids(messages: Sequence[BaseMessage]) -> set[str]:
    return {call.id for message in messages for call in MESSAGES.to_core(message).calls if call.id}
