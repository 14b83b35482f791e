"""A fake OpenAI-compatible server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers.append(self.headers)
        if self.path != "/v1/chat/completions":
            return self.answer(404, {}, {"error": {"message": "Not found"}})
        scripted = self.server.script.pop(0) if self.server.script else None
        if scripted is HANG_UP:
            return None
        return self.answer(*(scripted or (200, {}, completion(body, self.server.model(body["messages"])))))

    def answer(self, status, headers, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def completion(request, text):
    """Usage is counted in words."""
    prompt, reply = sum(len(str(message["content"]).split()) for message in request["messages"]), len(text.split())
    return {
        "id": "fake",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply},
    }


@contextmanager
def serving(model, script=()):
    """Serve a function of messages. `script` goes first: (status, headers, body), HANG_UP, or None for a real reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.script, server.requests, server.headers = model, list(script), [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.handle_error = lambda *arguments: None  # A client that timed out has gone.
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
