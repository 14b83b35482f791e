from tests.unlost.consolidation.chats import fresh_process  # noqa: F401
