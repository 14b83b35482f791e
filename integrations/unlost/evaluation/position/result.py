"""What a probe found, as a profile, a table, JSON and a plot."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from unlost.evaluation.output import table, write_json, write_text
from unlost.evaluation.plots import error_bars, figure
from unlost.evaluation.position.trials import Answer
from unlost.evaluation.statistics import Interval, paired_share_interval, share_interval
from unlost.placement.profile import PositionProfile

_NEARLY_ALL = 0.95
_NEARLY_NONE = 0.05
_FEW_QUESTIONS = 30
_OFTEN_CUT_OFF = 0.1
_MOST_TICKS = 16


@dataclass(frozen=True, slots=True)
class _Row:
    """One position's figures, as they are written to the JSON report."""

    position: int | None
    correct: int
    accuracy: Interval
    against_first: Interval | None
    prompt_tokens: int


@dataclass(frozen=True)
class ProbeResult:
    """What `probe` found. Print it for the table and a verdict, and pass its `profile` to a post-processor."""

    _model: str
    _settings: Mapping[str, Any]
    _answers: tuple[Answer, ...] = field(repr=False)
    _unfinished: int

    @cached_property
    def profile(self) -> PositionProfile:
        """The model's accuracy at each position. Give it to a post-processor as `profile=`."""
        positions = [position for position in self._answers_by_position if position is not None]
        outcomes = {position: self._outcomes(position) for position in positions}
        return PositionProfile.from_outcomes(outcomes, model=self._model, passages=self._settings["passages"])

    def table(self) -> str:
        """Returns a Markdown table of the accuracy at each position, with 95% intervals.

        "Against position 1" is the difference from the first position, on the same questions. The row "alone" is for
        prompts that hold only the passage with the answer.

        ```python
        from unlost.evaluation import probe

        result = probe(lambda messages: "I do not know.", items=10, positions=2)
        print(result.table())
        ```

        ```output
        | Position   |   Correct |     Accuracy, % |   Against position 1 |   Prompt tokens |
        |:-----------|----------:|----------------:|---------------------:|----------------:|
        | 1          |      0/10 | 0.0 [0.0, 27.8] |                      |             234 |
        | 20         |      0/10 | 0.0 [0.0, 27.8] |  +0.0 [-23.1, +23.1] |             234 |
        | alone      |      0/10 | 0.0 [0.0, 27.8] |  +0.0 [-23.1, +23.1] |              46 |
        ```
        """
        rows = []
        for row in self._rows:
            correct = f"{row.correct}/{self.profile.questions}"
            against_first = row.against_first.show(signed=True) if row.against_first else ""
            rows.append((row.position or "alone", correct, row.accuracy.show(), against_first, row.prompt_tokens))
        return table(("Position", "Correct", "Accuracy, %", "Against position 1", "Prompt tokens"), rows)

    def to_dict(self) -> dict[str, Any]:
        """Returns the whole result as plain data that can be written as JSON.

        Returns:
            The profile's fields, and four more. `settings` has the probe's arguments, `table` the table's figures and
            `answers` every reply. `unfinished_questions` counts the questions that a cached-only run left out.

        ```python
        from unlost.evaluation import probe

        result = probe(lambda messages: "I do not know.", items=10)
        answer = result.to_dict()["answers"][0]
        print(answer["question"], answer["expected"])
        print(answer["reply"]["text"], answer["correct"])
        ```

        ```output
        What is the value of 67ba27? ('8b3ff5',)
        I do not know. False
        ```
        """
        return {
            **self.profile.to_dict(),
            "settings": dict(self._settings),
            "unfinished_questions": self._unfinished,
            "table": [asdict(row) for row in self._rows],
            "answers": [asdict(answer) for answer in self._answers],
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the accuracy at each position, with 95% intervals.

        Args:
            path: The file to write. Its suffix chooses the format, such as `.png`, `.svg` or `.pdf`.

        Raises:
            MissingExtraError: The `evaluation` extra, which brings Matplotlib, is not installed.

        ```python
        from unlost.evaluation import probe

        result = probe(lambda messages: "I do not know.", items=10)
        result.plot("curve.svg")
        ```
        """
        profile = self.profile
        *rows, alone = self._rows
        accuracies = [row.accuracy for row in rows]
        finding = "position matters" if profile.exceeds_noise else "differences within noise"
        title = f"{self._model}: {finding} (p = {profile.p_value:.2g}, {profile.questions} questions)"
        xlabel = f"Position of the answer among {profile.passages} passages"
        tick_step = 1 + len(rows) // _MOST_TICKS

        with figure(path, title=title, xlabel=xlabel, ylabel="Correct answers, %") as axes:
            axes.axhline(100 * alone.accuracy.value, color="0.4", linestyle="--", label="the passage alone")
            axes.errorbar(
                profile.positions,
                [100 * accuracy.value for accuracy in accuracies],
                yerr=error_bars(accuracies),
                marker="o",
                capsize=4,
                label="among distractors, with 95% intervals",
            )
            axes.set(ylim=(-3, 103), xticks=profile.positions[::tick_step])
            axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the profile, the whole result, the printed report and the plot into a folder.

        Args:
            folder: The folder to write into. It is created if it is missing.

        Raises:
            MissingExtraError: The plot needs the `evaluation` extra. The other three files are written first.

        ```python
        import os

        from unlost.evaluation import probe

        result = probe(lambda messages: "I do not know.", items=10)
        result.save("results")
        print(sorted(os.listdir("results")))
        ```

        ```output
        ['probe.json', 'probe.md', 'probe.png', 'profile.json']
        ```
        """
        write_json(Path(folder, "probe.json"), self.to_dict())
        self.profile.save(Path(folder, "profile.json"))
        write_text(Path(folder, "probe.md"), str(self))
        self.plot(Path(folder, "probe.png"))

    def __str__(self) -> str:
        profile = self.profile
        kind = "key-value look-ups" if self._settings["task"] == "key-value" else "questions"
        heading = f"{self._model}: {profile.questions} {kind} among {profile.passages} passages, with 95% intervals."
        conclusion = "\n".join([self._verdict(), *self._cautions()])
        return "\n\n".join([heading, self.table(), conclusion])

    def _verdict(self) -> str:
        profile = self.profile
        if not profile.exceeds_noise:
            return (
                f"The differences between positions are within noise (p = {profile.p_value:.2g}), "
                "so this profile keeps head-and-tail order."
            )
        best = self._positions_with(max(profile.correct))
        worst = self._positions_with(min(profile.correct))
        return (
            f"Position matters (p = {profile.p_value:.2g}): the model read best at {best} and worst at {worst}. "
            "This profile puts the best passages where it reads best."
        )

    def _positions_with(self, correct: int) -> str:
        """Lists the positions that had so many right answers."""
        counts = zip(self.profile.positions, self.profile.correct, strict=True)
        return ", ".join(str(position) for position, count in counts if count == correct)

    def _cautions(self) -> list[str]:
        profile = self.profile
        cautions = []
        if self._unfinished:
            cautions.append(f"{self._unfinished} more questions lack replies in the cache, and are left out.")
        if profile.questions < _FEW_QUESTIONS:
            cautions.append("So few questions show only a large effect. Ask 100 or more.")
        if min(profile.accuracy) >= _NEARLY_ALL:
            cautions.append("Nearly every answer was right. More passages may reveal a curve.")
        if max(profile.accuracy) <= _NEARLY_NONE:
            cautions.append("Nearly every answer was wrong. Read the replies, or use fewer passages.")
        cut_off = sum(answer.reply.cut_off and not answer.correct for answer in self._answers)
        if cut_off > _OFTEN_CUT_OFF * len(self._answers):
            cautions.append(f"{cut_off} wrong replies were cut off at their limit. Raise max_tokens.")
        if any(answer.reply.estimated for answer in self._answers):
            cautions.append("The model reported no usage, so the tokens are estimates.")
        return cautions

    @cached_property
    def _answers_by_position(self) -> dict[int | None, list[Answer]]:
        """The answers at each position, in the order of the questions. The passage alone (None) comes last."""
        in_order = sorted(self._answers, key=lambda answer: (answer.position is None, answer.position, answer.item))
        by_position: dict[int | None, list[Answer]] = {}
        for answer in in_order:
            by_position.setdefault(answer.position, []).append(answer)
        return by_position

    def _outcomes(self, position: int | None) -> list[bool]:
        return [answer.correct for answer in self._answers_by_position[position]]

    @cached_property
    def _rows(self) -> list[_Row]:
        rows = []
        for position, answers in self._answers_by_position.items():
            outcomes = self._outcomes(position)
            against_first = None if position == 1 else paired_share_interval(outcomes, self._outcomes(1))
            prompt_tokens = round(fmean(answer.reply.prompt_tokens for answer in answers))
            rows.append(_Row(position, sum(outcomes), share_interval(outcomes), against_first, prompt_tokens))
        return rows
