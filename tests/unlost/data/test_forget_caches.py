"""Forgetting also empties what the process keeps to save work."""

import gc
from datetime import date, datetime

import pytest

from tests.unlost.data.stock import assistant, user

WAYS = {"message": {"message": 1}, "before": {"before": date(2021, 1, 1)}, "conversation": {}}


def secret(case):
    """Made anew for each use, so that the test itself holds no copy."""
    return "qz".join(["wub", case, "wub"])


def holders(case):
    """The kinds of object that refer to a text with the secret in it."""
    gc.collect()
    word, found = secret(case), []
    for holder in gc.get_objects():
        held = gc.get_referents(holder)
        held += [inner for one in held if type(one) is tuple for inner in one]  # Those of strings are not tracked.
        texts = (one.decode("latin-1") if type(one) is bytes else one for one in held if type(one) in (str, bytes))
        if any(word in text and text is not word for text in texts):
            found.append(type(holder).__name__)
    return found


@pytest.mark.parametrize("way", WAYS)
def test_a_running_turn_stops_recalling_what_another_conversation_forgot(opened, way):
    memory = opened(recall_scope="user")
    said, asking = (memory.conversation(name, user="ada") for name in ("said", "asking"))
    said.add(user("The gate opens to marzipan."), assistant("Noted."), at=datetime(2020, 1, 1))
    asking.add(user("What opens the gate?"))
    assert "marzipan" in repr(asking.context().messages)
    call = {"id": "c1", "type": "function", "function": {"name": "knock", "arguments": "{}"}}
    asking.add({"role": "assistant", "content": None, "tool_calls": [call]})
    asking.add({"role": "tool", "tool_call_id": "c1", "content": "Locked."})
    memory.forget(conversation="said", **WAYS[way])
    assert "marzipan" not in repr(asking.context().messages)


def test_no_word_of_it_stays_in_the_process(opened):
    memory = opened(recall_scope="user")
    said, asking = (memory.conversation(name, user="ada") for name in ("said", "asking"))
    said.add(user(f"Das Tor öffnet sich nur mit {secret('tor')}, und das ist nicht für die anderen."), assistant("Ja."))
    said.read(1)
    asking.add(user("Womit öffnet sich das Tor?"))
    assert secret("tor") in repr(asking.context().messages) and holders("tor")
    memory.forget(conversation="said", message=1)
    assert holders("tor") == []
