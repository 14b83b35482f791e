"""The context map as one HTML file. Each message and each other text is in it once, and prompts refer to them."""

from typing import Any

from unlost.memory.window.context import Context, prompt_of, sources_of
from unlost.memory.window.context_parts import shown_text
from unlost.memory.window.display import COLOURS
from unlost.memory.window.recording import Record
from unlost.messages.message import Message
from unlost.prompt.parts import Section
from unlost.prompt.quotes import Quote
from unlost.reports.context_map.dry_run import DryRun, options_for
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.reports.web import Table, Transcripts, as_script, frame
from unlost.storage import entries

_SCRIPTS = ["reports/common.js", *(f"reports/context_map/{name}.js" for name in ("search", "fates", "chart", "page"))]


def page(past: PromptLog, run: DryRun | None) -> str:
    before, after = frame(
        "reports/context_map/page.html", "context map", past.tape.name, ["reports/page.css"], _SCRIPTS
    )
    return f'{before}<script id="data" type="application/json">{as_script(page_data(past, run))}</script>\n{after}'


def page_data(past: PromptLog, run: DryRun | None) -> dict[str, Any]:
    builder, counter = _Builder(past), options_for(past)[0].counter
    prompts = [
        builder.prompt(prompt.record, past.rebuild(prompt, counter), prompt.seq)
        | {"at": past.answered_at(prompt) // 1_000_000}
        for prompt in past.prompts
    ]
    if run:
        last = builder.prompt(run.record, run.context, past.tape.head + 1)
        prompts.append(last | {"assumes": run.assumptions})
    messages = [
        [e.seq, e.kind, e.at // 1_000_000, e.tokens, builder.transcripts.texts(shown_text(_message(past, e)))]
        for e in past.of_kind(*entries.MESSAGES)
    ]
    return {
        "conversation": past.tape.name,
        "user": past.tape.owner,
        "head": past.tape.head,
        "colours": COLOURS,
        "jumps": list(past.jumps.items()),
        "marks": [_mark(entry) for entry in past.of_kind("eviction", "anchor")],
        "messages": messages,
        "passages": [builder.passage(found) for found in builder.passages.numbers],
        "earlier": list(builder.earlier.numbers),
        "prompts": prompts,
        **builder.transcripts.data(),
    }


class _Builder:
    def __init__(self, past: PromptLog) -> None:
        self._past = past
        self.transcripts = Transcripts()
        self.passages = Table[Quote]()
        self.earlier = Table[tuple[int, ...]]()
        """The lists of earlier words, each of which stands in many prompts. The first is empty."""
        self.earlier(())

    def prompt(self, record: Record, context: Context, seq: int) -> dict[str, Any]:
        prompt, anchor = prompt_of(context), sources_of(context).anchor
        data = {
            "seq": seq,
            "head": record.head,
            "start": record.start,
            "limit": record.max_tokens,
            "tokens": [record.tokens.get(region, 0) for region in COLOURS],
            "parts": self.transcripts.add(prompt),
            "leftOut": record.left_out,
            "recalled": self._passages_of(prompt.recalled),
            "earlier": self.earlier(tuple(self._passages_of(prompt.earlier))),
            "unrecalled": record.unrecalled,
            "noRoom": record.no_room,
            "recallOff": record.settings.get("recall") == 0,
            "anchor": anchor and [anchor.after, anchor.reset, anchor.name],
            "question": None if record.query is None else self._question(record, prompt.turns[-1].words, seq),
            "evicts": record.evicted,
        }
        return {key: value for key, value in data.items() if value}

    def _passages_of(self, section: Section | None) -> list[int]:
        """One passage for each span of each quote."""
        quotes = sorted(section.passages) if section else []
        return [self.passages(quote._replace(spans=(span,))) for quote in quotes for span in quote.spans or [(0, 0)]]

    def passage(self, found: Quote) -> list[Any]:
        """[seq, start, stop] in one of the page's messages, or else with its text and where that is from."""
        item, (start, stop) = self._past.items.get(found.seq), found.spans[0]
        if item and (not found.conversation or found.conversation in self._past.names(found.seq)):
            if found.through:
                return [found.seq, 0, len(shown_text(item.message))]
            if found.role == item.message.role:
                return [found.seq, start, stop]
        conversation = found.conversation or self._past.tape.name
        return [found.seq, start, stop, conversation, found.role, found.at // 1_000_000, found.text]

    def _question(self, record: Record, words: str, seq: int) -> int | None:
        """The message that the question was stored as. One that was cut has the same ends."""
        if isinstance(record.query, int):
            return record.query
        ends = len(words) // 8
        for later in range(seq - 1, record.head, -1):
            if (item := self._past.items.get(later)) and item.message.role == "user":
                text = item.message.text
                if text == words or (ends and len(text) > len(words) and text.endswith(words[-ends:])):
                    return later
        return None


def _message(past: PromptLog, entry: entries.Entry) -> Message:
    return item.message if (item := past.items.get(entry.seq)) else Message.parse(entry.value)


def _mark(entry: entries.Entry) -> list[Any]:
    value = entry.value
    if entry.kind == "eviction":
        return [entry.seq, "eviction", value["through"]]
    return [entry.seq, "reset" if value["reset"] else "handoff", value["name"]]
