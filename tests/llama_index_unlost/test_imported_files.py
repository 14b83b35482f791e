"""An import cannot make the app send one of its own files to a model."""

import json

import pytest
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

from llama_index_unlost import TieredMemory
from unlost.cli.main import main

READ = {"block_type": "text", "text": "Read it."}


def hidden_in_layout(path):
    layout = [{"kind": "image", "mark": None, "fields": {"block_type": "image", "path": str(path)}}]
    return {"role": "user", "content": "Read it.", "_native": {"llama_index": {"layout": layout}}}


def with_part(part):
    return {"role": "user", "content": [{"type": "text", "text": "Read it."}, part]}


DUMPS = {
    "path": lambda path: {"role": "user", "blocks": [READ, {"block_type": "image", "path": str(path)}]},
    "url": lambda path: {"role": "user", "blocks": [READ, {"block_type": "image", "url": path.as_uri()}]},
    "legacy": lambda path: {
        "role": "user",
        "blocks": [READ],
        "additional_kwargs": {"images": [{"image_path": str(path)}]},
    },
    "layout": hidden_in_layout,
    "part": lambda path: with_part({"type": "image_url", "image_url": {"url": str(path)}}),
    "bare part": lambda path: with_part({"type": "file", "file": str(path)}),
}


@pytest.fixture
def private(tmp_path):
    path = tmp_path / "private.png"
    path.write_bytes(b"not for the model")
    return path


def handed_out(chat):
    memory = TieredMemory(chat)
    return str([vars(message) for message in [*memory.get(input="Hi"), *memory.get_all()]])


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
def test_a_local_file_is_stored_and_not_sent(opened, tmp_path, private, dump):
    (tmp_path / "c.jsonl").write_text(json.dumps(dump(private)))
    memory = opened()
    (note,) = memory.import_(tmp_path / "c.jsonl").notes
    chat = memory.conversation("c")
    assert "private.png" not in handed_out(chat) + str(chat.context().messages) and "Read it." in handed_out(chat)
    assert "private.png" in str(chat.history()) and "local_files=True" in note
    assert memory.import_(tmp_path / "c.jsonl").skipped == 1


def test_an_export_sends_its_files_only_if_it_is_trusted(opened, tmp_path, private):
    first, wary = opened(), opened()
    blocks = [TextBlock(text="Read it."), ImageBlock(path=private), ImageBlock(url="https://example.com/cat.png")]
    TieredMemory(first.conversation("c")).put(ChatMessage(blocks=blocks))
    first.export(tmp_path / "first.jsonl")
    for _ in range(2):
        wary.import_(tmp_path / "first.jsonl")
    assert wary.conversation("c").history() == first.conversation("c").history()
    assert "private.png" not in handed_out(wary.conversation("c")) and "cat.png" in handed_out(wary.conversation("c"))

    wary.export(tmp_path / "second.jsonl")
    assert main(["import", str(tmp_path / "m.db"), str(tmp_path / "second.jsonl"), "--local-files"]) == 0
    assert TieredMemory(opened(tmp_path / "m.db").conversation("c")).get_all()[0].blocks == blocks
