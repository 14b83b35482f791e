"""Chat about a folder of text, with all the plugins sharing one budget.

    python examples/rag_chat.py [FOLDER] [--framework llama-index] [--base-url URL --model NAME]

It needs no key and no server: a small model runs in this process. Run it again, in either framework, and the
conversation goes on. The two apps are rag_langchain.py and rag_llama_index.py.
"""

from pathlib import Path

import unlost
from support import command, files, minilm
from support.collection import open_collection


def main(argv: list[str] | None = None) -> None:
    parser = command.parser(__doc__, database="rag_chat.db", window=2048)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent.parent / "docs")
    parser.add_argument("--framework", choices=["langchain", "llama-index"], default="langchain")
    parser.add_argument("--conversation", default="main", help="a new name starts a new conversation")
    options = command.parse(parser, argv)
    texts = files.read_folder(options.folder)
    if options.framework == "langchain":
        from rag_langchain import build
    else:
        from rag_llama_index import build

    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=command.tokenizer(options))
    with (
        unlost.Memory(options.database, budget=budget, embedder=minilm.embed) as memory,
        open_collection(f"{options.database}.documents.qdrant", options.framework) as collection,
    ):
        ask = build(options, texts, collection, memory, budget)
        earlier = memory.conversation(options.conversation).history()
        if earlier:
            print(f"Resuming after {len(earlier)} messages.")
        print(f"Ask about {options.folder}. Ctrl-C ends the chat.")
        for question in command.questions():
            answer = ask(question)
            print(answer.text)
            tokens = f"prompt {answer.prompt_tokens} of {budget.max_tokens} tokens, reply {answer.reply_tokens}"
            distinct_sources = ", ".join(dict.fromkeys(answer.sources))
            print(f"[{tokens}; passages from {distinct_sources}]")


if __name__ == "__main__":
    command.run(main)
