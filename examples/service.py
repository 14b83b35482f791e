"""A chat service for many users: streamed replies, and calls that list, show and erase their conversations.

    SERVICE_TOKENS='{"a-long-secret": "ada"}' python examples/service.py [--port 8000] [--base-url URL --model NAME]

Every call sends `Authorization: Bearer TOKEN`. The API describes itself at /docs.
"""

import json
import os
import secrets
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

import unlost
from langchain_unlost import with_memory
from support import command
from support.langchain_models import chat_model

PROMPT = ChatPromptTemplate([("system", "Reply briefly."), ("placeholder", "{history}"), ("human", "{input}")])

Limit = Annotated[int, Query(gt=0, le=200)]
Page = Annotated[int, Query(gt=0)]


def create_app(memory: unlost.Memory, model: BaseChatModel, tokens: Mapping[str, str]) -> FastAPI:
    app = FastAPI(title="Chat")
    chain = with_memory(PROMPT | model | StrOutputParser(), memory)

    def signed_in(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        """Returns the caller's name. Put your own sign-in here, and never take the name from a path or a body."""
        for token, user in tokens.items():
            if secrets.compare_digest(token.encode(), given.credentials.encode()):
                return user
        raise HTTPException(401, "Unknown token.", {"WWW-Authenticate": "Bearer"})

    User = Annotated[str, Depends(signed_in)]

    def owned(id: str, user: User) -> unlost.Conversation:
        """Returns a conversation of the caller's. Another user's gets the same 404 as one that does not exist.

        This check comes before the chain, which would start a conversation under any new id. A 404 also cannot be sent
        once the chain's stream has begun.
        """
        if id not in memory.conversations(user):
            raise HTTPException(404, "No such conversation.")
        return memory.conversation(id, user=user)

    Chat = Annotated[unlost.Conversation, Depends(owned)]

    # FastAPI runs a plain `def` in a thread, so these blocking calls leave the event loop free.
    @app.post("/conversations", status_code=201)
    def start(user: User) -> dict[str, str]:
        return {"id": memory.conversation(uuid.uuid4().hex, user=user).id}

    @app.get("/conversations")
    def conversations(user: User, limit: Limit = 20, page: Page = 1) -> list[unlost.ConversationInfo]:
        return memory.list_conversations(user, limit=limit, page=page)

    @app.post("/conversations/{id}/messages")
    async def say(chat: Chat, user: User, text: Annotated[str, Body(embed=True, min_length=1)]) -> StreamingResponse:
        reply = chain.astream({"input": text}, {"configurable": {"thread_id": chat.id, "user_id": user}})
        return StreamingResponse(reply, media_type="text/plain")

    @app.get("/conversations/{id}/messages")
    def show(chat: Chat, limit: Limit = 50, page: Page = 1) -> list[dict[str, object]]:
        return [
            {"handle": one.handle, "at": one.at, "role": one.message["role"], "content": one.message["content"]}
            for one in chat.messages(limit=limit, page=page)
        ]

    @app.delete("/conversations/{id}/messages/{handle}")
    def erase_message(chat: Chat, user: User, handle: int) -> unlost.DataReport:
        with _or_404("No such message."):
            return memory.forget(conversation=chat.id, user=user, message=handle)

    @app.delete("/conversations/{id}")
    def erase_conversation(chat: Chat, user: User) -> unlost.DataReport:
        with _or_404("No such conversation."):
            return memory.forget(conversation=chat.id, user=user)

    @app.delete("/me")
    def erase_user(user: User) -> unlost.DataReport:
        with _or_404("Nothing is stored for you."):
            return memory.forget(user=user)

    @app.exception_handler(unlost.StorageError)
    def unavailable(request: Request, error: unlost.StorageError) -> JSONResponse:
        print(error)  # The error names the database, so the caller must not see it.
        return JSONResponse({"detail": "Try again later."}, 503)

    return app


@contextmanager
def _or_404(detail: str) -> Iterator[None]:
    try:
        yield
    except unlost.ConfigurationError:
        raise HTTPException(404, detail) from None


def main(argv: list[str] | None = None) -> None:
    parser = command.parser(__doc__, database="service.db", window=2048)
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1 (%(default)s)")
    options = command.parse(parser, argv)
    try:
        tokens = dict(json.loads(os.environ["SERVICE_TOKENS"]))
    except (KeyError, TypeError, ValueError):
        parser.error('set SERVICE_TOKENS to a JSON object of tokens and their users: {"a-long-secret": "ada"}')
    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=command.tokenizer(options))
    with unlost.Memory(options.database, budget=budget) as memory:
        uvicorn.run(create_app(memory, chat_model(options), tokens), host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    command.run(main)
