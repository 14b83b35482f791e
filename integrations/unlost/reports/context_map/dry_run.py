"""The prompt that a conversation would get now. The real assembly makes it, on a copy that is held in memory."""

from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from unlost.api.memory import DEFAULT_MAX_TOKENS
from unlost.memory import wording
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tool_specs import NAMES
from unlost.memory.window.assembly import assemble
from unlost.memory.window.context import Context, prompt_of, sources_of
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.recording import USUAL_SETTINGS, Record, describe
from unlost.messages.message import Message
from unlost.prompt.fitting import FitOptions, fit
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.storage import entries, passages, tapes
from unlost.storage.database import Database, Sql, marks
from unlost.storage.entries import Span
from unlost.storage.migrations import open_database
from unlost.storage.tapes import Tape
from unlost.tokens import TokenCounter, vocabulary
from unlost.tokens.sources import DEFAULT_ENCODING, estimate

_STORED = "stored"
_COPIED = tuple(kind for kind in entries.KINDS if kind != "prompt")
_SAMPLE = 200
_SMALLEST = 50  # A Memory's least budget. One prompt may ask for less.


class DryRun(NamedTuple):
    context: Context
    record: Record
    assumptions: list[str]


class _Options(Options):
    @cached_property
    def counted_by(self) -> str:
        return _STORED  # The copy labels the app's counts so, which makes assembly trust them.


def options_for(past: PromptLog, max_tokens: int | None = None) -> tuple[Options, str]:
    """The settings of the last recorded prompt, with no model, and a sentence on how tokens are counted."""
    last = past.prompts[-1].record if past.prompts else Record(DEFAULT_MAX_TOKENS, {})
    settings = {**USUAL_SETTINGS, "max_tokens": last.max_tokens, **last.settings}
    if max_tokens:
        settings["max_tokens"] = max(max_tokens, _SMALLEST)
    counter, counting = _counter(past)
    unused = dict.fromkeys(("summarizer", "embedder", "system", "timeout"))
    return _Options(**settings, **unused, counter=counter, background=False), counting


def dry_run(database: Database, past: PromptLog, max_tokens: int | None) -> DryRun:
    options, counting = options_for(past, max_tokens)
    last = past.prompts[-1].record if past.prompts else Record(DEFAULT_MAX_TOKENS, {})
    system, guided = _app_system(past, options.counter)
    tools, reserved = last.tokens.get("tools", 0), last.tokens.get("reserved", 0)
    # The schemas are not recorded. One bare name has their effect on assembly, and the reserve makes up their size.
    stand_in = [{"name": min(NAMES)}] * guided
    reserve = tools + reserved - (options.counter.prompt([], stand_in) - options.framing)
    limit = max_tokens or (last.settings.get("max_tokens", last.max_tokens) if last.sent else last.max_tokens)
    inputs = Inputs(
        options.counter, limit, system=system, tools=stand_in, reserve=reserve, inline_system=last.inline_system
    )
    with closing(open_database(None)) as scratch:
        for tape in database.read(partial(_needed, past, options)):
            _copy(database, scratch, tape, _counted_by(past))
        services = Services(scratch, options)
        journal = services.journal("conversation", past.tape.name)
        seen = journal.read()
        assembled = assemble(services, journal, seen, inputs, {})
    prompt, _ = fit(assembled.prompt, FitOptions(options.result_limit))
    sources = assembled.sources._replace(evicted=assembled.state.start != seen.start)
    prompt = replace(prompt, outside={**prompt.outside, "tools": tools, "reserved": reserved})
    source = "as given" if max_tokens else "that of the last recorded prompt" if past.prompts else "the default"
    assumptions = [
        f"The budget is {limit} tokens, {source}.",
        "Settings, system text and the size of tools are those of the last recorded prompt."
        if past.prompts
        else "No prompt is recorded, so the settings are the defaults, with no tools and no system text from the app.",
        counting,
        "No new question has come. Recall answers the last stored one, by words alone.",
        "No room is held for passages or a recap.",
    ]
    if sources.evicted:
        assumptions.append("This prompt needs an eviction. It has no new summary, as no summarizer was called.")
    return DryRun(Context(prompt, sources), describe(seen, prompt, sources, options), assumptions)


def _counted_by(past: PromptLog) -> str | None:
    return past.entries[next(reversed(past.items))].counted_by if past.items else None


def _counter(past: PromptLog) -> tuple[TokenCounter, str]:
    """The app's counter if its vocabulary is on disk. Nothing is downloaded."""
    name, *prices = (_counted_by(past) or "").rsplit("/", 4)
    if prices and vocabulary.on_disk(name):
        framing, scale, image, file = prices
        known = TokenCounter(name, margin=float(scale) - 1, image_tokens=int(image), file_tokens=int(file.split()[0]))
        if known.prompt([]) == int(framing):
            return known, f"Tokens are counted with {name}, as in the app."
    near = TokenCounter(None if vocabulary.on_disk(DEFAULT_ENCODING) else estimate)
    sample = [item for item in list(past.items.values())[-_SAMPLE:] if not item.message.attachments]
    framing_too = near.prompt([]) * len(sample)
    ours = sum(near.message(item.message) for item in sample) - framing_too
    theirs = sum(item.tokens for item in sample) - framing_too
    ratio = theirs / ours if min(ours, theirs) > 0 else 1.0
    return (
        TokenCounter(lambda text: round(near.text(text) * ratio)),
        "The app's tokenizer is not at hand. Whole messages keep their stored counts, and other text is estimated.",
    )


def _app_system(past: PromptLog, counter: TokenCounter) -> tuple[Message | None, bool]:
    """The last recorded system text, less what assembly adds again, and whether it had the guide to the tools."""
    last = past.rebuild(past.prompts[-1], counter) if past.prompts else None
    shown = prompt_of(last).system if last else None
    system = (sources_of(last).inline_system if last else None) or (shown.message if shown else None)
    if system is None:
        return None, False
    text, guided = system.text, system.text.endswith(wording.GUIDE)
    stored = [Message.parse(entry.value).text for entry in past.of_kind("system") if entry.seq < past.prompts[-1].seq]
    for added in filter(None, [wording.GUIDE * guided, *reversed(stored)]):
        if f"\n{text}".endswith(f"\n{added}"):
            text = text.removesuffix(added).removesuffix("\n").removesuffix("\n")
    return Message.of("system", text) if text else None, guided


def _needed(past: PromptLog, options: Options, sql: Sql) -> list[Tape]:
    owned = tapes.owned_by(sql, past.tape.owner) if past.tape.owner else []
    reached = [tape for tape in owned if tape.kind == "user" or options.recall_scope == "user"]
    bases = filter(None, (tapes.by_id(sql, span.tape) for span in past.whole))
    # Its own row is the one that the past was read to, whatever the app has added since.
    return list({tape.id: tape for tape in (*reached, *bases, past.tape)}.values())


def _copy(database: Database, scratch: Database, tape: Tape, counted_by: str | None) -> None:
    kinds = ["block"] if tape.kind == "user" else _COPIED
    held = database.read(lambda sql: list(entries.read(sql, (Span(tape.id, 0, tape.head),), kinds)))
    held = [entry._replace(counted_by=_STORED) if entry.counted_by == counted_by else entry for entry in held]
    indexed = database.read(lambda sql: passages.following(sql, tape, 0, 0 if tape.kind == "user" else tape.passages))

    def write(sql: Sql) -> None:
        # The tape's row comes last, so that these two leave its counters as they are.
        entries.restore(sql, tape.id, held)
        passages.add(sql, tape, indexed, tape.indexed)
        sql.run(f"INSERT INTO unlost_tapes ({', '.join(Tape._fields)}) VALUES ({marks(tape)})", *tape)

    scratch.write(write)
