"""Reads a conversation of ChatGPT's export as a list of plain messages."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from unlost.data.sources.fields import Record, decoded
from unlost.errors import MessageError

_HIDDEN = "ChatGPT's hidden messages (its tools, reasoning and custom instructions)"
_ATTACHMENTS = "ChatGPT's attachments, each now a word in brackets"

# ChatGPT writes a mark as U+E200, its kind, each field after a U+E202, and U+E201. Only its JSON spans lines.
_MARK = re.compile(r'\ue200(\w+)(?:\ue202((?:[^\ue200\ue201\n]|\n(?=[ \t]*["\[\]{}]))*))?\ue201')
# Of a damaged mark, only the kind and the sources' ids go. U+E203, U+E204 and U+E206 bound a cited sentence.
_REMAINS = re.compile(r"\ue200[a-z_]+(?=\ue202|\Z)|\ue202turn\d[a-z\d]*|[\ue200-\ue204\ue206]")
_OLD_CITATION = re.compile(r"【\d+(?::\d+)?†[^【】\n]*】")
_GAP = "\ue201"  # It stands where a mark had no words, until the space before it has been dealt with.
_SPACED_GAP = re.compile(rf"(?<=[^\s{_GAP}])(?: ?{_GAP})+(?=[\s.,;:!?)]|\Z)")


def messages_of(record: Record, left_out: Counter[str]) -> list[Record]:
    """Returns the messages that the user saw last, and counts in `left_out` what it does not return.

    ChatGPT stores a conversation as a tree. Edited questions and regenerated replies are its other branches.
    """
    try:
        branch = _current_branch(record["mapping"], record.get("current_node"))
        return list(_visible(branch, left_out))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise MessageError("this conversation's mapping is not as ChatGPT writes it. Export it again.") from None


def _current_branch(nodes: Record, last: str | None) -> list[Record]:
    if last is None and nodes:
        last = _newest_leaf(nodes)
    path: list[Record] = []
    while last is not None:
        if len(path) == len(nodes):
            raise ValueError("The parents form a circle.")
        path.append(nodes[last])
        last = nodes[last].get("parent")
    return [node["message"] for node in reversed(path) if node.get("message")]


def _newest_leaf(nodes: Record) -> str:
    def created(key: str) -> Any:
        message = nodes[key].get("message") or {}
        return message.get("create_time") or 0

    parents = {node.get("parent") for node in nodes.values()}
    leaves = [key for key in nodes if key not in parents]
    return max(reversed(leaves), key=created)


def _visible(messages: list[Record], left_out: Counter[str]) -> Iterator[Record]:
    for message in messages:
        role = message["author"]["role"]
        content = message.get("content") or {}
        metadata = message.get("metadata") or {}
        parts = content.get("parts") or [content.get("text") or ""]
        is_tool_traffic = role == "tool" or message.get("recipient") not in (None, "all")
        if metadata.get("is_visually_hidden_from_conversation") or is_tool_traffic or not any(parts):
            if any(parts) or "parts" not in content:  # A message of empty parts is no loss.
                left_out[_HIDDEN] += 1
            continue
        texts = [part if isinstance(part, str) else part.get("text") for part in parts if part]
        left_out[_ATTACHMENTS] += texts.count(None)
        text = "\n".join("[attachment]" if text is None else text for text in texts)
        if role == "assistant":
            text = _without_marks(text)
        yield {"role": role, "content": text, "created_at": message.get("create_time") or None}


def _without_marks(reply: str) -> str:
    """Returns a reply as the user read it. A reply that held only pictures or the like counts as an attachment."""
    text = _MARK.sub(lambda mark: _words_of_mark(mark[1], mark[2] or "") or _GAP, reply)
    text = _OLD_CITATION.sub(_GAP, text)
    text = _REMAINS.sub(_GAP, text)
    if _GAP not in text:
        return text
    text = _SPACED_GAP.sub("", text)
    text = text.replace(_GAP, "")
    return text.strip("\n") if text.strip() else "[attachment]"


def _words_of_mark(kind: str, fields: str) -> str:
    """Returns the words that a mark shows. Citations, pictures, charts and lists of sources have none."""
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
