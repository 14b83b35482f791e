"""What `nox -s lowest` checks on the lowest versions that pyproject.toml allows, beside the README's snippets."""

import importlib
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "integrations"
OPTIONAL = {"filelock", "langchain", "langchain_core", "langgraph", "llama_index", "qdrant_client", "qdrant_edge"}
# The source imports these only when it needs them.
LATE = ["huggingface_hub", "matplotlib.figure", "onnx", "onnxruntime", "psycopg", "safetensors.numpy", "tokenizers"]


def test_every_module_imports_unless_its_extra_is_missing():
    for path in sorted(SOURCE.rglob("*.py")):
        name = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        try:
            importlib.import_module(name.removesuffix(".__init__"))
        except ImportError as error:
            cause = error.__cause__ or error
            if not (isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL):
                raise


def test_the_core_remembers_and_stems(opened):
    chat = opened().conversation("c")
    chat.add({"role": "user", "content": "Die Kinder spielen in den alten Häusern."})
    assert chat.search("Wo ist das Haus?")


def test_the_packages_of_the_extras_import():
    for name in ["pypdf", *LATE]:
        importlib.import_module(name)


def test_langgraphs_checkpoints_are_imported(opened, tmp_path):
    from langchain_core.messages import HumanMessage
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.checkpoint.sqlite import SqliteSaver

    checkpoint = {**empty_checkpoint(), "channel_values": {"messages": [HumanMessage("I am Ada.")]}}
    with SqliteSaver.from_conn_string(str(tmp_path / "app.db")) as saver:
        saver.put({"configurable": {"thread_id": "c", "checkpoint_ns": ""}}, checkpoint, {"step": 0}, {})
    memory = opened()
    memory.import_(tmp_path / "app.db")
    assert [message["content"] for message in memory.conversation("c").history()] == ["I am Ada."]
