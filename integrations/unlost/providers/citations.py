"""Claude refuses a citation whose source is not in the request, so a citation leaves when its source does."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from unlost.messages.content import as_json
from unlost.messages.message import Message
from unlost.providers.blocks import blocks_of

_FIELDS = ("citations", "annotations")  # The second is LangChain's standard form of the first.
_DOCUMENTS = ("document", "file", "text-plain")
_COMPARED_CHARACTERS = 20


def without_dangling_citations(messages: Sequence[Message]) -> list[Message]:
    """Returns the messages without the citations whose source is not among them."""
    sources = _Sources(messages)
    return [_with_live_citations(message, sources) if _cites(message) else message for message in messages]


class _Sources:
    """The blocks of a request that may be cited. A citation counts the documents, or the search results, from 0."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages

    def has(self, citation: Mapping[str, Any]) -> bool:
        """Says whether the citation's source is in the request."""
        fields = {**citation, **(citation.get("extras") or {})}
        if "encrypted_index" in fields:
            return any(block.get("url") == fields.get("url") for block in self._of_kind("web_search_result"))
        if "document_index" in fields:
            return _is_at(self._of_kind(*_DOCUMENTS), fields["document_index"], fields)
        if "search_result_index" in fields:
            return _is_at(self._of_kind("search_result"), fields["search_result_index"], fields)
        return True  # It is another provider's citation, which needs no source.

    def _of_kind(self, *kinds: str) -> list[Mapping[str, Any]]:
        return [block for block in self._blocks if block.get("type") in kinds]

    @cached_property
    def _blocks(self) -> list[Mapping[str, Any]]:
        return list(_nested_blocks([message.data.get("content") for message in self._messages]))


def _is_at(sources: Sequence[Mapping[str, Any]], index: int, citation: Mapping[str, Any]) -> bool:
    """Says whether the source at that index is the cited one, and not a later one that has moved up."""
    if index >= len(sources):
        return False
    source = sources[index]
    title = citation.get("document_title") or citation.get("title")
    if title and source.get("title") and title != source["title"]:
        return False
    if "start_page_number" in citation:  # The text of a PDF cannot be compared.
        return True
    first_line = str(citation.get("cited_text") or "").strip().partition("\n")[0]
    # The source is searched as JSON, so the cited words are escaped the same way, less the [" and "] around them.
    escaped = as_json([first_line[:_COMPARED_CHARACTERS]])[2:-2]
    return escaped in as_json(source)


def _nested_blocks(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _nested_blocks(item)
    elif isinstance(value, Mapping):
        yield value
        for field in ("content", "output", "value"):
            yield from _nested_blocks(value.get(field))


def _cites(message: Message) -> bool:
    if message.role != "assistant" or not isinstance(message.data.get("content"), list):
        return False
    return any(isinstance(block.get(field), list) for block in blocks_of(message) for field in _FIELDS)


def _with_live_citations(message: Message, sources: _Sources) -> Message:
    blocks = [dict(block) for block in blocks_of(message)]
    for block in blocks:
        for field in _FIELDS:
            citations = block.get(field)
            if not isinstance(citations, list) or not citations:
                continue
            block[field] = [one for one in citations if not isinstance(one, Mapping) or sources.has(one)]
            if not block[field]:
                del block[field]
    return message if blocks == blocks_of(message) else message.replace(content=blocks)
