from xml.etree import ElementTree

from tests.unlost.reports.context_map.chats import assistant, user


def test_a_context_prints_as_a_table(opened):
    chat = opened(max_tokens=500, tokenizer=len, system="Be brief.").conversation("c")
    chat.blocks["名前"] = "Ada"
    chat.add(user("One\ntwo\x1b[0m"), assistant("word " * 20))
    assert str(chat.context("Three?")).splitlines() == [
        "3 messages, 241 of 500 tokens: system 16, blocks 80, queue 125, question 13, framing 7",
        "#  region    tokens  fate  origin               text (reason)",
        "0  system        16  kept  instructions         Be brief.",
        "1  blocks        80  kept  名前                 [名前] Ada",
        r"1  queue         18  kept  user message 2       One two\x1b[0m",
        "2  queue        107  kept  assistant message 3  word word word word word word word word wor…",
        "-  question      13  kept  query                Three? (sent by the caller)",
        "-  framing        7  kept  the chat template    (opens the reply)",
    ]


def test_a_notebook_shows_markup_as_text(opened):
    chat = opened().conversation("c")
    chat.blocks["<i>"] = "a & b"
    chat.add(user('<script>alert("x")</script>'))
    shown = ElementTree.fromstring(chat.context()._repr_html_())
    cells = [cell.text for cell in shown.iter("td")]
    assert {"<i>", "[<i>] a & b", '<script>alert("x")</script>'} <= set(cells)
