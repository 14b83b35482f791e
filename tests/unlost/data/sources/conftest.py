import pytest

from tests.unlost.data.stock import stored, write
from unlost.storage.entries import from_stamp


@pytest.fixture
def imported(opened, tmp_path):
    """Import records, or a source, into a new memory. It gives each conversation's user, texts and times."""

    def run(source, **options):
        run.memory = memory = opened(tokenizer=len)
        path = write(tmp_path / "log.jsonl", source) if isinstance(source, list) else source
        run.report = memory.import_(path, **options)
        tapes = {name: tape for (_, name), tape in stored(memory).items()}
        run.times = {name: [from_stamp(entry.at).isoformat()[:-6] for entry in tape[1]] for name, tape in tapes.items()}
        run.users = {name: memory.conversation(name).user for name in tapes}
        return {name: [message["content"] for message in memory.conversation(name).history()] for name in tapes}

    return run
