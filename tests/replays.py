"""Reads a conversation's records of what was sent."""

from unlost import TokenCounter
from unlost.messages.message import Message
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog


def replayed(memory, name):
    """The texts of each recorded request."""
    past = memory._services.database.read(lambda sql: PromptLog(sql, find_conversation(sql, name)))
    requests = (past.rebuild(prompt, TokenCounter()).messages for prompt in past.prompts)
    return [[Message.parse(message).text for message in request] for request in requests]
