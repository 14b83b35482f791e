"""Writes the context map as one HTML file. `prompts.js` describes the data that the page is given.

Whether a prompt held a message is worked out here from the prompt's record, which names messages by their seqs. The
page never has to look for a message's text in a prompt to tell.
"""

from typing import Any, NamedTuple

from unlost.memory.window.context import Context, prompt_of, sources_of
from unlost.memory.window.context_parts import shown_text
from unlost.memory.window.display import COLOURS
from unlost.memory.window.recording import Record
from unlost.messages.message import Message
from unlost.prompt.parts import Section
from unlost.prompt.prompt import Prompt
from unlost.prompt.quotes import Quote
from unlost.reports.context_map.dry_run import DryRun, counter_for
from unlost.reports.context_map.prompt_log import PromptLog, RecordedPrompt
from unlost.reports.web import Table, Transcripts, as_script, frame
from unlost.search.text_index import spoken
from unlost.storage import entries
from unlost.storage.entries import Entry
from unlost.tokens import TokenCounter

_BODY = "reports/context_map/page.html"
_STYLES = ["reports/page.css"]
_SCRIPTS = [
    "reports/common.js",
    "reports/context_map/prompts.js",
    "reports/context_map/fates.js",
    "reports/context_map/search.js",
    "reports/context_map/chart.js",
    "reports/context_map/page.js",
]
_STAMPS_PER_SECOND = 1_000_000


class _Outsider(NamedTuple):
    """Something that a prompt quotes and that is none of this conversation's messages.

    It is a message of another conversation, a note as the app corrected it, or the state of a handoff.
    """

    conversation: str
    seq: int
    role: str
    at: int


def render_page(log: PromptLog, run: DryRun | None) -> str:
    """Returns the page with every recorded prompt, and then the current one if there is a dry run of it."""
    before, after = frame(_BODY, "context map", log.tape.name, _STYLES, _SCRIPTS)
    data = as_script(_PageData(log).build(run))
    return f'{before}<script id="data" type="application/json">{data}</script>\n{after}'


class _PageData:
    """Builds the page's data. What stands in many prompts is held once, and the prompts refer to it by number."""

    def __init__(self, log: PromptLog) -> None:
        self._log = log
        self._transcripts = Transcripts()
        self._quotes = Table[Quote]()
        self._quote_lists = Table[tuple[int, ...]]()
        self._outsiders = Table[_Outsider]()

    def build(self, run: DryRun | None) -> dict[str, Any]:
        log = self._log
        counter, _ = counter_for(log)
        prompts = [self._recorded_prompt(prompt, counter) for prompt in log.prompts]
        if run:
            current = self._prompt(run.record, run.context)
            prompts.append({**current, "seq": log.tape.head + 1, "assumptions": run.assumptions})

        # Each of these steps numbers more values for those after it, so their order matters.
        messages = [self._message(entry) for entry in log.of_kind(*entries.MESSAGES)]
        quotes = [self._quote(quote) for quote in self._quotes.numbers]
        outsiders = [outsider._asdict() for outsider in self._outsiders.numbers]
        return {
            "user": log.tape.owner,
            "totals": log.totals.in_words(),
            "replacedMessages": len(messages) - log.totals.messages,
            "head": log.tape.head,
            "colours": COLOURS,
            "jumps": list(log.jumps.items()),
            "marks": [_mark(entry) for entry in log.of_kind("eviction", "anchor")],
            "messages": messages,
            "outsiders": outsiders,
            "quotes": quotes,
            "quoteLists": list(self._quote_lists.numbers),
            "prompts": prompts,
            **self._transcripts.data(),
        }

    def _message(self, entry: Entry) -> list[Any]:
        item = self._log.items.get(entry.seq)
        message = item.message if item else Message.parse(entry.value)
        text = self._transcripts.texts(shown_text(message))
        return [entry.seq, entry.kind, entry.at // _STAMPS_PER_SECOND, entry.tokens, text]

    def _recorded_prompt(self, recorded: RecordedPrompt, counter: TokenCounter) -> dict[str, Any]:
        context = self._log.rebuild(recorded, counter)
        data = self._prompt(recorded.record, context)
        data["seq"] = recorded.seq
        data["at"] = self._log.answered_at(recorded) // _STAMPS_PER_SECOND
        question = self._log.question_of(recorded)
        if question:
            data["question"] = question
            stored_words = self._log.items[question].message.text.strip()
            if prompt_of(context).turns[-1].words.strip() != stored_words:
                data["questionDiffers"] = True
        return data

    def _prompt(self, record: Record, context: Context) -> dict[str, Any]:
        prompt = prompt_of(context)
        anchor = sources_of(context).anchor
        quoting = [section for section in prompt.sections if section.passages and section.region != "summary"]
        data = {
            "head": record.head,
            "start": record.start,
            "limit": record.max_tokens,
            "tokens": [record.tokens.get(region, 0) for region in COLOURS],
            "parts": self._transcripts.add(prompt),
            "leftOut": record.left_out,
            "quoted": {section.region: self._quote_list(section) for section in quoting},
            "summarized": _summarized_ranges(prompt, record),
            "unrecalled": record.unrecalled,
            "noRoom": record.no_room,
            "recallOff": record.settings.get("recall") == 0,
            "anchor": {"after": anchor.after, "name": anchor.name} if anchor else None,
            "evicts": record.evicted,
        }
        return {key: value for key, value in data.items() if value}

    def _quote_list(self, section: Section) -> int:
        return self._quote_lists(tuple(self._quotes(quote) for quote in sorted(section.passages)))

    def _quote(self, quote: Quote) -> dict[str, Any]:
        """Says which messages a quote is of, and what it shows of them."""
        log = self._log
        data: dict[str, Any] = {"text": self._transcripts.texts(quote.text)}
        entry = log.entries.get(quote.seq) if log.is_own_entry(quote.conversation, quote.seq) else None

        if entry and entry.seq in log.items and quote.through:
            steps = [log.items[seq] for seq in range(quote.seq + 1, quote.through + 1) if seq in log.items]
            results = [item.seq for item in steps if item.message.role == "tool"]
            return {**data, "seqs": [quote.seq, *results], "extent": "step"}
        if entry and entry.kind == quote.role:
            is_whole = _shows_all_of(quote, log.items[quote.seq].message)
            return {**data, "seqs": [quote.seq], "extent": "all" if is_whole else "part"}

        role = quote.role
        if entry and entry.kind == "correction":
            role = "corrected note"
            corrected_seq, _, _ = str(entry.key).partition(":")
            data["corrects"] = int(corrected_seq)
        conversation = quote.conversation or log.tape.name
        data["outsider"] = self._outsiders(_Outsider(conversation, quote.seq, role, quote.at // _STAMPS_PER_SECOND))
        return data


def _shows_all_of(quote: Quote, message: Message) -> bool:
    """Whether nothing but spaces lies outside the spans that a quote shows."""
    text = spoken(message)
    position = 0
    for start, stop in quote.spans:
        if text[position:start].strip():
            return False
        position = stop
    return not text[position:].strip()


def _summarized_ranges(prompt: Prompt, record: Record) -> list[tuple[int, int]]:
    """Returns (after, through) for each summary in the prompt. It stands for the seqs with after < seq <= through."""
    if prompt.summary is None:
        return []
    if not record.layout:  # In formats 1 and 2, one summary stood for all that had left the queue.
        return [(0, record.start)]
    # A summary's quote holds the start of its range in `at`, so that summaries sort by their place.
    return [(quote.at, quote.through) for quote in prompt.summary.passages]


def _mark(entry: Entry) -> dict[str, Any]:
    if entry.kind == "eviction":
        return {"seq": entry.seq, "kind": "eviction", "through": entry.value["through"]}
    return {"seq": entry.seq, "kind": "reset" if entry.value["reset"] else "handoff", "name": entry.value["name"]}
