"""Finds the examples in a Markdown text, runs them, and compares what they print with the text.

- A `python` block runs, and may use `await`. After `<!-- not run: reason -->` it is only compiled.
- An `output` block holds what the block before it prints.
- An `sh` block runs only if an `output` block follows it. It then holds one `unlost` command.
- `<!-- stand-in: {"replies": [...], "summaries": [...]} -->` before a block says what the model answers in it.
"""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import re
import shlex
import textwrap
import types
from dataclasses import dataclass, field

from unlost.cli.main import main

FENCE = re.compile(r"^( *)(`{3,}) *(\w*).*\n((?:.*\n)*?) *\2 *$", re.MULTILINE)
NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*\Z")
STAND_IN = re.compile(r"<!-- stand-in: (.*?) -->", re.DOTALL)
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?")


@dataclass
class Block:
    runs: bool
    code: types.CodeType | None = None
    command: str | None = None
    stand_in: dict = field(default_factory=dict)
    output: str | None = None
    output_span: tuple[int, int] | None = None


def blocks_in(text, file_name):
    blocks = []
    previous_end = 0
    for fence in FENCE.finditer(text):
        language = fence[3]
        body = textwrap.dedent(fence[4])
        prose = text[previous_end : fence.start()]
        previous_end = fence.end()
        if language in ("python", "py"):
            # The padding makes a traceback show the page's own lines.
            padding = "\n" * text.count("\n", 0, fence.start(4))
            code = compile(padding + body, file_name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            scripted = STAND_IN.search(prose)
            stand_in = json.loads(scripted[1]) if scripted else {}
            blocks.append(Block(runs=not NOT_RUN.search(prose), code=code, stand_in=stand_in))
        elif language == "sh":
            blocks.append(Block(runs=False, command=body))
        elif language == "output":
            block = blocks[-1]
            block.output = body
            block.output_span = fence.span(4)
            block.runs = block.runs or block.command is not None
    return blocks


def run(block, namespace, script):
    """Runs a block, and returns what it printed."""
    script.replies = list(block.stand_in.get("replies", ()))
    script.summaries = list(block.stand_in.get("summaries", ()))
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        if block.command:
            program, *arguments = shlex.split(block.command)
            assert program == "unlost"
            assert not main(arguments)
        else:
            result = eval(block.code, namespace)
            if inspect.iscoroutine(result):
                asyncio.run(result)
    return printed.getvalue()


def comparable(output):
    """Prompts hold today's date, and editors drop the spaces at the end of a line."""
    lines = DATE.sub("DATE", output).strip().splitlines()
    return [line.rstrip() for line in lines]
