"""What a simulation found, as tables, JSON and a plot."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from unlost.consolidation.wording import Strategy
from unlost.evaluation.output import table, write_json, write_text
from unlost.evaluation.plots import error_bars, figure
from unlost.evaluation.simulation.conditions import STRATEGIES, Condition
from unlost.evaluation.simulation.outcomes import Grouping, PlayedTask, Summary, grouped, summarize
from unlost.evaluation.simulation.recommendation import FEWEST_TASKS, recommend
from unlost.evaluation.statistics import Interval
from unlost.text.plurals import counted

_OFTEN_CUT_OFF = 0.25
_GROUP_WIDTH = 0.84  # The bars of one group share this much of the distance between groups.
_BAR_FILL = 0.92  # A bar fills this much of its share, which leaves a gap beside it.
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


class _Group:
    """Each condition's summary over some of the tasks, such as those of one kind."""

    def __init__(self, name: str, tasks: Sequence[PlayedTask]) -> None:
        self.name = name
        self.size = len(tasks)
        self.summaries = {condition: summarize(tasks, condition) for condition in tasks[0].outcomes}

    def to_dict(self) -> dict[str, Any]:
        conditions = {condition: asdict(summary) for condition, summary in self.summaries.items()}
        return {"items": self.size, "conditions": conditions}


class SimulationResult:
    """What `simulate` found. Print it for the tables and the recommendation."""

    def __init__(
        self, model: str, settings: Mapping[str, Any], tasks: Sequence[PlayedTask], notes: Sequence[str]
    ) -> None:
        self._model = model
        self._settings = settings
        self._tasks = tasks
        self._notes = notes
        self._all = _Group("all", tasks)
        self._kinds = _groups(tasks, "kind")
        self._families = _groups(tasks, "family")
        self._recommendation = recommend(tasks, self._all.summaries)

    @property
    def strategy(self) -> Strategy | None:
        """The recommended strategy. It is None if none beats `"sharded"` by more than noise, or under 8 tasks ran."""
        return self._recommendation.strategy

    @property
    def performance(self) -> dict[str, float]:
        """The mean score under each condition, from 0 to 1."""
        return {condition: summary.performance.value for condition, summary in self._all.summaries.items()}

    def table(self) -> str:
        """Returns a Markdown table with one row for each condition. Scores are in percent, with 95% intervals.

        A column that applies to no row is left out, as aptitude and unreliability are after a single run.

        ```python
        from unlost.evaluation import simulate

        task = {"shards": ["Announce our chess night.", "It is in Oslo."], "answer": ["chess", "Oslo"]}
        result = simulate(lambda messages: "Come and play chess!", [task], conditions=["sharded"])
        print(result.table())
        ```

        ```output
        | Condition   |       Performance |   Solved |   Tokens, last turn |   Tokens, all turns |
        |:------------|------------------:|---------:|--------------------:|--------------------:|
        | SHARDED     | 50.0 [50.0, 50.0] |        0 |                  37 |                  56 |
        ```
        """
        rows = [_cells(condition, summary) for condition, summary in self._all.summaries.items()]
        headings = []
        for heading in rows[0]:
            if any(row[heading] for row in rows):
                headings.append(heading)
        return table(headings, [[row[heading] for heading in headings] for row in rows])

    def to_dict(self) -> dict[str, Any]:
        """Returns the whole result as plain data that can be written as JSON. Scores run from 0 to 1.

        Returns:
            The `model`, the `settings`, the number of tasks as `items`, the `recommendation` and the report's `notes`.
            The tables' figures are under `conditions`, `by_kind` and `by_family`. `conversations` has the last prompt,
            the last reply and the score of every conversation.

        ```python
        from unlost.evaluation import simulate

        task = {"shards": ["Announce our chess night.", "It is in Oslo."], "answer": ["chess", "Oslo"]}
        result = simulate(lambda messages: "Come and play chess!", [task], conditions=["sharded"])
        conversation = result.to_dict()["conversations"][0]
        print(conversation["reply"]["text"], conversation["score"])
        ```

        ```output
        Come and play chess! 0.5
        ```
        """
        return {
            "model": self._model,
            "settings": dict(self._settings),
            "items": self._all.size,
            "recommendation": asdict(self._recommendation),
            "notes": self._cautions(),
            "conditions": self._all.to_dict()["conditions"],
            "by_kind": {group.name: group.to_dict() for group in self._kinds},
            "by_family": {group.name: group.to_dict() for group in self._families},
            "conversations": self._conversations(),
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws each condition's mean score as a bar with its interval, for all tasks and for each kind of task.

        Args:
            path: The file to write. Its suffix chooses the format, such as `.png`, `.svg` or `.pdf`.

        Raises:
            MissingExtraError: The `evaluation` extra, which brings Matplotlib, is not installed.

        ```python
        from unlost.evaluation import simulate

        result = simulate(lambda messages: "I do not know.", items=2, conditions=["full", "sharded"])
        result.plot("scores.svg")
        ```
        """
        groups = [self._all, *self._kinds]
        conditions = list(self._all.summaries)
        bar_width = _GROUP_WIDTH / len(conditions)
        title = f"{self._model}: the last reply's score, with 95% intervals"
        inches_wanted = 2 + 1.7 * len(groups)
        size = (min(30, max(7, inches_wanted)), 4.2)

        with figure(path, title=title, ylabel="Performance (%)", size=size) as axes:
            for index, condition in enumerate(conditions):
                scores = [group.summaries[condition].performance for group in groups]
                offset = (index + 0.5) * bar_width - _GROUP_WIDTH / 2
                axes.bar(
                    x=[centre + offset for centre in range(len(groups))],
                    height=[100 * score.value for score in scores],
                    width=bar_width * _BAR_FILL,
                    yerr=error_bars(scores),
                    error_kw={"elinewidth": 0.9},
                    color=_COLOURS[condition],
                    label=_label(condition),
                )
            labels = [f"{group.name}\n(n = {group.size})" for group in groups]
            axes.set_xticks(range(len(groups)), labels, parse_math=False)
            axes.set_ylim(0, 102)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the whole result, the printed report and the plot into a folder.

        Args:
            folder: The folder to write into. It is created if it is missing.

        Raises:
            MissingExtraError: The plot needs the `evaluation` extra. The other two files are written first.

        ```python
        import os

        from unlost.evaluation import simulate

        result = simulate(lambda messages: "I do not know.", items=2, conditions=["full", "sharded"])
        result.save("results")
        print(sorted(os.listdir("results")))
        ```

        ```output
        ['simulate.json', 'simulate.md', 'simulate.png']
        ```
        """
        write_json(Path(folder, "simulate.json"), self.to_dict())
        write_text(Path(folder, "simulate.md"), str(self))
        self.plot(Path(folder, "simulate.png"))

    def __str__(self) -> str:
        tasks = counted(self._all.size, "task")
        runs = counted(self._settings["runs"], "run")
        heading = (
            f"{self._model}: {tasks}, {runs} each at temperature {self._settings['temperature']:g}. "
            "Scores are in percent, with 95% intervals."
        )
        paragraphs = [heading, self.table()]
        for grouping, groups in (("kind", self._kinds), ("family", self._families)):
            if groups:
                paragraphs.append(f"By {grouping}, with the paired difference from SHARDED:")
                paragraphs.append(self._group_table(groups))
        paragraphs.append("\n".join([self._recommendation.reason, *self._cautions()]))
        return "\n\n".join(paragraphs)

    def _group_table(self, groups: Sequence[_Group]) -> str:
        headings = [f"{group.name} ({group.size})" for group in groups]
        rows = []
        for condition in self._all.summaries:
            cells = [_score_and_gain(group.summaries[condition]) for group in groups]
            rows.append([_label(condition), *cells])
        return table(["Condition", *headings], rows)

    def _conversations(self) -> list[dict[str, Any]]:
        conversations = []
        for played in self._tasks:
            labels = {"task_id": played.task.id, "task": played.task.family, "kind": played.task.kind}
            for condition, outcomes in played.outcomes.items():
                for run, outcome in enumerate(outcomes, 1):
                    scored = {"condition": condition, "run": run, "score": outcome.score}
                    conversations.append({**labels, **scored, **asdict(outcome.conversation)})
        return conversations

    def _cautions(self) -> list[str]:
        cautions = list(self._notes)
        if self._settings["runs"] == 1:
            cautions.append("Aptitude and unreliability compare repeated runs of a task, so one run gives neither.")
        if self._all.size < FEWEST_TASKS:
            cautions.append("With so few tasks the intervals are too narrow to trust.")
        cut_off = fmean(summary.cut_off for summary in self._all.summaries.values())
        if cut_off >= _OFTEN_CUT_OFF:
            cautions.append(f"{cut_off:.0%} of the scored replies were cut off. A higher max_tokens may change scores.")
        if self._has_estimated_tokens():
            cautions.append("The model reported no usage, so tokens are estimates.")
        return cautions

    def _has_estimated_tokens(self) -> bool:
        for played in self._tasks:
            for outcomes in played.outcomes.values():
                if any(outcome.conversation.reply.estimated for outcome in outcomes):
                    return True
        return False


def _groups(tasks: Sequence[PlayedTask], by: Grouping) -> list[_Group]:
    """Returns a group for each kind or family. It returns none if all tasks are alike, as that would say nothing."""
    members_by_name = grouped(tasks, by)
    if len(members_by_name) == 1:
        return []
    return [_Group(name, members) for name, members in members_by_name.items()]


def _cells(condition: Condition, summary: Summary) -> dict[str, str]:
    """Returns one row of the main table, by heading."""
    return {
        "Condition": _label(condition),
        "Performance": _show(summary.performance),
        "Against SHARDED": _show(summary.gain_over_sharded, signed=True),
        "% of FULL": _show(summary.share_of_full),
        "Solved": f"{summary.solved * 100:.0f}",
        "Aptitude": _show(summary.aptitude),
        "Unreliability": _show(summary.unreliability),
        "Tokens, last turn": f"{summary.last_turn_tokens:,.0f}",
        "Tokens, all turns": f"{summary.total_tokens:,.0f}",
    }


def _score_and_gain(summary: Summary) -> str:
    score = f"{summary.performance.value * 100:.0f}"
    if summary.gain_over_sharded is None:
        return score
    return f"{score} ({summary.gain_over_sharded.show(signed=True)})"


def _label(condition: Condition) -> str:
    """The paper's conditions are in capitals, as it writes them. A strategy is written as it is in code."""
    return condition if condition in STRATEGIES else condition.upper()


def _show(interval: Interval | None, *, signed: bool = False) -> str:
    return interval.show(signed=signed) if interval else ""
