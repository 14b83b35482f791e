"""Every word that consolidation puts into a prompt, and the default strategy."""

import re
from typing import Literal, NamedTuple

from pydantic import model_validator

from unlost.support.settings import Settings

Strategy = Literal["auto", "recap", "snowball", "restart", "rewrite"]
Language = Literal["en", "zh"]

DEFAULT_STRATEGY: Strategy = "auto"


class Phrases(NamedTuple):
    """A wording with every field filled in. The docstring of `Wording` describes the fields."""

    recap: str
    restart: str
    rewrite: str
    item: str
    separator: str
    exchange: str
    pinned: str
    rewrite_prompt: str
    # It adds no words, so it suits every language, and a query rewriter finds no instruction in it.
    auto: str = "{earlier} {current}"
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
    """The words that consolidation puts around restated turns. Pass one as `wording=`.

    A field that you leave out keeps the shipped wording. Each template must hold the placeholders that are named
    below, once each and in that order, and no others.

    Args:
        language: The language of the shipped wording, `"en"` or `"zh"`. By default it is Chinese if the user writes
            mostly in Chinese, and otherwise English.
        auto: The current turn under `"auto"`, with `{earlier}` and `{current}`. The shipped one adds no words.
        auto_prompt: The prompt for the rewriter under `"auto"`, with `{messages}`. It must ask for the numbers of the
            messages that belong to the task, or for 0 if none does.
        recap: A user turn under `"recap"` and `"snowball"`, with `{earlier}` and `{current}`.
        restart: The one user turn under `"restart"`, with `{earlier}` and `{current}`.
        rewrite: The one user turn under `"rewrite"`, with `{earlier}` for the merged request, and `{current}`.
        item: One earlier turn in the list that fills `{earlier}`, with `{text}`. `"auto"` makes no list.
        separator: The text between two items of that list.
        exchange: The quote of the assistant that stands before the user's reply to it, with `{answer}`. `"restart"`
            and `"rewrite"` use it.
        pinned: The last line of the current turn, with `{constraints}` for the pinned constraints.
        rewrite_prompt: The prompt for the rewriter under `"rewrite"`, with `{messages}`.

    Raises:
        ConfigurationError: A template lacks one of its placeholders, or has another.

    ```python
    import unlost

    messages = [
        {"role": "user", "content": "Plan a trip for me."},
        {"role": "assistant", "content": "Perhaps Spain."},
        {"role": "user", "content": "It must be in Norway."},
    ]
    wording = unlost.Wording(recap="So far: {earlier} Also: {current}", item="{text}", separator=" ")
    print(unlost.consolidate(messages, "recap", wording=wording)[-1]["content"])
    ```

    ```output
    So far: Plan a trip for me. Also: It must be in Norway.
    ```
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
    """Returns the shipped phrases of a language, with those that the user has given in their place."""
    given = {name: getattr(wording, name) for name in Phrases._fields}
    replaced = {name: value for name, value in given.items() if value is not None}
    return SHIPPED[language]._replace(**replaced)


def phrases_for(wording: Wording, sample: str) -> Phrases:
    """Returns the phrases for a user who wrote `sample`."""
    language = wording.language or _language_of(sample)
    return phrases_in(wording, language)


def fill(template: str, **values: str) -> str:
    """Fills a template in one pass, so that braces in a value stay text."""
    return _SLOT.sub(lambda slot: values[slot[1]], template)


def fixed_parts(template: str) -> list[str]:
    """Returns the fixed text before, between and after a template's placeholders."""
    return _SLOT.split(template)[::2]


def _language_of(sample: str) -> Language:
    is_mostly_han = len(_HAN.findall(sample)) > len(_OTHER_WORD.findall(sample))
    # Japanese and Korean use Han characters too.
    return "zh" if is_mostly_han and not _KANA_OR_HANGUL.search(sample) else "en"
