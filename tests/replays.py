"""Reads a conversation's records of what was sent."""

from unlost import TokenCounter
from unlost.inspection.listing import conversation
from unlost.inspection.past import PromptLog
from unlost.messages import Message


def replayed(memory, name):
    """The texts of each recorded request."""
    past = memory._services.database.read(lambda sql: PromptLog(sql, conversation(sql, name)))
    requests = (past.replay(prompt, TokenCounter()).messages for prompt in past.prompts)
    return [[Message.parse(message).text for message in request] for request in requests]
