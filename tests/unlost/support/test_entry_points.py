import ast
import re
from pathlib import Path

import unlost


def test_no_string_in_the_core_is_the_name_of_an_adapters_module():
    """import-linter sees import statements, and not what is handed to importlib."""
    named = [
        (path.name, node.value)
        for path in Path(unlost.__file__).parent.rglob("*.py")
        if path.name != "snippets.py"  # The replay prints import lines for the user to copy, and runs none of them.
        if "_unlost" in (source := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and re.fullmatch(r"(langchain|llama_index)_unlost[\w.:]*", str(node.value))
    ]
    assert named == []
