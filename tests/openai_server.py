"""A scripted OpenAI-compatible server on loopback, for tests that go through a real client.

    with OpenAIServer(["Hello.", tool_call("look", key="a")], context_limit=500) as server:
        client = OpenAI(base_url=server.url, api_key="none")
        ...
        server.requests[-1]["messages"]

A reply is a text, an assistant message dict, an HTTP status to fail with, or a function from the request to one of
those. Once the script has run out, every request gets `default`.
"""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)


def tool_call(name, /, **arguments):
    """A reply that calls one tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{next(_ids)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def rough_size(request):
    """A request's tokens, at four characters each. Pass `size=` to count otherwise."""
    return len(json.dumps([request.get("messages") or request.get("prompt"), request.get("tools") or []])) // 4


class OpenAIServer:
    """`requests` holds the body of every request, and `rejected` those that exceeded `context_limit`."""

    def __init__(self, replies=(), *, default="OK.", context_limit=None, size=rough_size):
        self.replies, self.default, self.context_limit, self.size = list(replies), default, context_limit, size
        self.requests, self.rejected = [], []
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, request):
        """The status, and the assistant message or the error."""
        size = self.size(request)
        with self._lock:
            self.requests.append(request)
            if self.context_limit is not None and size > self.context_limit:
                self.rejected.append(request)
                text = (
                    f"This model's maximum context length is {self.context_limit} tokens. However, your messages "
                    f"resulted in {size} tokens. Please reduce the length of the messages."
                )
                return 400, {"message": text, "type": "invalid_request_error", "code": "context_length_exceeded"}
            reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, int):
            return reply, {"message": f"Scripted failure {reply}.", "type": "server_error", "code": None}
        return 200, {"role": "assistant", "content": reply} if isinstance(reply, str) else reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.script
        status, message = script.answer(request)
        if status != 200:
            self._send(status, json.dumps({"error": message}))
            return
        head = {"id": f"reply_{next(_ids)}", "created": 0, "model": request.get("model", "scripted")}
        message = dict(message)
        finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        if request.get("stream"):
            choices = [{"delta": delta, "text": delta.get("content") or ""} for delta in _deltas(message)]
            choices.append({"delta": {}, "text": "", "finish_reason": finish})
            head["object"] = "chat.completion.chunk"
            chunks = [json.dumps({**head, "choices": [{"index": 0, "finish_reason": None, **c}]}) for c in choices]
            self._send(200, "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]), "text/event-stream")
            return
        sent, made = script.size(request), len(json.dumps(message)) // 4
        usage = {"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made}
        choice = {"index": 0, "message": message, "text": message.get("content"), "finish_reason": finish}
        self._send(200, json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage}))

    def _send(self, status, body, kind="application/json"):
        payload = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for word in re.findall(r"\s*\S+|\s+", message.get("content") or ""):
        yield {"content": word}
    for index, call in enumerate(message.get("tool_calls") or ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield {"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]}
        for piece in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
