"""Replays a history with and without unlost."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field

from unlost.api.memory import Memory
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.wording import DEFAULT_STRATEGY, Strategy
from unlost.data.files import FilePath, path_of
from unlost.data.sources import reading, tables
from unlost.data.sources.history import Hints, History
from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.progress import Progress
from unlost.evaluation.runner import Runner, Session
from unlost.reports.replay import sources
from unlost.reports.replay.advice import advise
from unlost.reports.replay.bills import CACHES, WAYS, Bills
from unlost.reports.replay.playing import App, play
from unlost.reports.replay.result import ReplayResult
from unlost.reports.replay.samples import Samples
from unlost.reports.replay.tally import FLAGS, Tally, described
from unlost.reports.replay.writing import JSON, PAGE, Changed, Writer
from unlost.support.settings import Settings
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget


class _Options(Settings, title="replay"):
    window: int = Field(gt=0)
    system: str | None
    tools: list[Mapping[str, Any]]
    cache_minutes: float = Field(gt=0)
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
    strategy: Strategy | None = DEFAULT_STRATEGY,
    recall: float | None = None,
    result_tokens: int | None = None,
    keep_tool_traffic: bool | None = None,
    notes: bool | None = None,
    keep_results: int | None = None,
    cache_minutes: float = 5,
    limit: int | None = None,
    model: object = None,
    samples: int = 10,
    seed: int = 0,
    estimate: bool = False,
    out: FilePath | None = None,
    progress: bool = True,
    **reading_options: str | None,
) -> ReplayResult:
    """Play recorded conversations with and without unlost. The source is only read.

    Args:
        source: anything that `Memory.import_` reads, or an unlost database.
        window: the model's context window, in tokens.
        reply: the tokens kept free for the reply. By default 1024, or a quarter of a small window.
        tokenizer: how the model counts; see TokenCounter.
        system: the app's instructions, if the history lacks them.
        tools: the JSON schemas of the app's tools, which count toward the window.
        strategy: the consolidation. None is off.
        recall: as for Memory, and so are the next five. None is Memory's default.
        cache_minutes: how long a provider's cache outlives a request, where the history has times.
        limit: play only this many conversations.
        model: an Endpoint, a Runner or any model that those take. It answers a sample of the changed turns both ways.
        samples: how many turns that is.
        seed: fixes the sample.
        estimate: note what the sample would cost, and do not ask the model.
        out: a folder for replay.json and replay.html, which list every changed turn.
        progress: show the progress on stderr.
        reading_options: the keywords of `Memory.import_`. For unlost's own data, `conversation` and `user` select.
    """
    given = _Options(
        window=window, system=system, tools=tools, cache_minutes=cache_minutes, limit=limit, samples=samples, seed=seed
    )
    if unknown := sorted(reading_options.keys() - Hints.__dataclass_fields__.keys()):
        raise ConfigurationError(f"replay has no setting {unknown[0]!r}. See help(replay) for those that it has.")
    budget = Budget(window, reply=min(1024, given.window // 4) if reply is None else reply, tokenizer=tokenizer)
    chosen = {"recall": recall, "result_tokens": result_tokens, "keep_tool_traffic": keep_tool_traffic}
    chosen |= {"notes": notes, "keep_results": keep_results}
    consolidators = [] if strategy is None else [Consolidator(strategy)]
    app = App(budget, system, given.tools, consolidators, {k: v for k, v in chosen.items() if v is not None})
    Memory(budget=budget, **app.memory).close()  # A bad setting is reported before a large source is read.
    session = (
        None if model is None else Session(model if isinstance(model, Runner) else Runner(model, progress=progress))
    )
    tally, sampled = Tally(), Samples(given.samples if session else 0, given.seed)

    with ExitStack() as stack:
        histories = stack.enter_context(sources.conversations(source, Hints(**reading_options)))
        origin = reading.source_of(source)
        writer = None if out is None else Writer(_folder(out, origin), stack)
        total = min(len(histories), given.limit or len(histories))
        shown = Progress("conversations", total, shown=progress)
        for index, history in enumerate(islice(histories, total)):
            before, changed = tally.counts["turns"], Changed() if writer else None
            _play(history, index, app, Bills(app, given.cache_minutes), tally, sampled, changed)
            if writer and changed:
                writer.add(index, history, tally.counts["turns"] - before, changed)
            shown.step(asked=True)
        if not tally.counts["turns"]:
            raise MessageError(f"{tables.name_of(origin)} holds no user's message, so there is nothing to replay.")

        remarks = [note for note in histories.notes if note.startswith("Left out")]
        answers, failure = list[dict[str, Any]](), None
        if session and estimate:
            remarks.append(sampled.estimate(session, budget.reply))
        elif session:
            session.say(sampled.estimate(session, budget.reply))
            answers, failure = sampled.answered(session, budget.reply or 1024)
            remarks += [f"The model failed after {len(answers)} sampled turns."] * bool(failure)
        settings = {"window": budget.window, "reply": budget.reply, "strategy": strategy, **app.memory}
        result = _result(tally, total, app, {**settings, "cache_minutes": given.cache_minutes}, answers, remarks)
        if writer:
            writer.finish(result, origin.name if isinstance(origin, Path) else str(origin.database))
    if failure:
        raise type(failure)(f"{failure}{' The rest of the report is saved.' * bool(writer)}") from None
    return result


def _play(
    history: History, index: int, app: App, bills: Bills, tally: Tally, sampled: Samples, changed: Changed | None
) -> None:
    for call in play(history, app):
        turn = described(call, app)
        tally.add(call, turn, app)
        bills.charge(call)
        if any(turn[flag] for flag in (*FLAGS, "recalled")):
            sampled.offer(call, turn, history.name, index)
            if changed:
                changed.add(call, turn)
    tally.bill.update(bills.costs())


def _result(
    tally: Tally, played: int, app: App, settings: dict[str, Any], samples: list[dict[str, Any]], notes: list[str]
) -> ReplayResult:
    advice = advise(tally, app, settings["strategy"])
    return ReplayResult(
        settings=settings,
        conversations=played,
        **{name: tally.counts[name] for name in ("turns", *FLAGS, "shortened_with_room")},
        tokens={way: tally.tokens[way] for way in WAYS},
        bill={cache: {way: tally.bill[way, cache] for way in WAYS} for cache in CACHES},
        reasons=advice.reasons,
        code=advice.code,
        samples=samples,
        notes=notes,
    )


def _folder(out: FilePath, source: reading.Source) -> Path:
    folder = path_of(out)
    if folder.exists() and not folder.is_dir():
        raise ConfigurationError(f"{folder} is a file. Give a folder for the results.")
    if isinstance(source, Path) and any((folder / n).exists() and source.samefile(folder / n) for n in (JSON, PAGE)):
        raise ConfigurationError(f"The results would overwrite {source}. Give another folder for them.")
    return folder
