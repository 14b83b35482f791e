"""What test_pass_through.py sends: seeded chats, and doubles that record every request and refuse none.

Whatever is named "hologram" is invented. It stands for what providers will add after unlost is released.
"""

import base64
import json
import random
from dataclasses import dataclass, field

from tests.providers.chats import PIXEL, picture, with_picture
from tests.providers.double import Double, prose
from tests.unlost.consolidation.chats import assistant, system, user


def encoded(data):
    return base64.b64encode(data).decode()


PDF = encoded(b"%PDF-1.4\n1 0 obj\n<< /Type /Page >>\nendobj\n%%EOF\n")
SCREENSHOT = f"data:image/png;base64,{PIXEL}"
# If this were counted as text, it would be over the tests' budget.
DRAWING = encoded(picture() + random.Random(0).randbytes(30_000))
SOURCE = {"url": "https://example.com/ferries", "title": "Ferries"}
TOKENS_READ_BY_A_SEARCH = 12_000
OUTPUT_TOKENS = 60
KEYS = ["kiln", "orchard"]


# The doubles


class Recorder(Double):
    """Keeps each body in `accepted`. A subclass words the replies in its provider's format.

    If the first request offers the tool `look`, the model calls it twice at once. Every other reply is an answer.
    A reply has signed reasoning if the API has such a thing, and the first answer also has the chat's `extras`.
    """

    def start_again(self, extras):
        self.accepted = []
        self.rng = random.Random(0)
        self.extras = extras
        self.stored_tokens = {None: 0}

    def answer(self, body):
        size = self.tokens(body)
        tools = body.get("tools") or body.get("toolConfig")
        if self.number == 1 and '"look"' in json.dumps(tools):
            return self.reply(body, self.calls(), size)

        extras, self.extras = self.extras, []
        if "search" in extras:
            size += TOKENS_READ_BY_A_SEARCH
        text = prose(self.rng, 40)
        return self.reply(body, self.says(text, extras), size)

    @property
    def signature(self):
        return encoded(f"signature {self.number}".encode())


class ChatRecorder(Recorder):
    def calls(self):
        return parallel_calls("call")

    def says(self, text, extras):
        message = assistant(text)
        if "search" in extras:
            citation = {**SOURCE, "start_index": 0, "end_index": 5}
            message["annotations"] = [{"type": "url_citation", "url_citation": citation}]
        if "hologram" in extras:
            message["content"] = [{"type": "text", "text": text}, {"type": "hologram", "depth": 3}]
        return message

    def reply(self, body, message, size):
        reason = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": f"chat-{self.number}",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": size, "completion_tokens": OUTPUT_TOKENS, "total_tokens": size + OUTPUT_TOKENS},
        }


class ResponsesRecorder(Recorder):
    def calls(self):
        items = []
        for key in KEYS:
            call = {"type": "function_call", "id": f"fc_{key}", "call_id": f"call_{key}", "name": "look"}
            items.append({**call, "arguments": json.dumps({"key": key})})
        return items

    def says(self, text, extras):
        items = []
        annotations = []
        if "search" in extras:
            action = {"type": "search", "query": "ferries"}
            items.append({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action})
            annotations.append({"type": "url_citation", **SOURCE, "start_index": 0, "end_index": 5})
        if "drawing" in extras:
            items.append({"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": DRAWING})
        if "hologram" in extras:
            items.append({"type": "hologram_call", "id": "hg_1", "status": "completed"})
            annotations.append({"type": "hologram_citation", "depth": 3})
        message = {"type": "message", "id": f"msg_{self.number}", "role": "assistant", "status": "completed"}
        message["content"] = [{"type": "output_text", "text": text, "annotations": annotations}]
        return [*items, message]

    def reply(self, body, items, size):
        name = f"resp_{self.number}"
        earlier = self.stored_tokens[body.get("previous_response_id")]
        self.stored_tokens[name] = earlier + self.tokens(body["input"]) + OUTPUT_TOKENS
        reasoning = {
            "type": "reasoning",
            "id": f"rs_{self.number}",
            "summary": [{"type": "summary_text", "text": "Let me see."}],
            "encrypted_content": self.signature,
        }
        usage = {
            "input_tokens": earlier + size,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": earlier + size + OUTPUT_TOKENS,
        }
        fields = {"object": "response", "created_at": 1, "status": "completed", "tools": [], "tool_choice": "auto"}
        return {"id": name, "model": body["model"], "output": [reasoning, *items], "usage": usage, **fields}


class AnthropicRecorder(Recorder):
    def calls(self):
        return [{"type": "tool_use", "id": f"toolu_{key}", "name": "look", "input": {"key": key}} for key in KEYS]

    def says(self, text, extras):
        blocks = []
        answer = {"type": "text", "text": text}
        if "search" in extras:
            found = {"type": "web_search_result", **SOURCE, "encrypted_content": self.signature}
            query = {"query": "ferries"}
            blocks.append({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": query})
            blocks.append({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]})
            citation = {"type": "web_search_result_location", **SOURCE, "encrypted_index": self.signature}
            answer["citations"] = [{**citation, "cited_text": "At nine."}]
        if "hologram" in extras:
            blocks.append({"type": "hologram", "depth": 3})
        return [*blocks, answer]

    def reply(self, body, blocks, size):
        thinking = {"type": "thinking", "thinking": "Let me see.", "signature": self.signature}
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [thinking, *blocks],
            "stop_reason": "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn",
            "usage": {"input_tokens": size, "output_tokens": OUTPUT_TOKENS},
        }


class BedrockRecorder(Recorder):
    def calls(self):
        return [{"toolUse": {"toolUseId": f"tooluse_{key}", "name": "look", "input": {"key": key}}} for key in KEYS]

    def says(self, text, extras):
        blocks = [{"text": text}]
        if "search" in extras:
            location = {"web": {"url": SOURCE["url"]}}
            citation = {"title": SOURCE["title"], "sourceContent": [{"text": "At nine."}], "location": location}
            blocks.append({"citationsContent": {"content": [{"text": "It leaves at nine."}], "citations": [citation]}})
        return blocks

    def reply(self, body, blocks, size):
        thinking = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": self.signature}}}
        return {
            "output": {"message": {"role": "assistant", "content": [thinking, *blocks]}},
            "stopReason": "tool_use" if "toolUse" in blocks[-1] else "end_turn",
            "usage": {"inputTokens": size, "outputTokens": OUTPUT_TOKENS, "totalTokens": size + OUTPUT_TOKENS},
            "metrics": {"latencyMs": 1},
        }


class GeminiRecorder(Recorder):
    def calls(self):
        parts = [{"functionCall": {"id": f"call_{key}", "name": "look", "args": {"key": key}}} for key in KEYS]
        parts[0]["thoughtSignature"] = self.signature
        return {"content": {"role": "model", "parts": parts}}

    def says(self, text, extras):
        parts = [{"text": "Let me see.", "thought": True}, {"text": text, "thoughtSignature": self.signature}]
        candidate = {"content": {"role": "model", "parts": parts}}
        if "search" in extras:
            candidate["groundingMetadata"] = {
                "webSearchQueries": ["ferries"],
                "groundingChunks": [{"web": {"uri": SOURCE["url"], "title": SOURCE["title"]}}],
                "groundingSupports": [{"segment": {"endIndex": 5, "text": text[:5]}, "groundingChunkIndices": [0]}],
            }
        if "drawing" in extras:
            parts.append({"inlineData": {"mimeType": "image/png", "data": DRAWING}})
        return candidate

    def reply(self, body, candidate, size):
        total = size + OUTPUT_TOKENS
        usage = {"promptTokenCount": size, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": total}
        return {"candidates": [{**candidate, "finishReason": "STOP"}], "usageMetadata": usage}


RECORDERS = {
    "chat": ChatRecorder,
    "responses": ResponsesRecorder,
    "stored responses": ResponsesRecorder,
    "anthropic": AnthropicRecorder,
    "bedrock": BedrockRecorder,
    "gemini": GeminiRecorder,
}


# The chats. Their messages are dicts in the form that LangChain reads, which is close to OpenAI's.


def result(content, call_id, **fields):
    return {"role": "tool", "content": content, "tool_call_id": call_id, **fields}


def parallel_calls(prefix):
    calls = []
    for key in KEYS:
        function = {"name": "look", "arguments": json.dumps({"key": key})}
        calls.append({"id": f"{prefix}_{key}", "type": "function", "function": function})
    return assistant("", tool_calls=calls)


def tool_step(prefix):
    results = [result(f"The {key} is open.", f"{prefix}_{key}") for key in KEYS]
    return [parallel_calls(prefix), *results]


def plain_turns(count, words):
    rng = random.Random(count)
    messages = []
    for number in range(count):
        messages.append(user(f"What is in warehouse {number}?"))
        messages.append(assistant(prose(rng, words)))
    return messages


@dataclass
class Chat:
    """An app starts with `system` and `history`, and then asks each of `questions`."""

    history: list = field(default_factory=list)
    system: list = field(default_factory=lambda: [system("Be brief.")])
    # The default consolidation restates nothing for these.
    questions: tuple = ("What is in the harbour?", "Who built the lighthouse?")
    # A provider's own tools, as the app declares them.
    tools: list = field(default_factory=list)
    # What the model's first answer has besides text: "search", "drawing" or "hologram".
    extras: list = field(default_factory=list)


def chats_for(framework, client):
    """By name, each chat that this client can send. All but "everything" have one unusual thing."""
    chats = {**common_chats(), **special_chats(framework, client)}
    chats["everything"] = combined(chats, seed=client)
    return chats


SEARCH_TOOLS = {
    "chat": [],
    "responses": [{"type": "web_search"}],
    "stored responses": [{"type": "web_search"}],
    "anthropic": [{"type": "web_search_20250305", "name": "web_search"}],
    "bedrock": [],
    "gemini": [{"google_search": {}}],
}
DRAWING_TOOLS = {
    "responses": [{"type": "image_generation"}],
    "stored responses": [{"type": "image_generation"}],
    "gemini": [],
}


def common_chats():
    pdf = {"type": "file", "base64": PDF, "mime_type": "application/pdf", "filename": "fares", "name": "fares"}
    question = user("Where is the ferry?")
    answer = assistant("At the pier.")
    speakers = [
        user("Where is the glacier?", name="ada"),
        user("Where is the orchard?", name="bob"),
        assistant("Both are in the north.", name="guide"),
    ]
    return {
        "greeting first": Chat([assistant("Hello! How can I help?"), question, answer]),
        "two system messages": Chat([question, answer], system=[system("Be brief."), system("Use metric units.")]),
        "later system message": Chat([question, answer, user("Who is there?"), system("It is night."), answer]),
        "two user messages": Chat([user("Hello?"), question, answer, user("Anyone there?")]),
        "two assistant messages": Chat([question, assistant("One moment."), answer]),
        "parallel calls": Chat([user("What is open?"), *tool_step("answered"), assistant("Both are open.")]),
        "user after a result": Chat([user("What is shut?"), *tool_step("interrupted")]),
        "image": Chat([user(with_picture("What is in this picture?")), assistant("A dot.")]),
        "pdf": Chat([user([pdf, {"type": "text", "text": "What is in this file?"}]), assistant("Fares.")]),
        "named speakers": Chat(speakers),
    }


def special_chats(framework, client):
    """The chats that are written for one provider, or that only some clients can send."""
    chats = {"search": Chat(tools=SEARCH_TOOLS[client], extras=["search"])}
    if client in DRAWING_TOOLS:
        chats["generated image"] = Chat(tools=DRAWING_TOOLS[client], extras=["drawing"])
    if framework == "langchain":
        chats.update(langchain_chats(client))
    else:
        chats.update(llama_index_chats(client))
    return chats


def langchain_chats(client):
    """Bedrock's and Gemini's SDKs send only the types that they know. OpenAI's client knows a tool by its prefix."""
    future_tool = {"type": "web_search_preview_hologram"}
    if client == "chat":
        return {"unknown types": unknown_blocks({"type": "hologram", "depth": 3}, tools=[future_tool])}
    if client == "anthropic":
        tool = {"type": "hologram_20310101", "name": "hologram", "description": "Project.", "input_schema": {}}
        return {
            "computer use": claude_computer_use(),
            "unknown types": unknown_blocks({"type": "hologram", "depth": 3}, tools=[tool]),
        }
    if client in ("responses", "stored responses"):
        block = {"type": "input_text", "text": "Here.", "hologram": 3}  # This client drops a block of a new type.
        return {
            "custom tool": custom_tool(),
            "computer use": openai_computer_use(),
            "unknown types": unknown_blocks(block, tools=[future_tool]),
        }
    return {}


def llama_index_chats(client):
    """LlamaIndex has a closed set of blocks, and fails on a reply with another. Tools and fields can be unknown."""
    tools = [{"type": "hologram", "name": "hologram"}]
    history = [user("What is this?", hologram=3), assistant("A cube.", hologram=4)]
    if client in ("chat", "responses", "anthropic"):
        return {"unknown types": Chat(history, tools=tools)}
    return {}


def unknown_blocks(block, tools):
    question = user([{"type": "text", "text": "What is this?"}, block])
    answer = assistant([block, {"type": "text", "text": "A cube."}])
    return Chat([question, answer], tools=tools, extras=["hologram"])


def custom_tool():
    block = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_sql", "name": "sql", "input": "SELECT 1"}
    call = {"type": "tool_call", "id": "call_sql", "name": "sql", "args": {"__arg1": "SELECT 1"}}
    history = [
        user("How many ferries are there?"),
        assistant([block], tool_calls=[call]),
        result([{"type": "custom_tool_call_output", "output": "1"}], "call_sql"),
        assistant("There is one."),
    ]
    return Chat(history, tools=[{"type": "custom", "name": "sql", "description": "Run a query."}])


def openai_computer_use():
    """LangChain does not list this call in the message's `tool_calls`."""
    block = {"type": "computer_call", "id": "cu_1", "call_id": "call_screen", "action": {"type": "screenshot"}}
    screenshot = {"type": "input_image", "image_url": SCREENSHOT}
    history = [
        user("What is on the screen?"),
        assistant([block]),
        result([screenshot], "call_screen", additional_kwargs={"type": "computer_call_output"}),
        assistant("A dot."),
    ]
    tool = {"type": "computer_use_preview", "display_width": 1024, "display_height": 768, "environment": "browser"}
    return Chat(history, tools=[tool])


def claude_computer_use():
    action = {"action": "screenshot"}
    block = {"type": "tool_use", "id": "toolu_screen", "name": "computer", "input": action}
    call = {"type": "tool_call", "id": "toolu_screen", "name": "computer", "args": action}
    screenshot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    history = [
        user("What is on the screen?"),
        assistant([{"type": "redacted_thinking", "data": "c2VhbGVk"}, block], tool_calls=[call]),
        result([screenshot], "toolu_screen"),
        assistant("A dot."),
    ]
    tool = {"type": "computer_20250124", "name": "computer", "display_width_px": 1024, "display_height_px": 768}
    return Chat(history, tools=[tool])


def combined(chats, seed):
    """One chat that has all the others in it. The greeting is first, and the rest come in a seeded order."""
    names = [name for name in chats if name != "greeting first"]
    random.Random(seed).shuffle(names)
    whole = Chat(system=chats["two system messages"].system)
    for name in ["greeting first", *names]:
        whole.history += chats[name].history
        whole.tools += chats[name].tools
        whole.extras += chats[name].extras
    return whole
