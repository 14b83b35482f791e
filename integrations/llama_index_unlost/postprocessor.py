"""Head-and-tail placement for LlamaIndex nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node, NodeWithScore, QueryBundle
from pydantic import ConfigDict, InstanceOf, model_validator

from llama_index_unlost.retriever import FoundNode
from unlost.errors import ConfigurationError
from unlost.placement.explanation import EVENT, Placement
from unlost.placement.options import PlacementOptions
from unlost.placement.passages import RANK_KEY, ChunkPosition, Passage, chunk_position_of, source_of, title_of
from unlost.placement.placer import arrange
from unlost.support.calls import offload

_dispatcher = get_dispatcher(__name__)


class PlacementEvent(ReRankEndEvent):
    placement: InstanceOf[Placement]

    @classmethod
    def class_name(cls) -> str:
        return EVENT


class HeadTailPostprocessor(PlacementOptions, BaseNodePostprocessor):
    """Selects retrieved nodes, then puts the best first, the second best last and the weakest in the middle.

    Make it the last of `node_postprocessors`. It returns copies, each with its place in the input as
    `metadata["original_rank"]`, which neither the LLM nor an embedding model sees.
    """

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    @classmethod
    def class_name(cls) -> str:
        return "HeadTailPostprocessor"

    @model_validator(mode="before")
    @classmethod
    def _without_class_name(cls, data: Any) -> Any:
        """LlamaIndex adds that key to every dump."""
        return {key: value for key, value in data.items() if key != "class_name"} if isinstance(data, dict) else data

    def explain(self, nodes: Sequence[NodeWithScore], query: str | None = None) -> Placement:
        """What becomes of each of these nodes, and why."""
        strays = (
            [node for node in nodes if not isinstance(node, NodeWithScore)]
            if isinstance(nodes, list | tuple)
            else [nodes]
        )
        if strays:
            raise ConfigurationError(
                f"HeadTailPostprocessor takes a list of NodeWithScore, but got a {type(strays[0]).__name__}. "
                "Pass what a retriever returns, or wrap each node as NodeWithScore(node=node)."
            )
        passages = [
            Passage(
                _text(found.node),
                found.score,
                partial(_render, found.node),
                _has_image(found.node),
                search=found.search if isinstance(found, FoundNode) else None,
                source=source_of(found.node.metadata, found.node.ref_doc_id),
                place=_place(found.node),
                title=title_of(found.node.metadata),
            )
            for found in nodes
        ]
        query = next((found.question for found in nodes if isinstance(found, FoundNode)), query)
        return arrange(self, passages, query, how_to_pass_query="Pass query_str= or query_bundle= with the nodes.")

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        query = None if query_bundle is None else query_bundle.query_str
        given: dict[str, Any] = {
            EventPayload.NODES: nodes,
            EventPayload.QUERY_STR: query,
            EventPayload.MODEL_NAME: self.class_name(),
        }
        with self.callback_manager.event(CBEventType.RERANKING, payload=given) as event:
            placement = self.explain(nodes, query)
            results = []
            for row in placement.kept:
                found = nodes[row.original_rank - 1]
                score = row.score if placement.ranked_by == "scorer" else found.score
                results.append(
                    found.model_copy(update={"node": _ranked(found.node, row.original_rank, row.text), "score": score})
                )
            event.on_end(payload={EventPayload.NODES: results, EVENT: placement})
        _dispatcher.event(PlacementEvent(nodes=results, placement=placement))
        return results

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return await offload(self._postprocess_nodes, nodes, query_bundle)


def _text(node: BaseNode) -> str:
    return node.get_content(MetadataMode.NONE)


def _place(node: BaseNode) -> ChunkPosition:
    previous, following = (one.node_id if one else None for one in (node.prev_node, node.next_node))
    noted = chunk_position_of(node.metadata)
    start = getattr(node, "start_char_idx", None)
    return ChunkPosition(noted.start if start is None else start, noted.number, node.node_id, previous, following)


def _has_image(node: BaseNode) -> bool:
    return isinstance(node, ImageNode) or (isinstance(node, Node) and node.image_resource is not None)


def _render(node: BaseNode, text: str) -> str:
    return (node if text == _text(node) else _with_text(node, text)).get_content(MetadataMode.LLM)


def _with_text(node: BaseNode, text: str) -> BaseNode:
    copy = node.model_copy()
    if text != _text(node):
        copy.set_content(text)
    return copy


def _ranked(node: BaseNode, rank: int, text: str) -> BaseNode:
    copy = _with_text(node, text)
    copy.metadata = {**node.metadata, RANK_KEY: rank}
    copy.excluded_llm_metadata_keys = list(dict.fromkeys([*node.excluded_llm_metadata_keys, RANK_KEY]))
    copy.excluded_embed_metadata_keys = list(dict.fromkeys([*node.excluded_embed_metadata_keys, RANK_KEY]))
    return copy
