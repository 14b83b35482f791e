"""Builds typed prompts, as memory would, and runs the last stage on dicts."""

from dataclasses import replace

from tests.sections import split
from unlost import TokenCounter
from unlost.messages import parse_all
from unlost.prompt.parts import Item, Recalled, Section
from unlost.prompt.prompt import Origin, Prompt
from unlost.prompt.transit import DICTS, hand_over
from unlost.prompt.turns import turns_of
from unlost.request import Request


def prepare(messages, policies=(), *, limit=None, **options):
    return Request(messages, DICTS, policies, **options).prepare(limit)


def from_memory(messages, *, spare=0, counter=None, turn=0, blocks="", summary="", recalled=()):
    """The messages as memory hands them out, with `spare` tokens of its budget unused, and their origin."""
    counter = counter or TokenCounter()
    items = [Item(seq, 0, one, counter.message(one)) for seq, one in enumerate(parse_all(messages), 1)]
    passages = [Recalled(0, "c", 0, 0, 0, "user", text) for text in recalled]

    def counted(section):
        return section.counted(counter.text, counter.prompt(()))

    prompt = Prompt(
        counter,
        head=(counted(Section("blocks", "working_context", "", blocks)),) if blocks else (),
        summary=counted(Section("summary", "earlier_summary", "", summary)) if summary else None,
        turns=turns_of([item for item in items if item.message.role != "system"], counter),
        recalled=counted(Section("recalled", "recalled_messages", "", "").listing(passages)) if recalled else None,
        outside={"framing": counter.prompt(())},
    )
    origin = Origin("c", None, None, prompt.tokens + spare, False, turn, "see {handle}")
    return hand_over(replace(prompt, limit=origin.limit, origin=origin), DICTS), origin


def sections(messages):
    return [section for message in parse_all(messages) for section in split(message.text)[0]]
