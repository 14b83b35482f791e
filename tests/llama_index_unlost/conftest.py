import pytest

import unlost


@pytest.fixture
def open_chat():
    """Opens a conversation of a new Memory with the given settings."""
    memories = []

    def open_chat(*args, **settings):
        memories.append(unlost.Memory(*args, **settings))
        return memories[-1].conversation("c", user="ada")

    yield open_chat
    for memory in memories:
        memory.close()
