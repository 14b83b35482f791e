import pytest

import unlost
from tests.unlost.data import stock


@pytest.fixture(scope="session")
def backup(tmp_path_factory):
    """An export of `stock.fill`. Tests do not change it."""
    path = tmp_path_factory.mktemp("backup") / "backup.jsonl"
    with unlost.Memory(max_tokens=400) as memory:
        stock.fill(memory).export(path)
    return path


@pytest.fixture
def filled(database, opened, backup):
    memory = opened(database, max_tokens=400)
    memory.import_(backup)
    return memory
