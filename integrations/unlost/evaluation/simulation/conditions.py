"""Plays one task under each condition. Strategies go through `unlost.consolidate`, as an app's turns do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from unlost.consolidation.wording import Strategy, Wording
from unlost.evaluation.request import Reply
from unlost.evaluation.simulation.tasks import Task, ToolUse
from unlost.request.standalone import consolidate

Condition = Literal["full", "concat", "sharded", "auto", "recap", "snowball", "restart", "rewrite"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)

Messages = list[dict[str, Any]]
Ask = Callable[[Messages, int], Reply]
"""From a prompt and a limit on the reply's tokens."""

_NO_TIMEOUT = 7 * 24 * 3600.0  # The endpoint has a timeout of its own, which fails the run rather than the rewrite.
_REWRITE_ROOM = 2


class Placeholder(Reply):
    """Stands for a reply that has not been asked for, while a run's cost is estimated."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """How one conversation ended. Tokens are those of prompts and replies, the rewriter's included."""

    prompt: Messages
    reply: Reply
    last_turn_tokens: int
    total_tokens: int


@dataclass(frozen=True, slots=True)
class Player:
    """Holds conversations with one model.

    A strategy fires on the last turn alone unless `every_turn` is set, so its earlier turns are those of SHARDED.
    Snowball, which is defined by restating all along, always fires on every turn.
    """

    ask: Ask
    max_tokens: int
    every_turn: bool
    wording: Wording | None

    def play(self, task: Task, condition: Condition) -> Conversation:
        history: Messages = [{"role": "system", "content": task.system}] if task.system else []
        if condition == "full" or condition == "concat":
            text = task.question if condition == "full" else _concatenated(task)
            return self._turn([*history, {"role": "user", "content": text}], None, spent=0)
        strategy = None if condition == "sharded" else condition
        early = strategy if self.every_turn or strategy == "snowball" else None
        *earlier, last = task.shards
        spent = 0
        for shard in earlier:
            history.append({"role": "user", "content": shard.text})
            if shard.tool:
                history += _tool_messages(shard.tool, f"call{len(history):05}")
            reply = shard.reply
            if reply is None:
                turn = self._turn(history, early, spent=spent)
                reply, spent = turn.reply.text, turn.total_tokens
            history.append({"role": "assistant", "content": reply})
        return self._turn([*history, {"role": "user", "content": last.text}], strategy, spent=spent)

    def _turn(self, history: Messages, strategy: Strategy | None, *, spent: int) -> Conversation:
        rewrites: list[Reply] = []
        prompt = list(history) if strategy is None else self._consolidated(history, strategy, rewrites)
        reply = self.ask(prompt, self.max_tokens)
        tokens = sum(one.prompt_tokens + one.completion_tokens for one in (*rewrites, reply))
        return Conversation(prompt, reply, tokens, spent + tokens)

    def _consolidated(self, history: Messages, strategy: Strategy, rewrites: list[Reply]) -> Messages:
        failures: list[BaseException] = []

        def rewriter(prompt: str) -> str:
            try:
                rewrites.append(self.ask([{"role": "user", "content": prompt}], _REWRITE_ROOM * self.max_tokens))
            except BaseException as failure:
                failures.append(failure)
                return "(failed)"
            if isinstance(rewrites[-1], Placeholder):  # Filler words would be refused as a rewrite.
                said = (message["content"] for message in history if message["role"] == "user")
                return " ".join(text for text in said if text in prompt)
            return rewrites[-1].text

        prompt = consolidate(
            history,
            strategy,
            wording=self.wording,
            rewriter=rewriter if strategy == "rewrite" else None,
            timeout=_NO_TIMEOUT,
        )
        if failures:
            # The plugin would fall back to restart, and an outage would be measured as if it were the strategy.
            raise failures[0]
        return prompt


def in_asking_order(conditions: Sequence[Condition]) -> list[Condition]:
    """An order in which prompts share long prefixes with the one before, which a server's cache rewards."""
    order = ("sharded", "auto", "recap", "snowball", "restart", "full", "concat", "rewrite")
    return sorted(conditions, key=order.index)


def _tool_messages(tool: ToolUse, call_id: str) -> Messages:
    call = {"id": call_id, "type": "function", "function": {"name": tool.name, "arguments": tool.arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": tool.result},
    ]


def _concatenated(task: Task) -> str:
    lines = []
    for shard in task.shards:
        lines.append(f"- {shard.text}")
        if shard.reply is not None:
            lines.append(f"- (You answered: {' '.join(shard.reply.split())})")
    return "\n".join(lines)
