"""What a replay found, and the tables that show it in the terminal and on the page."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from unlost.evaluation.output import table
from unlost.reports.replay.figures import change, share
from unlost.text.plurals import counted

Table = list[tuple[str, ...]]
"""A header, and then rows of text that is ready to show."""

DEFINITIONS = (
    "A turn is one call of the model. Trimming drops the oldest messages that do not fit. A detail is an id, figure, "
    "name or line of code that a recorded reply took from an earlier message."
)

_LINE_WIDTH = 100


@dataclass(frozen=True)
class ReplayResult:
    """What `replay` found. Print it to get the report that `unlost replay` prints.

    A turn is one call of the model, so an agent's answer takes several turns. `tokens`, `bill` and `details_in_prompt`
    add up the `compared` turns, and have a key for each way of sending them:

    - `"whole"` is the whole history, as if the window had no end.
    - `"trimmed"` drops the oldest messages that do not fit.
    - `"batched"` drops half of the history whenever it does not fit.
    - `"unlost"` is the prompt that unlost builds.

    Attributes:
        verdict: One sentence that says whether unlost does better than trimming.
        settings: The window, the cache's prices and unlost's settings that the replay used.
        conversations: The number of conversations that were played.
        turns: The number of turns that were played.
        compared: The number of turns that both trimming and unlost can send.
        overflowed: The number of turns whose whole history does not fit the window.
        failed: The number of turns that unlost cannot make fit.
        failed_with_trimming: The number of turns that trimming cannot make fit.
        restated: The number of turns in which consolidation restated the user's task.
        cut: The number of turns in which unlost shortened a message or dropped a retrieved passage.
        left_out: The number of turns in which unlost's prompt holds nothing of some earlier message.
        shortened_with_room: The number of turns in which unlost shortened the history although all of it fitted.
        details_used: How many ids, figures, names and lines of code the recorded replies took from earlier messages.
        details_in_prompt: For each way, how many of those details stood in the prompt for the reply that used them.
        tokens: For each way, the input tokens that were sent. This is the bill if there is no prompt cache.
        bill: The cost of each way in uncached input tokens, under an `"automatic"` cache such as OpenAI's and under
            one with `"breakpoints"` such as Anthropic's. Read it as `bill["automatic"]["unlost"]`.
        reasons: The reasons for the recommended settings.
        code: The recommended settings as code, under the keys `"LangChain"` and `"LlamaIndex"`.
        samples: The turns that `model` answered. Each has the `"question"`, the `"recorded"` reply, and the model's
            replies `"without"` unlost, which is to the trimmed history, and `"with"` it.
        notes: What the replay assumed, and what it could not read.

    ```python
    import json
    from pathlib import Path

    from unlost.replay import replay

    messages = [{"role": "user", "content": "Where is my order?"}, {"role": "assistant", "content": "On its way."}]
    Path("history.jsonl").write_text(json.dumps({"id": "c1", "messages": messages}))

    result = replay("history.jsonl", window=8192, progress=False)
    print(result.turns, result.overflowed)
    print(result.verdict)
    ```

    ```output
    1 0
    unlost would make no difference: every turn fits the window, and none is shortened or restated.
    ```
    """

    verdict: str
    settings: Mapping[str, Any]
    conversations: int
    turns: int
    compared: int
    overflowed: int
    failed: int
    failed_with_trimming: int
    restated: int
    cut: int
    left_out: int
    shortened_with_room: int
    details_used: int
    details_in_prompt: Mapping[str, int]
    tokens: Mapping[str, int]
    bill: Mapping[str, Mapping[str, int]]
    reasons: Sequence[str]
    code: Mapping[str, str]
    samples: Sequence[Mapping[str, Any]]
    notes: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        """Returns every attribute as JSON data, as replay.json holds it.

        ```python
        import json
        from pathlib import Path

        from unlost.replay import replay

        Path("history.jsonl").write_text(json.dumps([{"role": "user", "content": "Where is my order?"}]))

        figures = replay("history.jsonl", window=8192, progress=False).to_dict()
        print(figures["settings"]["window"], list(figures["bill"]))
        ```

        ```output
        8192 ['automatic', 'breakpoints']
        ```
        """
        return asdict(self)

    def __str__(self) -> str:
        sections = [
            textwrap.fill(self.verdict, _LINE_WIDTH),
            _as_text(comparison_table(self)),
            textwrap.fill(f"{heading(self)} {DEFINITIONS}", _LINE_WIDTH),
            _as_text(turns_table(self)),
            _bullets("Notes", self.notes),
            _bullets("Recommended settings", self.reasons),
            *(f"# {framework}\n{code}" for framework, code in self.code.items()),
        ]
        return "\n\n".join(section for section in sections if section)


def heading(result: ReplayResult) -> str:
    played = f"{counted(result.turns, 'turn')} of {counted(result.conversations, 'conversation')}"
    window = result.settings["window"]
    reply = result.settings["reply"]
    return f"Played {played} in a window of {window:,} tokens, with {reply:,} kept for the reply."


def comparison_table(result: ReplayResult) -> Table:
    """unlost beside trimming. It is empty if no turn can be sent both ways."""
    if not result.compared:
        return []
    rows: Table = [("Compared", "trimming", "unlost", "change")]
    if result.details_used:
        theirs = result.details_in_prompt["trimmed"]
        ours = result.details_in_prompt["unlost"]
        rows.append(
            (
                f"Details in the prompt, of {result.details_used:,} used",
                f"{theirs:,} ({share(theirs, result.details_used)})",
                f"{ours:,} ({share(ours, result.details_used)})",
                "same" if ours == theirs else f"{ours - theirs:+,}",
            )
        )
    bills = {
        "Bill with no cache": result.tokens,
        "Bill with an automatic cache (OpenAI)": result.bill["automatic"],
        "Bill with cache breakpoints (Anthropic)": result.bill["breakpoints"],
    }
    for name, bill in bills.items():
        rows.append((name, f"{bill['trimmed']:,}", f"{bill['unlost']:,}", change(bill["trimmed"], bill["unlost"])))
    return rows


def turns_table(result: ReplayResult) -> Table:
    """How often each thing happened. It is empty if none did."""
    counts = {
        "The whole history does not fit": result.overflowed,
        "Trimming cannot make it fit": result.failed_with_trimming,
        "unlost cannot make it fit": result.failed,
        "unlost restates the task": result.restated,
        "unlost cuts a message or passages": result.cut,
        "unlost leaves a message out": result.left_out,
        "unlost shortens a history that fits": result.shortened_with_room,
    }
    rows: Table = [(name, f"{count:,}", share(count, result.turns)) for name, count in counts.items() if count]
    return [("Turns in which", "count", "share"), *rows] if rows else []


def _as_text(rows: Table) -> str:
    return table(rows[0], rows[1:]) if rows else ""


def _bullets(title: str, sentences: Sequence[str]) -> str:
    items = [
        textwrap.fill(sentence, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        for sentence in sentences
    ]
    return "\n".join([f"{title}:", *items])
