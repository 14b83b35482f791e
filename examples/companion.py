"""A companion that remembers you across restarts.

    python examples/companion.py [--user NAME] [--base-url URL --model NAME]

Each start is a new conversation. What you said in earlier ones is recalled when it matches your message, and
"/remember TEXT" saves a note that stays in view in all of them. Neither needs a model that can call tools.
"""

import uuid

from langchain_core.prompts import ChatPromptTemplate

import unlost
from langchain_unlost import embedder_from, with_memory
from support import command
from support.langchain_models import MiniLMEmbeddings, chat_model

PROMPT = ChatPromptTemplate(
    [
        ("system", "You are a friendly companion. Reply briefly, and use what the user has told you before."),
        ("placeholder", "{history}"),
        ("human", "{input}"),
    ]
)


def remember(chat: unlost.Conversation, note: str) -> None:
    """Adds a note to the block of text that is in every prompt of this user."""
    try:
        chat.blocks.append("human", note)
        print(f"My notes:\n{chat.blocks['human']}")
    except unlost.BlockError as error:
        print(error)


def main(argv: list[str] | None = None) -> None:
    parser = command.parser(__doc__, database="companion.db", window=2048)
    parser.add_argument("--user", default="me", help="whose memory it is; users see nothing of each other's")
    options = command.parse(parser, argv)

    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=command.tokenizer(options))
    embedder = embedder_from(MiniLMEmbeddings())
    with unlost.Memory(options.database, budget=budget, embedder=embedder, recall_scope="user") as memory:
        companion = with_memory(PROMPT | chat_model(options), memory)
        print("Welcome back." if memory.conversations(options.user) else "Hello. Tell me about yourself.")
        chat = memory.conversation(str(uuid.uuid4()), user=options.user)
        chat.blocks.define("human", shared=True)  # A shared block keeps its text from earlier conversations.
        config = {"configurable": {"thread_id": chat.id, "user_id": chat.user}}
        for line in command.questions():
            first_word, _, note = line.partition(" ")
            if first_word == "/remember":
                remember(chat, note)
            else:
                print(companion.invoke({"input": line}, config).text)


if __name__ == "__main__":
    command.run(main)
