"""Every word that consolidation puts into a prompt, and the default strategy."""

import re
from typing import Literal, NamedTuple

from pydantic import model_validator

from unlost.support.settings import Settings

Strategy = Literal["auto", "recap", "snowball", "restart", "rewrite"]
Language = Literal["en", "zh"]

DEFAULT_STRATEGY: Strategy = "auto"


class Phrases(NamedTuple):
    """A complete wording. Wording describes each field."""

    recap: str
    restart: str
    rewrite: str
    item: str
    separator: str
    exchange: str
    pinned: str
    rewrite_prompt: str
    auto: str = "{earlier} {current}"  # No words, so it suits every language and gives no prompt an order.
    auto_prompt: str = (
        "Here is a conversation, with the user's earlier messages numbered.\n\n{messages}\n\n"
        # Small models copy any example of a reply, so none is given.
        "Which of the numbered messages belong to the same unfinished request as the last message? Leave out "
        "requests that were carried out or withdrawn, other subjects, and one-off edits such as a translation. "
        "Reply with their numbers only, separated by commas, or with 0 if there are none.\n\nNumbers:"
    )


SHIPPED: dict[Language, Phrases] = {
    "en": Phrases(
        # The rule stands in a heading: as a sentence of its own, small models copy it into their replies.
        recap="What I have said so far (later points override earlier ones):\n{earlier}\n\nNow: {current}",
        restart=(
            "My request (later points override earlier ones):\n{earlier}\n- {current}\n\n"
            "Give one answer that uses all of these points."
        ),
        rewrite="{earlier}\n\n{current}",
        item="- {text}",
        separator="\n",
        exchange="(You: {answer})",
        pinned="Remember: {constraints}",
        rewrite_prompt=(
            # Small models copy "Do not answer it" into the request, so the prompt only says what to do.
            "A user sent these messages one after another:\n\n{messages}\n\nWrite the one message that the user "
            "could have sent instead. Keep every detail; later ones override earlier ones.\n\nUser:"
        ),
    ),
    "zh": Phrases(
        recap="我之前说过（如有冲突，以后说的为准）：\n{earlier}\n\n现在：{current}",
        restart="我的要求（如有冲突，以后面的为准）：\n{earlier}\n- {current}\n\n请综合以上各点，给出一个完整的回答。",
        rewrite="{earlier}\n\n{current}",
        item="- {text}",
        separator="\n",
        exchange="你说：“{answer}”我回答：",
        pinned="请记住：{constraints}",
        rewrite_prompt=(
            "把同一位用户的以下消息合并成一条完整的请求，用用户的口吻，保留所有细节。"
            "如有冲突，以后面的为准。不要回答这个请求。\n\n{messages}\n\n合并后的请求："
        ),
    ),
}

GAP = "…"
"""The item that stands for the turns that the token cap left out."""

_SLOTS = {
    "auto": ["earlier", "current"],
    "auto_prompt": ["messages"],
    "recap": ["earlier", "current"],
    "restart": ["earlier", "current"],
    "rewrite": ["earlier", "current"],
    "item": ["text"],
    "exchange": ["answer"],
    "pinned": ["constraints"],
    "rewrite_prompt": ["messages"],
}
_SLOT = re.compile(r"\{(\w+)\}")
_HAN = re.compile("[\u3400-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3040-\u30ff\uac00-\ud7af]")
_OTHER_WORD = re.compile(r"[^\W\d_\u3400-\u9fff]+")


class Wording(Settings):
    """The words around restated turns. What is left out keeps the shipped wording.

    Args:
        language: "en" or "zh". By default, Chinese if the user writes mostly Chinese, else English.
        auto: the current turn under auto, with `{earlier}` and then `{current}`. The shipped one has no words.
        auto_prompt: what the rewriter is sent under auto, with `{messages}`. It must ask for their numbers, or 0.
        recap: a user turn under recap and snowball, with `{earlier}` and then `{current}`.
        restart: the one user turn under restart, with `{earlier}` and then `{current}`.
        rewrite: the one user turn under rewrite, with the merged request as `{earlier}` and then `{current}`.
        item: one earlier turn under any strategy but auto, with `{text}`.
        separator: what stands between two items.
        exchange: what stands before a reply to the assistant's `{answer}` under restart and rewrite.
        pinned: the last line, with `{constraints}`.
        rewrite_prompt: what the rewriter is sent, with `{messages}`.
    """

    language: Language | None = None
    auto: str | None = None
    auto_prompt: str | None = None
    recap: str | None = None
    restart: str | None = None
    rewrite: str | None = None
    item: str | None = None
    separator: str | None = None
    exchange: str | None = None
    pinned: str | None = None
    rewrite_prompt: str | None = None

    @model_validator(mode="after")
    def _has_its_slots(self) -> "Wording":
        for name, slots in _SLOTS.items():
            template = getattr(self, name)
            if template is not None and _SLOT.findall(template) != slots:
                wanted = " and then ".join(f"{{{slot}}}" for slot in slots)
                raise ValueError(f"{name} must hold {wanted}, once, and no other placeholder; it is {template!r:.80}")
        return self


def phrases_in(wording: Wording, language: Language) -> Phrases:
    replaced = {name: value for name in Phrases._fields if (value := getattr(wording, name)) is not None}
    return SHIPPED[language]._replace(**replaced)


def phrases_for(wording: Wording, sample: str) -> Phrases:
    """The wording for a user who wrote `sample`."""
    chinese = len(_HAN.findall(sample)) > len(_OTHER_WORD.findall(sample)) and not _KANA_OR_HANGUL.search(sample)
    return phrases_in(wording, wording.language or ("zh" if chinese else "en"))


def fill(template: str, **values: str) -> str:
    """Fill a template in one pass, so that braces in a value stay text."""
    return _SLOT.sub(lambda slot: values[slot[1]], template)


def around(template: str) -> list[str]:
    """The fixed text before, between and after a template's placeholders."""
    return _SLOT.split(template)[::2]
