"""ChatGPT's export and ShareGPT's format, as lists of plain messages."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from unlost.data.sources.fields import Record, decoded
from unlost.errors import MessageError
from unlost.messages.content import as_json

HIDDEN = "ChatGPT's hidden messages (its tools, reasoning and custom instructions)"
ATTACHMENTS = "ChatGPT's attachments, each now a word in brackets"

# ChatGPT writes a mark as U+E200, its kind, each field after a U+E202, and U+E201. Only its JSON spans lines.
_MARK = re.compile(r'\ue200(\w+)(?:\ue202((?:[^\ue200\ue201\n]|\n(?=[ \t]*["\[\]{}]))*))?\ue201')
# Of a damaged mark, only the kind and the sources' ids go. U+E203, U+E204 and U+E206 bound a cited sentence.
_REMAINS = re.compile(r"\ue200[a-z_]+(?=\ue202|\Z)|\ue202turn\d[a-z\d]*|[\ue200-\ue204\ue206]")
_OLD_CITATION = re.compile(r"【\d+(?::\d+)?†[^【】\n]*】")
_GAP = "\ue201"  # It stands where a mark had no words, until the space before it has been dealt with.
_SPACED_GAP = re.compile(rf"(?<=[^\s{_GAP}])(?: ?{_GAP})+(?=[\s.,;:!?)]|\Z)")


def chatgpt(record: Record, left_out: Counter[str]) -> list[Record]:
    """The branch that the user saw last. Edits and regenerated replies are the other branches of its tree."""
    try:
        return list(_visible(_branch(record["mapping"], record.get("current_node")), left_out))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise MessageError("this conversation's mapping is not as ChatGPT writes it. Export it again.") from None


def sharegpt(listed: list[Any]) -> Iterator[Any]:
    """Its tool calls have no ids, and providers need them."""
    waiting: list[str] = []
    for number, item in enumerate(listed, 1):
        speaker = item.get("from") if isinstance(item, dict) else None
        if speaker == "function_call":
            asked = decoded(item.get("value"))
            calls = asked if isinstance(asked, list) else [asked]
            if not all(isinstance(call, dict) and "name" in call for call in calls):
                raise MessageError(f"message {number}: a function_call needs a name and arguments, as JSON. Mend it.")
            waiting = [f"call_{number}_{index}" for index in range(len(calls))]
            functions = [{"name": call["name"], "arguments": as_json(call.get("arguments", {}))} for call in calls]
            made = [{"id": id, "type": "function", "function": one} for id, one in zip(waiting, functions, strict=True)]
            yield {"role": "assistant", "content": None, "tool_calls": made}
        elif speaker == "observation":
            yield {"role": "tool", "content": item.get("value"), "tool_call_id": waiting.pop(0) if waiting else None}
        else:
            yield item


def _branch(nodes: Record, last: str | None) -> list[Record]:
    if last is None and nodes:
        parents = {node.get("parent") for node in nodes.values()}
        leaves = [key for key in reversed(list(nodes)) if key not in parents]
        last = max(leaves, key=lambda key: (nodes[key].get("message") or {}).get("create_time") or 0)
    path: list[Record] = []
    while last is not None:
        if len(path) == len(nodes):
            raise ValueError
        path.append(nodes[last])
        last = nodes[last].get("parent")
    return [node["message"] for node in reversed(path) if node.get("message")]


def _visible(messages: list[Record], left_out: Counter[str]) -> Iterator[Record]:
    for message in messages:
        role, content = message["author"]["role"], message.get("content") or {}
        parts = content.get("parts") or [content.get("text") or ""]
        hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        if hidden or role == "tool" or message.get("recipient") not in (None, "all") or not any(parts):
            left_out[HIDDEN] += any(parts) or "parts" not in content
            continue
        texts = [part if isinstance(part, str) else part.get("text") for part in parts if part]
        left_out[ATTACHMENTS] += texts.count(None)
        text = "\n".join("[attachment]" if text is None else text for text in texts)
        if role == "assistant":
            text = _unmarked(text)
        yield {"role": role, "content": text, "created_at": message.get("create_time") or None}


def _unmarked(reply: str) -> str:
    """The reply as the user read it. One that held only pictures or the like counts as an attachment."""
    text = _MARK.sub(lambda mark: _words(mark[1], mark[2] or "") or _GAP, reply)
    text = _OLD_CITATION.sub(_GAP, text)
    text = _REMAINS.sub(_GAP, text)
    if _GAP not in text:
        return text
    text = _SPACED_GAP.sub("", text)
    text = text.replace(_GAP, "")
    return text.strip("\n") if text.strip() else "[attachment]"


def _words(kind: str, fields: str) -> str:
    """What a mark shows as words. Citations, pictures, charts and lists of sources have none."""
    first, _, rest = fields.partition("\ue202")
    if kind in ("url", "link_title", "video", "movie", "product_rationale"):
        if rest.startswith(("https://", "http://")):
            return f"[{first}]({rest})"
        return "" if re.match(r"turn\d", first) else first
    match kind, decoded(first):
        case "entity" | "product_entity", [_, str(name), *_] | str(name):
            return name
        case "product", {"product_name": str(name)}:
            return name
        case "products", {"selections": list(selections)}:
            return ", ".join(str(one[1]) for one in selections if isinstance(one, list) and len(one) > 1)
        case "genui", dict(widgets):
            formulas = [one for name, one in widgets.items() if name.startswith("math") and isinstance(one, dict)]
            return " ".join(str(one.get("content", "")) for one in formulas)
    return ""
