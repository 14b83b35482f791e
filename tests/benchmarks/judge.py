"""What is wrong with a prompt, or with a stored history. Messages are OpenAI-style dicts."""

from itertools import groupby

OVER_BUDGET = "over budget"
BAD_ROLES = "invalid roles"
BROKEN_PAIR = "broken tool pair"
NO_QUESTION = "question missing"
NO_RESULT = "newest result missing"


def faults(prompt, said, budget, count):
    """The faults of the prompt that was built after `said`. `count` gives a message's tokens."""
    roles = [message["role"] for message in prompt]
    turns = roles[1:] if roles[:1] == ["system"] else roles
    question = [message["content"] for message in said if message["role"] == "user"][-1]
    awaited = said[-1].get("tool_call_id")
    found = {
        OVER_BUDGET: sum(map(count, prompt)) > budget,
        BAD_ROLES: turns[:1] != ["user"] or "system" in turns or turns[-1] == "assistant",
        BROKEN_PAIR: not _paired(prompt),
        NO_QUESTION: not any(m["role"] == "user" and question in (m["content"] or "") for m in prompt),
        NO_RESULT: awaited and all(message.get("tool_call_id") != awaited for message in prompt),
    }
    return {fault for fault, present in found.items() if present}


def is_whole(history, said):
    """Whether every message came back, in order, with its text and calls."""
    return list(map(_substance, history)) == list(map(_substance, said))


def _substance(message):
    return message["role"], message["content"] or "", _call_ids(message), message.get("tool_call_id")


def _call_ids(message):
    return sorted(call["id"] for call in message.get("tool_calls") or ())


def _paired(prompt):
    """Whether each message's calls are answered once each, straight after it, and no other result is there."""
    expected = []
    for are_results, run in groupby(prompt, lambda message: message["role"] == "tool"):
        if are_results:
            if sorted(message["tool_call_id"] for message in run) != expected:
                return False
            expected = []
        else:
            *earlier, expected = map(_call_ids, run)
            if any(earlier):
                return False
    return not expected
