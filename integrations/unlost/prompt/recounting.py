"""Counts a prompt again, for a request whose budget has another tokenizer than memory has."""

from dataclasses import replace

from unlost.prompt.parts import CountedMessage, Section, Turn
from unlost.prompt.prompt import Prompt
from unlost.tokens import TokenCounter
from unlost.tokens.counter import cached_count


def recounted(prompt: Prompt, counter: TokenCounter) -> Prompt:
    """Returns the same prompt with every part counted by `counter`."""

    def message(item: CountedMessage) -> CountedMessage:
        if item.trim:
            item = item._replace(trim=item.trim._replace(whole=message(item.whole)))
        if not item.tokens:  # A message that takes no room, such as a result for the model's own code, stays free.
            return item
        return item._replace(tokens=cached_count(item.message, counter))

    def turn(old: Turn) -> Turn:
        user = message(old.user) if old.user else None
        return Turn(user, tuple(map(message, old.rest)), old.edits).with_edits(counter)

    def section(old: Section) -> Section:
        return old.counted(counter.text, counter.prompt(()))

    return replace(
        prompt,
        counter=counter,
        system=prompt.system and message(prompt.system),
        examples=tuple(map(turn, prompt.examples)),
        head=tuple(map(section, prompt.head)),
        summary=prompt.summary and section(prompt.summary),
        earlier=prompt.earlier and section(prompt.earlier),
        turns=tuple(map(turn, prompt.turns)),
        recalled=prompt.recalled and section(prompt.recalled),
        tail=tuple(map(section, prompt.tail)),
        passages=prompt.passages.recounted(counter),
        placed=tuple(placed._replace(item=message(placed.item)) for placed in prompt.placed),
    )
