"""What a probe found: its profile, table, JSON and plot."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from unlost.evaluation.output import error_bars, figure, table, write_json
from unlost.evaluation.request import Reply
from unlost.evaluation.statistics import Interval, paired_share_interval, share_interval
from unlost.placement.profile import PositionProfile

_CEILING, _FLOOR = 0.95, 0.05
_FEW_QUESTIONS = 30
_OFTEN_CUT = 0.1


@dataclass(frozen=True, slots=True)
class Answer:
    """`position` is None where the passage was sent alone."""

    item: int
    question: str
    expected: tuple[str, ...]
    position: int | None
    correct: bool
    reply: Reply


@dataclass(frozen=True, slots=True)
class _Row:
    position: int | None
    correct: int
    accuracy: Interval
    against_first: Interval | None
    prompt_tokens: int


@dataclass(frozen=True)
class ProbeResult:
    """What `probe` found. Print it for the table, and pass its `profile` to a post-processor."""

    _model: str
    _settings: Mapping[str, Any]
    _answers: tuple[Answer, ...] = field(repr=False)
    _unfinished: int

    @cached_property
    def profile(self) -> PositionProfile:
        outcomes = {position: self._outcomes(position) for position in self._columns if position is not None}
        return PositionProfile.from_outcomes(outcomes, model=self._model, passages=self._settings["passages"])

    def table(self) -> str:
        """Accuracy by position, and its paired difference from the first, with 95% intervals. It is Markdown."""
        rows = [
            (
                row.position or "alone",
                f"{row.correct}/{self.profile.questions}",
                row.accuracy.show(),
                row.against_first.show(signed=True) if row.against_first else "",
                row.prompt_tokens,
            )
            for row in self._rows
        ]
        return table(("Position", "Correct", "Accuracy, %", "Against position 1", "Prompt tokens"), rows)

    def to_dict(self) -> dict[str, Any]:
        """The profile's fields, the settings, the table's figures and every reply."""
        return {
            **self.profile.to_dict(),
            "settings": dict(self._settings),
            "unfinished_questions": self._unfinished,
            "table": [asdict(row) for row in self._rows],
            "answers": [asdict(answer) for answer in self._answers],
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the curve to a .png, .svg or .pdf file. Needs the extra `evaluation`."""
        *rows, alone = self._rows
        profile, accuracies = self.profile, [row.accuracy for row in rows]
        finding = "position matters" if profile.exceeds_noise else "differences within noise"
        title = f"{self._model}: {finding} (p = {profile.p_value:.2g}, {profile.questions} questions)"
        xlabel = f"Position of the answer among {profile.passages} passages"
        with figure(path, title=title, xlabel=xlabel, ylabel="Correct answers, %") as axes:
            axes.axhline(100 * alone.accuracy.value, color="0.4", linestyle="--", label="the passage alone")
            values, label = [100 * accuracy.value for accuracy in accuracies], "among distractors, with 95% intervals"
            axes.errorbar(profile.positions, values, error_bars(accuracies), marker="o", capsize=4, label=label)
            axes.set(ylim=(-3, 103), xticks=profile.positions[:: 1 + len(rows) // 16])
            axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write profile.json, probe.json and probe.md into a folder, and then probe.png."""
        write_json(Path(folder, "probe.json"), self.to_dict())
        self.profile.save(Path(folder, "profile.json"))
        Path(folder, "probe.md").write_text(f"{self}\n", encoding="utf-8", errors="backslashreplace")
        self.plot(Path(folder, "probe.png"))

    def __str__(self) -> str:
        profile = self.profile
        kind = "key-value look-ups" if self._settings["task"] == "key-value" else "questions"
        heading = f"{self._model}: {profile.questions} {kind} among {profile.passages} passages, with 95% intervals."
        return "\n\n".join([heading, self.table(), "\n".join([self._verdict(), *self._cautions()])])

    def _verdict(self) -> str:
        profile = self.profile
        if not profile.exceeds_noise:
            return (
                f"The differences between positions are within noise (p = {profile.p_value:.2g}), "
                "so this profile keeps head-and-tail order."
            )
        counts = dict(zip(profile.positions, profile.correct, strict=True))
        best, worst = (
            ", ".join(str(position) for position, count in counts.items() if count == pick(profile.correct))
            for pick in (max, min)
        )
        return (
            f"Position matters (p = {profile.p_value:.2g}): the model read best at {best} and worst at {worst}. "
            "This profile puts the best passages where it reads best."
        )

    def _cautions(self) -> list[str]:
        profile, answers = self.profile, self._answers
        cut = sum(answer.reply.cut_off and not answer.correct for answer in answers)
        cautions = [
            (self._unfinished > 0, f"{self._unfinished} more questions lack replies in the cache, and are left out."),
            (profile.questions < _FEW_QUESTIONS, "So few questions show only a large effect. Ask 100 or more."),
            (min(profile.accuracy) >= _CEILING, "Nearly every answer was right. More passages may reveal a curve."),
            (
                max(profile.accuracy) <= _FLOOR,
                "Nearly every answer was wrong. Read the replies, or use fewer passages.",
            ),
            (cut > _OFTEN_CUT * len(answers), f"{cut} wrong replies were cut off at their limit. Raise max_tokens."),
            (any(a.reply.estimated for a in answers), "The model reported no usage, so the tokens are estimates."),
        ]
        return [caution for applies, caution in cautions if applies]

    @cached_property
    def _columns(self) -> dict[int | None, list[Answer]]:
        """The answers by position, each list in the order of the questions. The passage alone comes last."""
        columns: dict[int | None, list[Answer]] = {}
        for answer in sorted(self._answers, key=lambda a: (a.position is None, a.position, a.item)):
            columns.setdefault(answer.position, []).append(answer)
        return columns

    def _outcomes(self, position: int | None) -> list[bool]:
        return [answer.correct for answer in self._columns[position]]

    @cached_property
    def _rows(self) -> list[_Row]:
        rows = []
        for position, answers in self._columns.items():
            outcomes = self._outcomes(position)
            gain = None if position == 1 else paired_share_interval(outcomes, self._outcomes(1))
            tokens = round(fmean(answer.reply.prompt_tokens for answer in answers))
            rows.append(_Row(position, sum(outcomes), share_interval(outcomes), gain, tokens))
        return rows
