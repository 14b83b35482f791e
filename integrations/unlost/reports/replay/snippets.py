"""Writes a replay's recommended settings as code for each framework."""

from collections.abc import Mapping
from typing import Any

from unlost.reports.replay.advice import Advice


def snippets(advice: Advice) -> dict[str, str]:
    langchain = _langchain_agent(advice) if advice.is_agent else _langchain_chat(advice)
    return {"LangChain": langchain, "LlamaIndex": _llama_index(advice)}


def _langchain_chat(advice: Advice) -> str:
    names = ["with_memory"]
    model = "model"
    if advice.strategy:
        names += ["ConsolidationCallback", "with_callbacks"]
        model = f"with_callbacks(model, {_consolidation('ConsolidationCallback', advice)})"
    lines = [
        "import unlost",
        _import_line("langchain_unlost", names, advice),
        "",
        *_memory_lines(advice, "model"),
        f"chain = with_memory({model}, memory)",
    ]
    return "\n".join(lines)


def _langchain_agent(advice: Advice) -> str:
    names = ["MemoryMiddleware"]
    middleware = ["MemoryMiddleware(memory)"]
    if advice.strategy:
        names.append("ConsolidationMiddleware")
        middleware.append(_consolidation("ConsolidationMiddleware", advice))
    lines = [
        "import unlost",
        "from langchain.agents import create_agent  # pip install langchain",
        _import_line("langchain_unlost", names, advice),
        "",
        *_memory_lines(advice, "model"),
        f"agent = create_agent(model, tools, middleware=[{', '.join(middleware)}])",
    ]
    return "\n".join(lines)


def _llama_index(advice: Advice) -> str:
    names = ["TieredMemory", "with_callbacks"]
    arguments = ["llm"]
    if advice.strategy:
        names.append("ConsolidationCallback")
        arguments.append(_consolidation("ConsolidationCallback", advice))
    lines = [
        "import unlost",
        "from llama_index.core.chat_engine import SimpleChatEngine",
        _import_line("llama_index_unlost", names, advice),
        "",
        *_memory_lines(advice, "llm"),
        "engine = SimpleChatEngine.from_defaults(",
        "    memory=TieredMemory(memory.conversation(session_id)),",
        f"    llm=with_callbacks({', '.join(arguments)}, budget=budget),",
        ")",
    ]
    return "\n".join(lines)


def _import_line(package: str, names: list[str], advice: Advice) -> str:
    if advice.summarizes:
        names = [*names, "summarizer_from"]
    return f"from {package} import {', '.join(sorted(names))}"


def _memory_lines(advice: Advice, model: str) -> list[str]:
    memory_arguments = ['"chat.db"', "budget=budget"]
    if advice.summarizes:
        memory_arguments.append(f"summarizer=summarizer_from({model})")
    memory_arguments += _keywords(advice.memory_settings)
    budget_arguments = [str(advice.window), *_keywords(advice.budget_settings)]
    return [
        f"budget = unlost.Budget({', '.join(budget_arguments)})",
        f"memory = unlost.Memory({', '.join(memory_arguments)})",
    ]


def _consolidation(class_name: str, advice: Advice) -> str:
    return f"{class_name}()" if advice.strategy == "auto" else f'{class_name}("{advice.strategy}")'


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in settings.items()]
