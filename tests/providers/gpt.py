"""Doubles of OpenAI's two APIs, and of Mistral's and Ollama's, which resemble Chat Completions.

[strict]   https://platform.openai.com/docs/guides/function-calling#strict-mode
[items]    the refusals reported in https://github.com/continuedev/continue/issues/8933 and /12620
[mistral]  https://github.com/mistralai/mistral-common/issues/169, and https://github.com/0xPlaygrounds/rig/pull/1130
[ollama]   https://github.com/ollama/ollama/blob/main/server/prompt.go
[counts]   https://github.com/ollama/ollama/issues/3427 and /pull/16428
[promises] what unlost promises of any request, whether or not this service checks it
"""

import json
from itertools import pairwise, takewhile

from tests.providers.double import Double, require

TOO_LONG = "This model's maximum context length is {window} tokens. However, your messages resulted in {size} tokens."


def tool_names(body):
    functions = [tool.get("function", tool) for tool in body.get("tools") or ()]
    for function in (function for function in functions if function.get("strict")):  # [strict]
        schema = function["parameters"]
        require(schema.get("additionalProperties") is False, "strict: additionalProperties must be false")
        require(set(schema["required"]) == set(schema["properties"]), "strict: every property must be required")
    return [function["name"] for function in functions]


class Chat(Double):
    too_long = TOO_LONG

    def answer(self, body):
        self.check(body["messages"])
        size = self.measure([body["messages"], body.get("tools")], self.too_long)
        text, call = self.next_move(tool_names(body))
        message = {"role": "assistant", "content": text}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [{"id": f"c{self.number:08}", "type": "function", "function": function}]
        return {
            "id": f"chat-{self.number}",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}],
            "usage": {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9},
        }

    def check(self, messages):
        waiting = []
        for message in messages:
            if message["role"] == "tool":
                require(waiting, "[promises] a result without its call")
                waiting.pop()
            else:
                require(not waiting, "[promises] a call without its result")
                waiting = list(message.get("tool_calls") or ())
        roles = [message["role"] for message in messages]
        require(not any(a == b != "tool" for a, b in pairwise(roles)), "[promises] two turns of one role")


class Mistral(Chat):
    def answer(self, body):
        reply = super().answer(body)
        [choice] = reply["choices"]
        choice["message"].setdefault("tool_calls", None)
        if body.get("stream"):
            choice["delta"] = choice.pop("message")
        return [reply] if body.get("stream") else reply

    def check(self, messages):
        super().check(messages)
        roles = [message["role"] for message in messages]
        require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")  # [mistral]
        require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")  # [mistral]


class Ollama(Chat):
    too_long = "[ollama] would silently drop the oldest messages of {size} tokens to fit {window}"

    def answer(self, body):
        reply = super().answer(body)
        message = reply["choices"][0]["message"]
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        counts = {"prompt_eval_count": self.sizes[-1], "eval_count": 9}
        return {"model": body["model"], "message": message, "done": True, "done_reason": "stop", **counts}


class CachingOllama(Ollama):
    """[counts]: some versions count only what follows the prefix that they had cached."""

    def answer(self, body):
        reply, last = super().answer(body), self.accepted[-1]["messages"] if self.accepted else []
        cached = [
            new for new, _ in takewhile(lambda pair: pair[0] == pair[1], zip(body["messages"], last, strict=False))
        ]
        return {**reply, "prompt_eval_count": reply["prompt_eval_count"] - self.tokens(cached)}


class Responses(Double):
    """A reasoning model. `contexts` has each request's input, after all that the server puts before it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.stored, self.contexts = {None: []}, []

    def answer(self, body):
        given = body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]
        items = [*self.stored[body.get("previous_response_id")], *given]
        self.check(items)
        size = self.measure([items, body.get("tools")], TOO_LONG)
        (text, call), n = self.next_move(tool_names(body)), self.number
        said = {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed"}
        said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        if call:
            said = {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": call[0]}
            said["arguments"] = json.dumps(call[1])
        output = [{"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "c2VhbGVk"}, said]
        self.stored[f"resp_{n}"] = [*items, *output]
        self.contexts.append(items)
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 1}}
        usage = {"input_tokens": size, "output_tokens": 9, "total_tokens": size + 9, **details}
        fields = {"object": "response", "created_at": 1, "status": "completed", "tools": [], "tool_choice": "auto"}
        return {"id": f"resp_{n}", "model": body["model"], "output": output, "usage": usage, **fields}

    def check(self, items):
        names = ["", *(item.get("id") or "" for item in items), ""]
        for (before, name), following in zip(pairwise(names), [*items[1:], {}], strict=False):
            kind, _, number = name.partition("_")
            if kind in ("msg", "fc"):  # [items]
                require(before == f"rs_{number}", f"Item '{name}' was provided without its required 'reasoning' item")
            if kind == "rs":  # [items]
                follows = following.get("type") == "function_call" or following.get("role") == "assistant"
                require(follows, f"Item '{name}' of type 'reasoning' was provided without its required following item")
        kinds = ("function_call", "function_call_output")
        calls, results = ([item["call_id"] for item in items if item.get("type") == kind] for kind in kinds)
        require(calls == results, "[promises] a call and its result are apart")
