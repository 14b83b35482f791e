"""Builds the prompt that a conversation would get now. The real assembly makes it, from a copy held in memory."""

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

_STORED_COUNTS = "stored"
"""The name that the copy gives to the app's token counter. See `_DryRunOptions`."""
_COPIED_KINDS = tuple(kind for kind in entries.KINDS if kind != "prompt")
_SAMPLED_MESSAGES = 200
"""How many of the newest messages an estimating counter is calibrated on."""
_MIN_MEMORY_TOKENS = 50
"""The smallest budget that a Memory accepts. A single prompt may still ask for less."""


class DryRun(NamedTuple):
    context: Context
    record: Record
    assumptions: list[str]
    """Sentences that tell the user how this prompt may differ from the app's next one."""


class _DryRunOptions(Options):
    """Options under which assembly trusts the token counts that the app stored, whichever tokenizer is at hand."""

    @cached_property
    def counted_by(self) -> str:
        return _STORED_COUNTS


def dry_run(database: Database, log: PromptLog, max_tokens: int | None) -> DryRun:
    """Builds the conversation's current prompt with the settings of its last recorded one. It writes nothing."""
    last = _last_record(log)
    counter, how_counted = counter_for(log)
    options = _options(last, counter, max_tokens)
    inputs = _inputs(log, options, max_tokens)

    with closing(open_database(None)) as scratch:
        for tape in database.read(partial(_tapes_needed, log, options)):
            _copy_tape(database, scratch, tape, _apps_counter_name(log))
        services = Services(scratch, options)
        journal = services.journal("conversation", log.tape.name)
        seen = journal.read()
        assembled = assemble(services, journal, seen, inputs, {})

    prompt, _ = fit(assembled.prompt, FitOptions(options.result_limit))
    recorded_sizes = {region: last.tokens.get(region, 0) for region in ("tools", "reserved")}
    prompt = replace(prompt, outside={**prompt.outside, **recorded_sizes})
    sources = assembled.sources._replace(evicted=assembled.state.start != seen.start)

    assumptions = [
        f"The budget is {inputs.max_tokens} tokens, {_budget_source(log, max_tokens)}.",
        _settings_source(log),
        how_counted,
        "There is no new question, so recall searches for the last stored one. It uses no vectors.",
        "No room is kept for retrieved passages or for text that consolidation would restate.",
    ]
    if sources.evicted:
        assumptions.append("This prompt needs an eviction. It has no new summary, as no summarizer was called.")
    return DryRun(Context(prompt, sources), describe(seen, prompt, sources, options), assumptions)


def counter_for(log: PromptLog) -> tuple[TokenCounter, str]:
    """Returns the counter that is nearest to the app's, and a sentence that says how near. It downloads nothing."""
    # The app's counter is named as "vocabulary/framing/scale/image tokens/page tokens a page".
    vocabulary_name, *figures = (_apps_counter_name(log) or "").rsplit("/", 4)
    if figures and vocabulary.on_disk(vocabulary_name):
        framing, scale, image_tokens, page_price = figures
        counter = TokenCounter(
            vocabulary_name,
            margin=float(scale) - 1,
            image_tokens=int(image_tokens),
            file_tokens=int(page_price.split()[0]),
        )
        if counter.prompt([]) == int(framing):
            return counter, f"Tokens are counted with {vocabulary_name}, as in the app."
    return (
        _calibrated_counter(log),
        "The app's tokenizer is not at hand. Whole messages keep their stored counts, and other text is estimated.",
    )


def _calibrated_counter(log: PromptLog) -> TokenCounter:
    """Returns the default counter, scaled so that it agrees with the stored counts of the newest messages."""
    default = TokenCounter(None if vocabulary.on_disk(DEFAULT_ENCODING) else estimate)
    newest = list(log.items.values())[-_SAMPLED_MESSAGES:]
    sample = [item for item in newest if not item.message.attachments]
    framing = default.prompt([]) * len(sample)
    our_tokens = sum(default.message(item.message) for item in sample) - framing
    apps_tokens = sum(item.tokens for item in sample) - framing
    ratio = apps_tokens / our_tokens if min(our_tokens, apps_tokens) > 0 else 1.0
    return TokenCounter(lambda text: round(default.text(text) * ratio))


def _apps_counter_name(log: PromptLog) -> str | None:
    """Returns the name of the counter that counted the newest message."""
    if not log.items:
        return None
    return log.entries[max(log.items)].counted_by


def _last_record(log: PromptLog) -> Record:
    return log.prompts[-1].record if log.prompts else Record(DEFAULT_MAX_TOKENS, {})


def _options(last: Record, counter: TokenCounter, max_tokens: int | None) -> Options:
    """Returns the settings of a recorded prompt, without any model."""
    settings = {**USUAL_SETTINGS, "max_tokens": last.max_tokens, **last.settings}
    if max_tokens:
        settings["max_tokens"] = max(max_tokens, _MIN_MEMORY_TOKENS)
    unset = dict.fromkeys(("summarizer", "embedder", "system", "timeout"))
    return _DryRunOptions(**settings, **unset, counter=counter, background=False)


def _inputs(log: PromptLog, options: Options, max_tokens: int | None) -> Inputs:
    """Returns what is known of the app's next request, assuming that it is like the last one."""
    last = _last_record(log)
    limit = last.max_tokens
    if max_tokens:
        limit = max_tokens
    elif last.sent:
        limit = last.settings.get("max_tokens", last.max_tokens)

    # The tools' schemas are not recorded. The bare name of one memory tool makes assembly add the guide to the tools,
    # and the reserve makes up the rest of the schemas' size.
    system, had_guide = _apps_system_text(log, options.counter)
    tools = [{"name": min(NAMES)}] if had_guide else []
    stand_in_tokens = options.counter.prompt([], tools) - options.framing
    reserve = last.tokens.get("tools", 0) + last.tokens.get("reserved", 0) - stand_in_tokens
    return Inputs(options.counter, limit, system=system, tools=tools, reserve=reserve, inline_system=last.inline_system)


def _apps_system_text(log: PromptLog, counter: TokenCounter) -> tuple[Message | None, bool]:
    """Returns the app's part of the last recorded system text, and whether the guide to memory's tools followed it.

    Assembly appends the stored instructions and the guide again, so they are taken off the end.
    """
    if not log.prompts:
        return None, False
    last = log.prompts[-1]
    context = log.rebuild(last, counter)
    system = sources_of(context).inline_system
    system_item = prompt_of(context).system
    if system is None and system_item:
        system = system_item.message
    if system is None:
        return None, False

    text = system.text
    had_guide = text.endswith(wording.GUIDE)
    appended = [Message.parse(entry.value).text for entry in log.of_kind("system") if entry.seq < last.seq]
    if had_guide:
        appended.append(wording.GUIDE)
    for paragraph in reversed(appended):
        if paragraph and f"\n{text}".endswith(f"\n{paragraph}"):
            text = text.removesuffix(paragraph).removesuffix("\n").removesuffix("\n")
    return Message.of("system", text) if text else None, had_guide


def _budget_source(log: PromptLog, max_tokens: int | None) -> str:
    if max_tokens:
        return "as given"
    return "that of the last recorded prompt" if log.prompts else "the default"


def _settings_source(log: PromptLog) -> str:
    if log.prompts:
        return "Settings, system text and the size of tools are those of the last recorded prompt."
    return "No prompt is recorded, so the settings are the defaults, with no tools and no system text from the app."


def _tapes_needed(log: PromptLog, options: Options, sql: Sql) -> list[Tape]:
    """Returns the conversation, its bases, the user's shared blocks, and any other conversation that recall reaches."""
    needed: dict[int, Tape] = {}
    if log.tape.owner:
        for tape in tapes.owned_by(sql, log.tape.owner):
            if tape.kind == "user" or options.recall_scope == "user":
                needed[tape.id] = tape
    for span in log.ancestry:
        base = tapes.by_id(sql, span.tape)
        if base:
            needed[base.id] = base
    # The conversation is copied only as far as the log has read it, whatever the app has added since.
    needed[log.tape.id] = log.tape
    return list(needed.values())


def _copy_tape(database: Database, scratch: Database, tape: Tape, apps_counter_name: str | None) -> None:
    """Copies a tape and its search index. Of a user's tape, only the blocks are needed."""
    is_users = tape.kind == "user"
    kinds = ["block"] if is_users else _COPIED_KINDS
    passage_count = 0 if is_users else tape.passages
    stored = database.read(lambda sql: list(entries.read(sql, (Span(tape.id, 0, tape.head),), kinds)))
    indexed = database.read(lambda sql: passages.following(sql, tape, 0, passage_count))
    copies = [
        entry._replace(counted_by=_STORED_COUNTS) if entry.counted_by == apps_counter_name else entry
        for entry in stored
    ]

    def write(sql: Sql) -> None:
        # The tape's row is inserted last, so that the first two writes do not move its counters.
        entries.restore(sql, tape.id, copies)
        passages.add(sql, tape, indexed, tape.indexed)
        sql.run(f"INSERT INTO unlost_tapes ({', '.join(Tape._fields)}) VALUES ({marks(tape)})", *tape)

    scratch.write(write)
