"""Doubles of Claude, on Anthropic's Messages API and on Bedrock's Converse API.

[thinking] https://platform.claude.com/docs/en/build-with-claude/preserved-thinking
[caching]  https://platform.claude.com/docs/en/build-with-claude/prompt-caching
[binding]  https://docs.aws.amazon.com/bedrock/latest/userguide/claude-messages-thinking-block-binding.md
[points]   langchain-aws, chat_models/bedrock_converse.py, and the refusal reported in vercel/ai 19851
[promises] what unlost promises of any request, whether or not this service checks it
"""

import hashlib
import json
import struct
import zlib

from tests.providers.double import Double, require
from unlost.providers.billing import Bill


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def said(block):
    """A block without its breakpoint. [thinking]: moving one is no edit."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    return {**bare, "content": blocks(bare["content"])} if "content" in bare else bare


class Anthropic(Double):
    """`binds`: as the newest models, which think at each step. Otherwise it thinks once, as its turn opens."""

    def __init__(self, *, binds=True, **options):
        super().__init__(**options)
        self.binds, self.bill, self.kept_thinking = binds, Bill(), 0

    def answer(self, body):
        self.check_order(body["messages"])
        signature = self.check_thinking(body)
        tools, messages = body.get("tools", []), body["messages"]
        flat = [*tools, *blocks(body.get("system")), *(b for one in messages for b in blocks(one["content"]))]
        size = self.measure(flat, "prompt is too long: {size} tokens > {window} maximum")
        read = self.bill.read
        self.bill.explicit([(json.dumps(said(b)), self.tokens(b)) for b in flat], self.breakpoints(body, flat))
        read = self.bill.read - read

        text, call = self.next_move([tool["name"] for tool in tools])
        thinks = self.binds or blocks(messages[-1]["content"])[0]["type"] != "tool_result"
        content = [{"type": "thinking", "thinking": "Let me see.", "signature": signature}] * thinks
        used = call and {"type": "tool_use", "id": f"toolu_{self.number}", "name": call[0], "input": call[1]}
        reply = {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [*content, used or {"type": "text", "text": text}],
            "stop_reason": "tool_use" if call else "end_turn",
            "usage": {"input_tokens": size - read, "cache_read_input_tokens": read, "output_tokens": 9},
        }
        return list(streamed(reply)) if body.get("stream") else reply

    def check_order(self, messages):
        require(messages[0]["role"] == "user", "[promises] the first message is not the user's")
        called = set()
        for message in (one for one in messages if one["role"] != "system"):
            content = blocks(message["content"])
            require(content and all(b.get("text", "x").strip() for b in content), "[promises] empty content")
            answered = {block["tool_use_id"] for block in content if block["type"] == "tool_result"}
            require(answered == called, "[promises] a call and its result are apart")
            called = {block["id"] for block in content if block["type"] == "tool_use"}

    def check_thinking(self, body):
        """Returns the signature of the next block: its prefix, and the block before it."""
        head = [list(map(said, body.get("tools", []))), list(map(said, blocks(body.get("system"))))]
        prefix, last, opening = hashlib.sha1(json.dumps(head).encode()), "", None
        for index, message in enumerate(body["messages"]):
            content = blocks(message["content"])
            for block in (block for block in content if block["type"] == "thinking" and self.binds):
                own, _, earlier = block["signature"].partition(".")
                # [thinking], [binding]: nothing before it has changed, and no block between others is left out.
                require(
                    own == prefix.hexdigest()[:12] and last in ("", earlier),
                    f"messages.{index}.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
                    "different conversation.",
                )
                last, self.kept_thinking = own, self.kept_thinking + 1
            prefix.update(json.dumps([said(b) for b in content if b["type"] != "thinking"], sort_keys=True).encode())
            if message["role"] == "assistant":
                opening = opening or content[0]["type"]
            elif content[0]["type"] != "tool_result":
                opening = None
        # The refusal reported in langchain-ai/langchain 34794.
        require(self.binds or opening in (None, "thinking"), "a final assistant turn must start with a thinking block")
        return f"{prefix.hexdigest()[:12]}.{last}"

    def breakpoints(self, body, flat):
        """[caching]: at most four with the automatic one, and a longer lifetime before a shorter."""
        marks = {index: block["cache_control"] for index, block in enumerate(flat) if "cache_control" in block}
        if "cache_control" in body:
            require(len(marks) < 4, "no slot is left for automatic caching")
            marks.setdefault(len(flat) - 1, body["cache_control"])
        require(len(marks) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
        lifetimes = [mark.get("ttl", "5m") for mark in marks.values()]
        require(lifetimes == sorted(lifetimes), "a 1h breakpoint must not come after a 5m one")
        return list(marks)


def streamed(reply):
    yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        deltas = {
            "thinking": {"thinking": "thinking_delta", "signature": "signature_delta"},
            "text": {"text": "text_delta"},
        }.get(block["type"], {})
        empty = {**block, **dict.fromkeys(deltas, ""), **({"input": {}} if "input" in block else {})}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        parts = [{"type": kind, field: block[field]} for field, kind in deltas.items()]
        for delta in parts or [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
    yield {"type": "message_stop"}


class Bedrock(Anthropic):
    def error(self, message):
        return {"__type": "ValidationException", "message": message}

    def answer(self, body):
        roles = [message["role"] for message in body["messages"]]
        require(roles == [*["user", "assistant"] * (len(roles) // 2), "user"], "[promises] roles do not alternate")
        reply = super().answer(
            {
                "model": "",
                "system": self.converted(body.get("system", [])),
                "tools": self.converted(body.get("toolConfig", {}).get("tools", [])),
                "messages": [{**one, "content": self.converted(one["content"])} for one in body["messages"]],
            }
        )
        shapes = {
            "text": lambda b: {"text": b["text"]},
            "tool_use": lambda b: {"toolUse": {"toolUseId": b["id"], "name": b["name"], "input": b["input"]}},
            "thinking": lambda b: {
                "reasoningContent": {"reasoningText": {"text": b["thinking"], "signature": b["signature"]}}
            },
        }
        content = [shapes[block["type"]](block) for block in reply["content"]]
        stop = {"stopReason": reply["stop_reason"]}
        usage = {"inputTokens": self.sizes[-1], "outputTokens": 9, "totalTokens": self.sizes[-1] + 9}
        metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
        if self.path.endswith("converse-stream"):
            opening = ("messageStart", {"role": "assistant"})
            return [opening, *self.events(content), ("messageStop", stop), ("metadata", metadata)]
        return {"output": {"message": {"role": "assistant", "content": content}}, **stop, **metadata}

    def events(self, content):
        for index, block in enumerate(content):
            at, deltas = {"contentBlockIndex": index}, [block]
            if used := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": used["toolUseId"], "name": used["name"]}}
                yield "contentBlockStart", {**at, "start": start}
                deltas = [{"toolUse": {"input": json.dumps(used["input"])}}]
            elif thought := block.get("reasoningContent"):
                deltas = [{"reasoningContent": {key: value}} for key, value in thought["reasoningText"].items()]
            yield from (("contentBlockDelta", {**at, "delta": delta}) for delta in deltas)
            yield "contentBlockStop", at

    def framed(self, event):
        """In AWS's event stream encoding, as botocore/eventstream.py reads it."""
        fields, payload = {b":message-type": b"event", b":event-type": event[0].encode()}, json.dumps(event[1]).encode()
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
        )
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))

    def converted(self, content):
        made = []
        for ((kind, value),) in (block.items() for block in content):
            if kind == "cachePoint":
                require(made, "There is nothing available to cache.")  # [points]
                made[-1]["cache_control"] = value
            elif kind == "reasoningContent":
                made.append({"type": "thinking", **value["reasoningText"]})
            elif kind == "toolUse":
                made.append({"type": "tool_use", "id": value["toolUseId"], "input": value["input"]})
            elif kind == "toolResult":
                made.append({"type": "tool_result", "tool_use_id": value["toolUseId"], "content": value["content"]})
            else:
                made.append(value if kind == "toolSpec" else {"type": kind, kind: value})
        return made
