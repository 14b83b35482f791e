"""The settings that a replay's figures call for, with the reasons for them."""

import math
from dataclasses import dataclass
from typing import Any

from unlost.reports.replay.tally import Tally
from unlost.text.plurals import counted


@dataclass(frozen=True)
class Advice:
    """How to set unlost up for the app that was replayed."""

    reasons: list[str]
    window: int
    budget_settings: dict[str, Any]
    memory_settings: dict[str, Any]
    summarizes: bool
    strategy: str | None
    """The consolidation strategy, or None if the app needs none."""
    is_agent: bool


def advise(tally: Tally) -> Advice:
    app = tally.app
    turns_with = tally.turns_with
    reasons = _about_fitting(tally)

    budget_settings: dict[str, Any] = {"reply": app.budget.reply}
    room_for_reply = min(_rounded_up(tally.long_reply), app.budget.window // 2)
    if min(tally.long_reply, room_for_reply) > app.budget.reply:
        budget_settings["reply"] = room_for_reply
        reasons.append(f"99% of replies take up to {tally.long_reply:,} tokens, so keep {room_for_reply:,} free.")
    if isinstance(app.budget.tokenizer, str):
        budget_settings["tokenizer"] = app.budget.tokenizer

    memory_settings = dict(app.memory_settings)
    if tally.largest_result_cut_with_room:
        memory_settings["result_tokens"] = _rounded_up(tally.largest_result_cut_with_room)
        reasons.append(
            "Tool results were cut in turns that had room for them. A higher result_tokens keeps them whole."
        )

    summarizes = turns_with["left_out"] > 0
    if summarizes:
        reasons.append(
            "Old messages leave the prompt, so let your model summarize them. The replay writes no summaries, and its "
            "bills include no calls of a summarizer."
        )
    if turns_with["recalled"] and tally.bill["unlost", "automatic"] > tally.bill["trimmed", "automatic"]:
        reasons.append("Recalled messages are never cached. Replay with a lower --recall to see what that would save.")

    if turns_with["restated"]:
        reasons.append(
            f"Consolidation restates {counted(turns_with['restated'], 'turn')}. The replay counts what that costs, and "
            "`unlost simulate` measures what it gains."
        )
    elif app.strategy:
        reasons.append("Consolidation never acts on these conversations, so the code leaves it out.")

    return Advice(
        reasons=reasons,
        window=app.budget.window,
        budget_settings=budget_settings,
        memory_settings=memory_settings,
        summarizes=summarizes,
        strategy=app.strategy if turns_with["restated"] else None,
        is_agent=bool(app.tools or turns_with["tool_call"]),
    )


def _about_fitting(tally: Tally) -> list[str]:
    turns_with = tally.turns_with
    reasons = []
    if not turns_with["overflowed"]:
        reasons.append(
            f"No turn overflows: the largest takes {tally.largest_prompt:,} of {tally.app.budget.max_tokens:,} tokens. "
            "These conversations do not need memory in order to fit."
        )
    if turns_with["made_to_fit"]:
        kept = counted(turns_with["made_to_fit"], "turn")
        reasons.append(f"Memory keeps {kept} within the window that would have overflowed it.")
    if turns_with["failed"]:
        reasons.append(
            f"In {counted(turns_with['failed'], 'turn')}, the parts that cannot be cut, such as the instructions and "
            "tools, leave no room. Shorten them, or use a larger window."
        )
    return reasons


def _rounded_up(tokens: int) -> int:
    return math.ceil(tokens / 100) * 100
