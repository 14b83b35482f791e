"""What the providers' doubles share: a loopback server, a seeded model, and a tokenizer that is not unlost's."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from unlost import TokenCounter

WORDS = ["harbour", "ferry", "ledger", "kiln", "orchard", "lantern", "timetable", "glacier", "the", "of", "leaves"]
_count = TokenCounter().text


class Refused(Exception):
    pass


def require(holds, message):
    if not holds:
        raise Refused(message)


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


class Double:
    """A subclass has `answer(body)`, which raises Refused or returns the reply. A list is a stream of events.

    Args:
        window: the most input tokens.
        ratio: its count over o200k_base's.
        steps: the range of how many times the model calls a tool in a turn, if it has tools.
    """

    def __init__(self, *, seed=0, window=10**6, ratio=1.0, steps=(0, 2)):
        self.rng, self.window, self.ratio, self.steps = random.Random(seed), window, ratio, steps
        self.accepted, self.refusals, self.sizes, self.path = [], [], [], ""
        self._left = None
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.double = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def number(self):
        return len(self.accepted) + 1

    def error(self, message):
        return {"error": {"type": "invalid_request_error", "message": message, "code": 400}}

    def framed(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    def tokens(self, value):
        """Of the text in a request. A picture costs what a photograph would."""
        if isinstance(value, dict):
            return sum(self.tokens(item) for key, item in value.items() if key not in ("type", "cache_control"))
        if isinstance(value, list):
            return sum(map(self.tokens, value))
        if isinstance(value, str) and "iVBORw0KGgo" in value:
            return round(self.ratio * 800)
        return round(self.ratio * _count(value)) if isinstance(value, str) else 0

    def measure(self, value, wording):
        size = self.tokens(value)
        require(size <= self.window, wording.format(size=size, window=self.window))
        self.sizes.append(size)
        return size

    def next_move(self, tools):
        """A text, and a tool's name and arguments or None."""
        if self._left is None:
            self._left = self.rng.randint(*self.steps) if tools else 0
        if not self._left:
            self._left = None
            return prose(self.rng, self.rng.choice([40, 120, 120, 400])), None
        self._left -= 1
        if "core_memory_append" in tools and self.rng.random() < 0.2:
            return "", ("core_memory_append", {"label": "human", "content": f"Fact {self.number}."})
        return "", ("look", {"key": prose(self.rng, self.rng.choice([2, 2, 300]))})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        double, status = self.server.double, 200
        body, double.path = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.path
        try:
            reply = double.answer(body)
            double.accepted.append(body)
        except Refused as refusal:
            double.refusals.append(str(refusal))
            status, reply = 400, double.error(str(refusal))
        streamed = isinstance(reply, list)
        data = b"".join(map(double.framed, reply)) if streamed else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
