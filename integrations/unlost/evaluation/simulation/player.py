"""Plays one task under one condition. A strategy goes through `unlost.consolidate`, as an app's turn does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from unlost.consolidation.wording import Strategy, Wording
from unlost.evaluation.request import Reply
from unlost.evaluation.simulation.conditions import Condition
from unlost.evaluation.simulation.tasks import Task, ToolUse
from unlost.request.standalone import consolidate

Messages = list[dict[str, Any]]
Ask = Callable[[Messages, int], Reply]
"""Returns the model's reply to a prompt, within a limit on the reply's tokens."""

# The endpoint has a timeout of its own. That one fails the run, where the plugin's would quietly skip the rewrite.
_NO_TIMEOUT = 7 * 24 * 3600.0
_REWRITE_LIMIT_FACTOR = 2


class Placeholder(Reply):
    """Stands in for a reply that has not been asked for, while a run's cost is estimated."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """The last prompt and reply of a conversation, and its cost. Tokens include the rewriter's."""

    prompt: Messages
    reply: Reply
    last_turn_tokens: int
    total_tokens: int


@dataclass(frozen=True, slots=True)
class Player:
    """Holds conversations with one model.

    Unless `every_turn` is set, a strategy acts only on the last turn, so that its earlier turns are those of "sharded"
    and come from the cache. Snowball is defined by restating all along, so it always acts on every turn.
    """

    ask: Ask
    max_tokens: int
    every_turn: bool
    wording: Wording | None

    def play(self, task: Task, condition: Condition) -> Conversation:
        history: Messages = []
        if task.system:
            history.append({"role": "system", "content": task.system})
        if condition == "full":
            return self._take_turn([*history, {"role": "user", "content": task.question}], strategy=None)
        if condition == "concat":
            return self._take_turn([*history, {"role": "user", "content": _as_one_list(task)}], strategy=None)
        if condition == "sharded":
            return self._play_shards(task, history, strategy=None)
        return self._play_shards(task, history, strategy=condition)

    def _play_shards(self, task: Task, history: Messages, strategy: Strategy | None) -> Conversation:
        acts_on_every_turn = self.every_turn or strategy == "snowball"
        early_strategy = strategy if acts_on_every_turn else None
        *early_shards, last_shard = task.shards
        early_tokens = 0
        for shard in early_shards:
            history.append({"role": "user", "content": shard.text})
            if shard.tool:
                history += _tool_messages(shard.tool, call_id=f"call{len(history):05}")
            reply = shard.reply
            if reply is None:
                turn = self._take_turn(history, early_strategy)
                reply = turn.reply.text
                early_tokens += turn.total_tokens
            history.append({"role": "assistant", "content": reply})

        history.append({"role": "user", "content": last_shard.text})
        last_turn = self._take_turn(history, strategy)
        return replace(last_turn, total_tokens=early_tokens + last_turn.total_tokens)

    def _take_turn(self, history: Messages, strategy: Strategy | None) -> Conversation:
        """Asks for the next reply. The tokens in the result are those of this turn alone."""
        if strategy is None:
            prompt, rewriter_tokens = list(history), 0
        else:
            prompt, rewriter_tokens = self._consolidate(history, strategy)
        reply = self.ask(prompt, self.max_tokens)
        tokens = rewriter_tokens + reply.total_tokens
        return Conversation(prompt, reply, last_turn_tokens=tokens, total_tokens=tokens)

    def _consolidate(self, history: Messages, strategy: Strategy) -> tuple[Messages, int]:
        """Returns the prompt that a strategy makes of the history, and the tokens that its rewriter used."""
        rewrites: list[Reply] = []
        failures: list[BaseException] = []

        def rewriter(prompt: str) -> str:
            try:
                rewrite = self.ask([{"role": "user", "content": prompt}], _REWRITE_LIMIT_FACTOR * self.max_tokens)
            except BaseException as failure:
                failures.append(failure)
                return "(failed)"
            rewrites.append(rewrite)
            if isinstance(rewrite, Placeholder):
                # The plugin would reject a placeholder's filler as a rewrite, so the user's own words stand in.
                user_texts = [message["content"] for message in history if message["role"] == "user"]
                return " ".join(text for text in user_texts if text in prompt)
            return rewrite.text

        prompt = consolidate(
            history,
            strategy,
            wording=self.wording,
            rewriter=rewriter if strategy == "rewrite" else None,
            timeout=_NO_TIMEOUT,
        )
        if failures:
            # The plugin falls back to "restart" when its rewriter fails, which would be measured as "rewrite".
            raise failures[0]
        return prompt, sum(rewrite.total_tokens for rewrite in rewrites)


def _tool_messages(tool: ToolUse, call_id: str) -> Messages:
    call = {"id": call_id, "type": "function", "function": {"name": tool.name, "arguments": tool.arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": tool.result},
    ]


def _as_one_list(task: Task) -> str:
    lines = []
    for shard in task.shards:
        lines.append(f"- {shard.text}")
        if shard.reply is not None:
            one_line = " ".join(shard.reply.split())
            lines.append(f"- (You answered: {one_line})")
    return "\n".join(lines)
