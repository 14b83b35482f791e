"""An agent of either framework that reads every page of a document, with a scripted model and summarizer."""

import asyncio
import re

import pytest

REQUEST = "Read all of the survey and list every leak."
FINDING = re.compile(r"Valve \d+ has a leak\.")


def findings_in(text):
    return list(dict.fromkeys(FINDING.findall(text)))


def survey(chat, pages, leaking):
    """Archives a document of so many pages, with a finding in the middle of the `leaking` ones. Returns those."""
    lines = [
        f"Valve {number} was opened, cleaned and found to be in good order."
        for number in range(1000, 1000 + 200 * pages)
    ]
    chat.archive.add("\n".join(lines), name="survey")
    kept, findings = [], []
    for number in range(1, pages + 1):
        page = chat.archive.read("survey", number).text.splitlines()
        if number in leaking:
            findings.append(f"Valve {number} has a leak.")
            page[len(page) // 2] = f"{findings[-1]} It was opened and cleaned."
        kept += page
    chat.archive.add("\n".join(kept[:-3]), name="survey")
    assert chat.archive.read("survey").total == pages
    return findings


class Summarizer:
    """It keeps findings only if it sees the request for them, and stops at the size that it is given."""

    def __init__(self):
        self.prompts = []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        findings = findings_in(prompt) if REQUEST in prompt else []
        words = " ".join(["The user had a survey of valves read.", *findings]).split()
        return " ".join(words[: int(re.search(r"at most (\d+) words", prompt)[1])])


class Reader:
    """Asks for each page in turn, and then answers with the findings in its last prompt."""

    def __init__(self, pages, *, takes_notes=False, at_once=1):
        self.waiting, self.takes_notes, self.at_once = list(range(1, pages + 1)), takes_notes, at_once

    def reply(self, texts):
        """What it says, and the arguments of its calls by their ids."""
        pages, self.waiting = self.waiting[: self.at_once], self.waiting[self.at_once :]
        if not pages:
            return " ".join(findings_in("\n".join(texts))), {}
        said = " ".join(findings_in(texts[-1])) if self.takes_notes else ""
        return said, {f"call_{page}": {"handle": "survey", "page": page} for page in pages}


def in_langchain(memory, chat, reader):
    pytest.importorskip("langchain.agents.middleware")
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage

    from langchain_unlost import MemoryMiddleware
    from tests.langchain_unlost.fakes import RecordingModel, text

    def script(sent):
        said, calls = reader.reply([text(message) for message in sent])
        return AIMessage(said, tool_calls=[{"name": "read_result", "args": calls[id], "id": id} for id in calls])

    agent = create_agent(RecordingModel(script=script), middleware=[MemoryMiddleware(memory, tools=True)])
    config = {"configurable": {"thread_id": chat.id}, "recursion_limit": 10_000}
    return text(agent.invoke({"messages": [("user", REQUEST)]}, config)["messages"][-1])


def in_llama_index(memory, chat, reader):
    pytest.importorskip("llama_index.core", minversion="0.14")
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.llms import ChatMessage
    from llama_index.core.tools import ToolSelection

    from llama_index_unlost import TieredMemory, memory_tools, with_callbacks
    from tests.llama_index_unlost.fakes import ScriptedLLM

    def script(sent):
        said, calls = reader.reply([message.get("content") or "" for message in sent])
        chosen = [ToolSelection(tool_id=id, tool_name="read_result", tool_kwargs=calls[id]) for id in calls]
        return ChatMessage(said, role="assistant", additional_kwargs={"tool_calls": chosen})

    async def run():
        agent = FunctionAgent(tools=memory_tools(chat), llm=with_callbacks(ScriptedLLM(default=script)))
        return str(await agent.run(REQUEST, memory=TieredMemory(chat), max_iterations=10_000))

    return asyncio.run(run())


AGENTS = [in_langchain, in_llama_index]
