"""The settings that a replay's figures call for, as code."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unlost.reports.replay.playing import App
from unlost.reports.replay.tally import Tally
from unlost.text.plurals import counted

_LANGCHAIN = """\
import unlost
from langchain.agents import create_agent
from langchain_unlost import {imports}

{setup}
agent = create_agent(model, tools, middleware=[{plugins}])"""
_LLAMA_INDEX = """\
import unlost
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index_unlost import {imports}

{setup}
engine = SimpleChatEngine.from_defaults(
    memory=TieredMemory(memory.conversation(session_id)),
    llm=with_callbacks(llm, {plugins}budget=budget),
)"""


class Advice(NamedTuple):
    reasons: list[str]
    code: dict[str, str]
    """For each framework."""


def advise(tally: Tally, app: App, strategy: str | None) -> Advice:
    budget, counts, settings, reasons = app.budget, tally.counts, dict(app.memory), []
    reply = budget.reply
    if counts["overflowed"]:
        reasons.append(
            f"Memory keeps {counted(counts['overflowed'], 'turn')} within the window that would have overflowed it."
        )
    else:
        reasons.append(
            f"No turn overflows: the largest takes {tally.largest_prompt:,} of {budget.max_tokens:,} tokens. These "
            "conversations do not need memory in order to fit."
        )
    if counts["failed"]:
        reasons.append(
            f"In {counted(counts['failed'], 'turn')} the fixed parts leave no room. "
            "Shorten them, or use a larger window."
        )
    if (wanted := min(_rounded(tally.long_reply), budget.window // 2)) > reply and tally.long_reply > reply:
        reply = wanted
        reasons.append(f"99% of replies take up to {tally.long_reply:,} tokens, so keep {reply:,} free for one.")
    if tally.largest_result_with_room:
        settings["result_tokens"] = _rounded(tally.largest_result_with_room)
        reasons.append(
            "Tool results were cut in turns that had room for them. A higher result_tokens keeps them whole."
        )
    summarizes = bool(counts["left_out"])
    if summarizes:
        reasons.append(
            "Old turns leave the prompt, so let a model summarize them. The replay's summaries only quote, and its "
            "bills do not include a summarizer's calls."
        )
    if counts["recalled"] and tally.bill["unlost", "automatic"] > tally.bill["trimmed", "automatic"]:
        reasons.append(
            "Recalled messages are paid for in full in each turn. Replay with a lower recall to see the saving."
        )
    if strategy:
        restated = f"Consolidation restates {counted(counts['restated'], 'turn')}. `unlost simulate` measures the gain."
        reasons.append(
            restated if counts["restated"] else "Consolidation never acts on these conversations, so it is left out."
        )
    tokenizer = {"tokenizer": budget.tokenizer} if isinstance(budget.tokenizer, str) else {}

    def code(template: str, model: str, names: list[str], plugins: str) -> str:
        summarizer = f", summarizer=summarizer_from({model})" * summarizes
        setup = (
            f"budget = unlost.Budget({budget.window}, reply={reply}{_keywords(tokenizer)})\n"
            f'memory = unlost.Memory("chat.db", budget=budget{summarizer}{_keywords(settings)})'
        )
        imports = ", ".join(sorted([*names, *["summarizer_from"] * summarizes]))
        return template.format(imports=imports, setup=setup, plugins=plugins)

    on, chosen = bool(counts["restated"]), "" if strategy == "auto" else f'"{strategy}"'
    middleware = "MemoryMiddleware(memory)" + f", ConsolidationMiddleware({chosen})" * on
    callback = f"ConsolidationCallback({chosen}), " * on
    langchain = code(_LANGCHAIN, "model", ["MemoryMiddleware", *["ConsolidationMiddleware"] * on], middleware)
    llama_index = code(
        _LLAMA_INDEX, "llm", ["TieredMemory", "with_callbacks", *["ConsolidationCallback"] * on], callback
    )
    return Advice(reasons, {"LangChain": langchain, "LlamaIndex": llama_index})


def _keywords(settings: Mapping[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in settings.items())


def _rounded(tokens: int) -> int:
    return -(-tokens // 100) * 100
