"""An agent answers questions about a document far larger than its window.

    python examples/long_document.py FILE --base-url URL --model NAME [--framework llama-index] [--paste]

The agent searches and reads the document through the memory tools. Ask it to go through every page, and what it finds
on the first ones reaches its answer through the summaries. With --paste the whole text is sent with the first question
instead, and the prompt keeps the parts that the question asks about.

It needs an OpenAI-compatible API whose model calls tools well. The small local model of the other examples does not.
"""

import asyncio
import uuid
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import unlost
from support import command, files, minilm

INSTRUCTIONS = (
    "Answer questions about the document {name!r}, which is in your archive and has {pages} pages. Search the archive, "
    "read the pages that you need with read_result, and say on which page you found the answer."
)
MOST_STEPS = 1000


def summarizer(options: Namespace) -> Callable[..., object]:
    """Returns the agent's own model as memory's summarizer."""
    if options.framework == "langchain":
        from langchain_unlost import summarizer_from
        from support.langchain_models import chat_model
    else:
        from llama_index_unlost import summarizer_from
        from support.llama_index_models import chat_model
    return summarizer_from(chat_model(options))


def langchain_agent(options: Namespace, memory: unlost.Memory, chat: unlost.Conversation) -> Callable[[str], str]:
    from langchain.agents import create_agent

    from langchain_unlost import MemoryMiddleware
    from support.langchain_models import chat_model

    agent = create_agent(chat_model(options), middleware=[MemoryMiddleware(memory, tools=True)])
    config = {"configurable": {"thread_id": chat.id, "user_id": chat.user}, "recursion_limit": 4 * MOST_STEPS}

    def ask(question: str) -> str:
        state = agent.invoke({"messages": [("user", question)]}, config)
        return state["messages"][-1].text

    return ask


def llama_index_agent(options: Namespace, memory: unlost.Memory, chat: unlost.Conversation) -> Callable[[str], str]:
    from llama_index.core.agent.workflow import FunctionAgent

    from llama_index_unlost import TieredMemory, memory_tools, with_callbacks
    from support.llama_index_models import chat_model

    async def ask(question: str) -> str:
        # with_callbacks lets memory fit each step of a run. The model is made here, as it belongs to one event loop.
        agent = FunctionAgent(tools=memory_tools(chat), llm=with_callbacks(chat_model(options)))
        return str(await agent.run(question, memory=TieredMemory(chat), max_iterations=MOST_STEPS))

    return lambda question: asyncio.run(ask(question))


def tool_calls_since(chat: unlost.Conversation, message_count: int) -> list[dict[str, str]]:
    calls = []
    for message in chat.history()[message_count:]:
        calls += [call["function"] for call in message.get("tool_calls", ())]
    return calls


def main(argv: list[str] | None = None) -> None:
    agents = {"langchain": langchain_agent, "llama-index": llama_index_agent}
    parser = command.parser(__doc__, database="long_document.db", window=4096)
    parser.add_argument("file", type=Path, help="a text file of any length")
    parser.add_argument("--framework", choices=agents, default="langchain")
    parser.add_argument("--paste", action="store_true", help="send the text with the first question")
    options = command.parse(parser, argv)
    if not options.base_url:
        parser.error("this example needs a model that calls tools: pass --base-url and --model")
    text = files.read_file(options.file)

    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=command.tokenizer(options))
    with unlost.Memory(
        options.database, budget=budget, embedder=minilm.embed, summarizer=summarizer(options)
    ) as memory:
        # An archive belongs to a user. Each file gets a user of its own, so that a search finds only this document.
        chat = memory.conversation(str(uuid.uuid4()), user=f"reader of {options.file.name}")
        name = chat.archive.add(text, name=options.file.name)
        pages = chat.archive.read(name).total
        chat.instructions = INSTRUCTIONS.format(name=name, pages=pages)
        print(f"{name} has {budget.counter.text(text)} tokens in {pages} pages. A prompt holds {budget.max_tokens}.")

        ask = agents[options.framework](options, memory, chat)
        pasted = f"{text}\n\n" if options.paste else ""
        for question in command.questions():
            message_count = len(chat.history())
            answer = ask(pasted + question)
            calls = tool_calls_since(chat, message_count)
            for call in calls:
                print(f"[{call['name']} {call['arguments']}]")
            print(answer)
            if not calls and not options.paste:
                print("[The model called no tool, so it read nothing for this answer.]")
            pasted = ""  # The text is sent only with the first question.


if __name__ == "__main__":
    command.run(main)
