"""What a simulation found, as tables, JSON and a plot."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from unlost.consolidation.wording import Strategy
from unlost.evaluation.output import error_bars, figure, table, write_json
from unlost.evaluation.simulation.conditions import STRATEGIES, Condition
from unlost.evaluation.simulation.outcomes import Item, Summary, grouped, summarize
from unlost.evaluation.simulation.recommendation import FEWEST_ITEMS, recommend
from unlost.evaluation.statistics import Interval

_Summaries = dict[Condition, Summary]

_GROUPINGS = ("kind", "family")
_OFTEN = 0.25
_COLOURS = {
    "full": "#404040",
    "concat": "#a0a0a0",
    "sharded": "#d55e00",
    "auto": "#e69f00",
    "recap": "#56b4e9",
    "snowball": "#cc79a7",
    "restart": "#0072b2",
    "rewrite": "#009e73",
}


class SimulationResult:
    """What `simulate` returns. Printing it gives the tables and the recommendation."""

    def __init__(self, model: str, settings: Mapping[str, Any], items: Sequence[Item], notes: Sequence[str]) -> None:
        self._model, self._settings, self._items, self._notes = model, settings, items, notes
        self._overall = _summaries(items)
        self._groups = {
            by: {name: (len(group), _summaries(group)) for name, group in groups.items()}
            for by in _GROUPINGS
            if len(groups := grouped(items, by)) > 1
        }
        self._recommendation = recommend(items, self._overall)

    @property
    def strategy(self) -> Strategy | None:
        """The recommended strategy, or None if none beats SHARDED by more than noise."""
        return self._recommendation.strategy

    @property
    def performance(self) -> dict[str, float]:
        """Each condition's mean score, from 0 to 1."""
        return {name: summary.performance.value for name, summary in self._overall.items()}

    def table(self) -> str:
        """One row for each condition, in Markdown. Scores are in percent."""
        columns: dict[str, list[str]] = {}
        for name, summary in self._overall.items():
            cells = {
                "Condition": _label(name),
                "Performance": _show(summary.performance),
                "Against SHARDED": _show(summary.gain_over_sharded, signed=True),
                "% of FULL": _show(summary.share_of_full),
                "Solved": f"{summary.solved * 100:.0f}",
                "Aptitude": _show(summary.aptitude),
                "Unreliability": _show(summary.unreliability),
                "Tokens, last turn": f"{summary.last_turn_tokens:,.0f}",
                "Tokens, all turns": f"{summary.total_tokens:,.0f}",
            }
            for heading, cell in cells.items():
                columns.setdefault(heading, []).append(cell)
        filled = {heading: cells for heading, cells in columns.items() if any(cells)}
        return table(list(filled), list(zip(*filled.values(), strict=True)))

    def to_dict(self) -> dict[str, Any]:
        """Everything, down to each conversation's last prompt and reply. Scores run from 0 to 1."""
        return {
            "model": self._model,
            "settings": dict(self._settings),
            "items": len(self._items),
            "recommendation": asdict(self._recommendation),
            "notes": self._cautions(),
            "conditions": _plain(self._overall),
            **{
                f"by_{by}": {
                    name: {"items": count, "conditions": _plain(summaries)}
                    for name, (count, summaries) in self._groups.get(by, {}).items()
                }
                for by in _GROUPINGS
            },
            "conversations": [
                {"task_id": item.task.id, "task": item.task.family, "kind": item.task.kind, "condition": name}
                | {"run": run, "score": outcome.score, **asdict(outcome.conversation)}
                for item in self._items
                for name, outcomes in item.outcomes.items()
                for run, outcome in enumerate(outcomes, 1)
            ],
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each condition's performance with its interval, over all tasks and for each kind."""
        groups = [("all", (len(self._items), self._overall)), *self._groups.get("kind", {}).items()]
        width = 0.84 / len(self._overall)
        title = f"{self._model}: the last reply's score, with 95% intervals"
        size = (min(30, max(7, 2 + 1.7 * len(groups))), 4.2)
        with figure(path, title=title, ylabel="Performance (%)", size=size) as axes:
            for index, name in enumerate(self._overall):
                scores = [summaries[name].performance for _, (_, summaries) in groups]
                axes.bar(
                    [place + (index + 0.5) * width - 0.42 for place in range(len(groups))],
                    [score.value * 100 for score in scores],
                    width * 0.92,
                    yerr=error_bars(scores),
                    error_kw={"elinewidth": 0.9},
                    color=_COLOURS[name],
                    label=_label(name),
                )
            labels = [f"{name}\n(n = {count})" for name, (count, _) in groups]
            axes.set_xticks(range(len(groups)), labels, parse_math=False)
            axes.set_ylim(0, 102)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write simulate.json and simulate.md into a folder, and then simulate.png."""
        write_json(Path(folder, "simulate.json"), self.to_dict())
        Path(folder, "simulate.md").write_text(f"{self}\n", encoding="utf-8", errors="backslashreplace")
        self.plot(Path(folder, "simulate.png"))

    def __str__(self) -> str:
        heading = (
            f"{self._model}: {_counted(len(self._items), 'task')}, {_counted(self._settings['runs'], 'run')} each at "
            f"temperature {self._settings['temperature']:g}. Scores are in percent, with 95% intervals."
        )
        parts = [heading, self.table()]
        for by, groups in self._groups.items():
            parts += [f"By {by}, with the paired difference from SHARDED:", self._group_table(groups)]
        return "\n\n".join([*parts, "\n".join([self._recommendation.reason, *self._cautions()])])

    def _group_table(self, groups: Mapping[str, tuple[int, _Summaries]]) -> str:
        def cell(summary: Summary) -> str:
            gain = summary.gain_over_sharded
            return f"{summary.performance.value * 100:.0f}" + (f" ({gain.show(signed=True)})" if gain else "")

        rows = [[_label(name), *(cell(summaries[name]) for _, summaries in groups.values())] for name in self._overall]
        return table(["Condition", *(f"{name} ({count})" for name, (count, _) in groups.items())], rows)

    def _cautions(self) -> list[str]:
        cautions = list(self._notes)
        if self._settings["runs"] == 1:
            cautions.append("Aptitude and unreliability compare repeated runs of a task, so one run gives neither.")
        if len(self._items) < FEWEST_ITEMS:
            cautions.append("With so few tasks the intervals are too narrow to trust.")
        if (cut_off := fmean(summary.cut_off for summary in self._overall.values())) >= _OFTEN:
            cautions.append(f"{cut_off:.0%} of the scored replies were cut off. A higher max_tokens may change scores.")
        replies = (one.conversation.reply for item in self._items for runs in item.outcomes.values() for one in runs)
        if any(reply.estimated for reply in replies):
            cautions.append("The model reported no usage, so tokens are estimates.")
        return cautions


def _summaries(items: Sequence[Item]) -> _Summaries:
    return {name: summarize(items, name) for name in items[0].outcomes}


def _plain(summaries: _Summaries) -> dict[str, Any]:
    return {name: asdict(summary) for name, summary in summaries.items()}


def _label(condition: Condition) -> str:
    return condition if condition in STRATEGIES else condition.upper()


def _show(interval: Interval | None, *, signed: bool = False) -> str:
    return interval.show(signed=signed) if interval else ""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
