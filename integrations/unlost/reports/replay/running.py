"""`replay`, which plays each conversation of a source and gathers the report."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import islice
from typing import Any

from pydantic import Field

from unlost.api.memory import Memory
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.wording import DEFAULT_STRATEGY, Strategy
from unlost.data.files import FilePath
from unlost.data.sources import reading, tables
from unlost.data.sources.history import Hints
from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.progress import progress_bar
from unlost.evaluation.runner import Runner, Session
from unlost.providers.billing import USUAL_PRICES, CachePrices
from unlost.reports.replay.advice import advise
from unlost.reports.replay.app import App
from unlost.reports.replay.bills import CACHES, Bills
from unlost.reports.replay.comparison import compare
from unlost.reports.replay.details import DetailFinder
from unlost.reports.replay.notes import notes_on
from unlost.reports.replay.page_data import ChangedTurns
from unlost.reports.replay.playing import WAYS, play
from unlost.reports.replay.result import ReplayResult
from unlost.reports.replay.samples import Samples
from unlost.reports.replay.snippets import snippets
from unlost.reports.replay.sources import Recording, open_source
from unlost.reports.replay.tally import Tally
from unlost.reports.replay.verdict import verdict
from unlost.reports.replay.writing import Writer, open_writer
from unlost.support.settings import Settings
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget

_USUAL_REPLY_TOKENS = 1024


class _Options(Settings, title="replay"):
    """The arguments that no other class checks."""

    window: int = Field(gt=0)
    system: str | None
    tools: list[Mapping[str, Any]]
    passage_tokens: int = Field(ge=0)
    cache_minutes: float = Field(gt=0)
    cache_read: float = Field(ge=0, le=1)
    cache_write: float = Field(ge=1)
    cache_min_tokens: int = Field(ge=0)
    limit: int | None = Field(gt=0)
    samples: int = Field(gt=0)
    seed: int


def replay(
    source: FilePath,
    *,
    window: int,
    reply: int | None = None,
    tokenizer: Tokenizer = None,
    system: str | None = None,
    tools: Iterable[Mapping[str, Any]] = (),
    passage_tokens: int = 0,
    strategy: Strategy | None = DEFAULT_STRATEGY,
    recall: float | None = None,
    result_tokens: int | None = None,
    keep_tool_traffic: bool | None = None,
    notes: bool | None = None,
    keep_results: int | None = None,
    cache_minutes: float = 5,
    cache_read: float = USUAL_PRICES.read,
    cache_write: float = USUAL_PRICES.write,
    cache_min_tokens: int = USUAL_PRICES.min_tokens,
    limit: int | None = None,
    model: object = None,
    samples: int = 10,
    seed: int = 0,
    estimate: bool = False,
    out: FilePath | None = None,
    progress: bool = True,
    **reading_options: str | None,
) -> ReplayResult:
    """Plays recorded conversations with unlost and with plain trimming, and says which does better.

    The two are compared on the input bill, and on how many of the ids, figures, names and lines of code that each
    recorded reply took from earlier messages were in the prompt. No model is needed, and the source is only read.

    Args:
        source: An unlost database or export, or any history that `Memory.import_` reads.
        window: The model's context window, in tokens.
        reply: The tokens to keep free for the reply. The default is 1,024, or a quarter of a smaller window.
        tokenizer: How the model counts tokens. It takes the same values as in `Budget`.
        system: The app's instructions, if the history lacks them. They replace any that unlost's own data recorded.
        tools: The JSON schemas of the app's tools, which take room in every request.
        passage_tokens: The tokens of retrieved passages that the app adds to each question, if the history lacks them.
        strategy: The consolidation strategy to try. None turns consolidation off.
        recall: The `recall` setting of `Memory` to try. Here and in the next four arguments, None is its default.
        result_tokens: The `result_tokens` setting of `Memory` to try.
        keep_tool_traffic: The `keep_tool_traffic` setting of `Memory` to try.
        notes: The `notes` setting of `Memory` to try.
        keep_results: The `keep_results` setting of `Memory` to try.
        cache_minutes: How long the provider's cache lasts after a request. It applies only if the history has times.
        cache_read: The price of a token that is read from the cache, as a multiple of an uncached token's.
        cache_write: The price of a token that is written at a cache breakpoint, as a multiple of an uncached token's.
        cache_min_tokens: The shortest prefix that the provider caches.
        limit: Play only the first so many conversations.
        model: An `Endpoint`, a `Runner`, a framework's model or a function, to answer a sample of turns both ways.
        samples: How many turns the model answers.
        seed: Chooses which turns are sampled.
        estimate: Add a note on the tokens that the sample would take, and do not call the model.
        out: A folder for replay.html and replay.json, which list every changed turn. By default nothing is written.
        progress: Show progress on stderr.
        reading_options: The keywords of `Memory.import_` that say how to read the source. In unlost's own data,
            `conversation` and `user` select what to play.

    Raises:
        ConfigurationError: An argument is not valid.
        MessageError: The source cannot be read, or holds no message from a user.
        ModelError: The model failed. The rest of the report is still written to `out`.

    ```python
    import json
    from pathlib import Path

    from unlost.replay import replay

    turns = [("My booking code is ZX-4471.", "Noted.")]
    turns += [(f"What can I see on day {day}?", "There is a fine old market. " * 40) for day in range(1, 9)]
    turns += [("What was my booking code?", "It is ZX-4471.")]
    messages = []
    for question, answer in turns:
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    Path("history.jsonl").write_text(json.dumps({"id": "trip", "messages": messages}))

    result = replay("history.jsonl", window=2000, progress=False)
    print(result.details_used, "detail used:", result.details_in_prompt)
    ```

    ```output
    1 detail used: {'whole': 1, 'trimmed': 0, 'batched': 0, 'unlost': 1}
    ```
    """
    options = _Options(
        window=window,
        system=system,
        tools=tools,
        passage_tokens=passage_tokens,
        cache_minutes=cache_minutes,
        cache_read=cache_read,
        cache_write=cache_write,
        cache_min_tokens=cache_min_tokens,
        limit=limit,
        samples=samples,
        seed=seed,
    )
    hints = _hints(reading_options)
    memory_settings = {
        "recall": recall,
        "result_tokens": result_tokens,
        "keep_tool_traffic": keep_tool_traffic,
        "notes": notes,
        "keep_results": keep_results,
    }
    app = _app(options, reply, tokenizer, strategy, memory_settings)
    session = _session(model, progress)
    tally = Tally(app)
    sampled = Samples(options.samples if session else 0, options.seed)

    with ExitStack() as stack:
        opened = stack.enter_context(open_source(source, hints))
        location = reading.source_of(source)
        writer = None if out is None else stack.enter_context(open_writer(out, location))

        conversations = min(opened.size, options.limit or opened.size)
        with progress_bar("conversations", conversations, shown=progress) as bar:
            for index, recording in enumerate(islice(opened.recordings, conversations)):
                _play_conversation(recording, index, tally, sampled, writer)
                bar.update()
        if not tally.turns:
            raise MessageError(f"{tables.name_of(location)} holds no user's message, so there is nothing to replay.")

        remarks = [*notes_on(tally), *opened.notes]
        answers: list[dict[str, Any]] = []
        failure = None
        if session:
            reply_tokens = app.budget.reply or _USUAL_REPLY_TOKENS
            cost = sampled.estimate(session, reply_tokens)
            if estimate:
                remarks.append(cost)
            else:
                session.say(cost)
                answers, failure = sampled.answer(session, reply_tokens)
        if failure:
            remarks.append(f"The model failed after {len(answers)} sampled turns.")

        result = _result(tally, conversations, answers, remarks)
        if writer:
            writer.finish(result)

    if failure:
        saved = " The rest of the report is saved." if writer else ""
        raise type(failure)(f"{failure}{saved}") from None
    return result


def _hints(reading_options: Mapping[str, str | None]) -> Hints:
    for name in reading_options:
        if name not in Hints.__dataclass_fields__:
            raise ConfigurationError(f"replay has no setting {name!r}. See help(replay) for those that it has.")
    return Hints(**reading_options)


def _app(
    options: _Options,
    reply: int | None,
    tokenizer: Tokenizer,
    strategy: Strategy | None,
    memory_settings: Mapping[str, Any],
) -> App:
    if reply is None:
        reply = min(_USUAL_REPLY_TOKENS, options.window // 4)
    budget = Budget(options.window, reply=reply, tokenizer=tokenizer)
    chosen_settings = {name: value for name, value in memory_settings.items() if value is not None}
    Memory(budget=budget, **chosen_settings).close()  # This reports a bad setting before a large source is read.
    return App(
        budget=budget,
        system=options.system,
        tools=options.tools,
        passage_tokens=options.passage_tokens,
        strategy=strategy,
        consolidators=() if strategy is None else (Consolidator(strategy),),
        memory_settings=chosen_settings,
        cache_prices=CachePrices(options.cache_read, options.cache_write, options.cache_min_tokens),
        cache_minutes=options.cache_minutes,
    )


def _session(model: object, progress: bool) -> Session | None:
    if model is None:
        return None
    runner = model if isinstance(model, Runner) else Runner(model, progress=progress)
    return Session(runner)


def _play_conversation(recording: Recording, index: int, tally: Tally, sampled: Samples, writer: Writer | None) -> None:
    app = tally.app
    bills = Bills(app)
    details = DetailFinder()
    changed = ChangedTurns(app.budget.max_tokens)
    turns = 0
    for turn in play(recording, app):
        turns += 1
        comparison = compare(turn, details.find(turn), app)
        tally.add_turn(comparison)
        if turn.is_comparable:
            bills.charge(turn)
        if comparison.is_changed:
            sampled.offer(comparison, recording.history.name, index)
            if writer:
                changed.add(comparison)
    tally.add_bills(bills)
    if writer:
        writer.add(index, recording.history, turns, changed)


def _result(tally: Tally, conversations: int, samples: list[dict[str, Any]], notes: list[str]) -> ReplayResult:
    app = tally.app
    advice = advise(tally)
    settings = {
        "window": app.budget.window,
        "reply": app.budget.reply,
        "passage_tokens": app.passage_tokens,
        "strategy": app.strategy,
        **app.memory_settings,
        "cache_minutes": app.cache_minutes,
        "cache_read": app.cache_prices.read,
        "cache_write": app.cache_prices.write,
        "cache_min_tokens": app.cache_prices.min_tokens,
    }
    bill = {}
    for cache in CACHES:
        bill[cache] = {way: tally.bill[way, cache] for way in WAYS}
    return ReplayResult(
        verdict=verdict(tally),
        settings=settings,
        conversations=conversations,
        turns=tally.turns,
        compared=tally.compared,
        overflowed=tally.turns_with["overflowed"],
        failed=tally.turns_with["failed"],
        failed_with_trimming=tally.turns_with["failed_with_trimming"],
        restated=tally.turns_with["restated"],
        cut=tally.turns_with["cut"],
        left_out=tally.turns_with["left_out"],
        shortened_with_room=tally.turns_with["shortened_with_room"],
        details_used=tally.details_used,
        details_in_prompt={way: tally.details_in_prompt[way] for way in WAYS},
        tokens={way: tally.tokens[way] for way in WAYS},
        bill=bill,
        reasons=advice.reasons,
        code=snippets(advice),
        samples=samples,
        notes=notes,
    )
