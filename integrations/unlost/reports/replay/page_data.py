"""The data that page.js shows. Every figure in it is already formatted, so the page rounds as the terminal does."""

import base64
import gzip
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from unlost.memory.window.context_parts import region_tokens
from unlost.memory.window.display import COLOURS
from unlost.prompt.parts import CountedMessage
from unlost.reports.replay.comparison import Comparison
from unlost.reports.replay.result import DEFINITIONS, ReplayResult, comparison_table, heading, turns_table
from unlost.reports.web import Differences, Transcripts, as_script
from unlost.text.plurals import counted

_FILTERS = {
    "details_lost": "unlost lacks a detail that trimming has",
    "details_gained": "unlost has a detail that trimming lacks",
    "overflowed": "the whole history does not fit",
    "failed_with_trimming": "trimming cannot make it fit",
    "failed": "unlost cannot make it fit",
    "restated": "unlost restates the task",
    "cut": "unlost cuts a message or passages",
    "left_out": "unlost leaves a message out",
}
"""The kinds of turn that the page can list, by their key in `Comparison.counts`."""

_QUESTION_CHARACTERS = 200


def report_data(result: ReplayResult, conversations: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The page's first screen. `conversations` holds the `summary` of each one that has a changed turn."""
    turns_with: Counter[str] = Counter()
    for conversation in conversations:
        turns_with.update(conversation["kinds"])
    return {
        "verdict": result.verdict,
        "heading": heading(result),
        "definitions": DEFINITIONS,
        "comparison": comparison_table(result),
        "counts": turns_table(result),
        "notes": result.notes,
        "reasons": result.reasons,
        "code": result.code,
        "samples": result.samples,
        "filters": {kind: f"{label} ({turns_with[kind]:,})" for kind, label in _FILTERS.items() if turns_with[kind]},
        "conversations": conversations,
        "limit": result.settings["window"] - result.settings["reply"],
        "colours": COLOURS,
    }


class ChangedTurns:
    """The changed turns of one conversation, each with both of its prompts."""

    def __init__(self, limit: int) -> None:
        self.figures: list[dict[str, Any]] = []
        """The turns as replay.json lists them."""
        self._limit = limit
        self._turns: list[dict[str, Any]] = []
        self._transcripts = Transcripts()
        self._histories = Differences()

    def add(self, comparison: Comparison) -> None:
        turn = comparison.turn
        prompt = turn.built.prompt if turn.built else None
        trimmed = turn.requests.get("trimmed", turn.whole)
        # A long conversation has thousands of messages that are gone, so the page works those out from the rest.
        first_kept = [item.seq for item in trimmed if item.seq][:2]
        fates = {seq: fate for seq, fate in comparison.fates.items() if fate.kind != "left_out"}
        regions = region_tokens(prompt) if prompt else {}
        self.figures.append(comparison.to_dict())
        self._turns.append(
            {
                "number": turn.number,
                "question": turn.question.text[:_QUESTION_CHARACTERS],
                "kinds": [kind for kind in _FILTERS if comparison.counts[kind]],
                "events": _events(comparison),
                "history": self._numbered(turn.whole),
                "trimming": {"question": first_kept[0], "from": first_kept[-1]},
                "fates": fates,
                "parts": self._transcripts.add(prompt),
                "without": self._side(comparison, "trimmed", _plain_regions(trimmed)),
                "with": self._side(comparison, "unlost", regions),
            }
        )

    def summary(self, index: int, name: str, turns: int) -> dict[str, Any]:
        """The conversation's line in the page's list."""
        kinds: Counter[str] = Counter()
        for turn in self._turns:
            kinds.update(turn["kinds"])
        facts = f"{len(self._turns):,} of {counted(turns, 'turn')} changed"
        return {"index": index, "name": name, "facts": facts, "kinds": kinds}

    def packed(self) -> str:
        """The turns as gzipped JSON in Base64. The page unpacks a conversation only when it is opened."""
        data = {"turns": self._turns, **self._transcripts.data()}
        compressed = gzip.compress(as_script(data).encode(), compresslevel=6, mtime=0)
        return base64.b64encode(compressed).decode()

    def _numbered(self, history: Sequence[CountedMessage]) -> list[int]:
        """In the form of `Transcripts.add`: how many parts it shares with the last history, and then its others."""
        parts = [self._transcripts.message(item, _region_of(item)) for item in history]
        return self._histories.add(parts)

    def _side(self, comparison: Comparison, way: str, regions: Mapping[str, int]) -> dict[str, Any]:
        """What stands above one of the two prompts."""
        if way in comparison.tokens:
            facts = f"{comparison.tokens[way]:,} of {self._limit:,} tokens"
        elif way == "unlost":
            facts = str(comparison.turn.error)
        else:
            facts = (
                f"Trimming cannot make this turn fit. The whole history takes {comparison.tokens['whole']:,} tokens."
            )

        used = len(comparison.details.used)
        missing = comparison.details.missing.get(way, [])
        if used:
            facts += f" · holds {used - len(missing):,} of {counted(used, 'detail')} that the reply used"
        return {"facts": facts, "missing": missing, "regions": [regions.get(region, 0) for region in COLOURS]}


def _region_of(item: CountedMessage) -> str:
    return "queue" if item.seq else "system"


def _plain_regions(messages: Sequence[CountedMessage]) -> Counter[str]:
    regions: Counter[str] = Counter()
    for item in messages:
        regions[_region_of(item)] += item.tokens
    return regions


def _events(comparison: Comparison) -> str:
    """What unlost did in a turn, for its line in the page's list."""
    counts = comparison.counts
    phrases = {
        "details_gained": f"{counted(counts['details_gained'], 'detail')} gained",
        "details_lost": f"{counted(counts['details_lost'], 'detail')} lost",
        "failed": "unlost cannot send it",
        "failed_with_trimming": "trimming cannot send it",
        "restated": "restated",
        "cut": f"{counts['cut']:,} cut",
        "quoted": f"{counts['quoted']:,} quoted",
        "left_out": f"{counts['left_out']:,} left out",
    }
    return " · ".join(phrase for kind, phrase in phrases.items() if counts[kind])
