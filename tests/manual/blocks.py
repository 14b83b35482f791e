"""Finds the Python blocks in a Markdown text, runs them, and compares what they print with the text.

A block may use `await`. A block after `<!-- not run: reason -->` is only compiled. If the next fence after a block is
marked `output`, it holds what that block prints.
"""

import ast
import asyncio
import contextlib
import inspect
import io
import re
import textwrap
import types
from dataclasses import dataclass

FENCE = re.compile(r"^( *)(`{3,}) *(\w*).*\n((?:.*\n)*?) *\2 *$", re.MULTILINE)
NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*\Z")
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?")


@dataclass
class Block:
    code: types.CodeType
    runs: bool
    output: str | None = None
    output_span: tuple[int, int] | None = None


def blocks_in(text, file_name):
    blocks = []
    for fence in FENCE.finditer(text):
        language = fence[3]
        body = textwrap.dedent(fence[4])
        if language in ("python", "py"):
            # The padding makes a traceback show the page's own lines.
            padding = "\n" * text.count("\n", 0, fence.start(4))
            code = compile(padding + body, file_name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            blocks.append(Block(code, runs=not NOT_RUN.search(text, 0, fence.start())))
        elif language == "output":
            blocks[-1].output = body
            blocks[-1].output_span = fence.span(4)
    return blocks


def run(block, namespace):
    """Runs a block, and returns what it printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        result = eval(block.code, namespace)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    return printed.getvalue()


def comparable(output):
    """Prompts hold today's date, and editors drop the spaces at the end of a line."""
    lines = DATE.sub("DATE", output).strip().splitlines()
    return [line.rstrip() for line in lines]
