"""Runs the manual's Python blocks, checks the output that it shows, and follows its relative links.

A page's blocks run in order in one namespace. With UNLOST_WRITE_DOCS=1, the output is written into the page.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.manual.blocks import FENCE, blocks_in, comparable, run
from tests.manual.versions import is_newest, skipping_what_is_not_installed

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "examples").glob("*.md"))]
# The reference's examples stand alone, and test_reference.py runs each in a namespace of its own.
WRITTEN_PAGES = [page for page in PAGES if page.parent.name != "reference"]
LINK = re.compile(r"""\]\(<?([^)\s>]+)|\b(?:href|src)="([^"]+)"|^\[[^\]^]+\]: +(\S+)""", re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@each([page for page in WRITTEN_PAGES if "```py" in page.read_text(encoding="utf-8")])
def test_python_blocks_run(page, namespace, script):
    text = page.read_text(encoding="utf-8")
    blocks = blocks_in(text, str(page))
    python_blocks = [block for block in blocks if block.code]
    assert len(python_blocks) == text.count("```py"), "a block is not closed, or not on its own"
    with skipping_what_is_not_installed(namespace):
        results = [(block, run(block, namespace, script)) for block in blocks if block.runs]
    if not is_newest():
        return  # Older frameworks word their own prompts differently, and without them token counts are estimates.
    for block, printed in reversed(results):
        if block.output is None or comparable(printed) == comparable(block.output):
            continue
        assert os.environ.get("UNLOST_WRITE_DOCS"), f"The page shows:\n{block.output}\nThe block prints:\n{printed}"
        start, end = block.output_span
        text = text[:start] + printed.strip("\n") + "\n" + text[end:]
        page.write_text(text, encoding="utf-8")


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives the page's headings."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.+?) *$", prose_of(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        anchors.add(next(name for n in range(100) if (name := f"{slug}-{n}" if n else slug) not in anchors))
    return anchors


def broken_links(page):
    broken = []
    for groups in LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if not re.match(r"[a-z]+:", link := "".join(groups)):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
                broken.append(link)
    return broken


@each(PAGES)
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_checks_see_what_is_wrong(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `cap`, again\n[a](#the-cap-again) [b](#none) [c](gone.md) [d](page.md) `[e](code)` [f](mailto:x)\n\n"
        "<!-- not run: slow -->\n```python\n1\n```\n\n- A list:\n\n  ```python\n  1 / 0\n  ```\n"
    )
    assert broken_links(page) == ["#none", "gone.md"]
    skipped, failing = blocks_in(page.read_text(), str(page))
    assert not skipped.runs and failing.runs
    with pytest.raises(ZeroDivisionError) as caught:
        eval(failing.code)
    assert caught.traceback[-1].lineno + 1 == 12


def test_the_readmes_prompts_are_excerpts_of_a_real_one():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    page = (ROOT / "docs" / "how-a-prompt-is-built.md").read_text(encoding="utf-8")
    [real_prompt] = [block.output for block in blocks_in(page, "page") if block.command]
    excerpts = "\n".join(fence[4] for fence in FENCE.finditer(readme) if fence[3] == "text")
    pieces = [piece.strip() for piece in re.split(r"…|\n|user:|assistant:", excerpts) if piece.strip()]
    assert pieces
    assert [piece for piece in pieces if piece not in real_prompt] == []
