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

    Make it the last of `node_postprocessors`. It returns copies of the nodes. Each has its place in the input, counted
    from 1, as `metadata["original_rank"]`, which neither the LLM nor an embedding model is shown.

    Args:
        options: Any of the attributes below, as keyword arguments.

    Attributes:
        max_tokens: The most tokens that the passages may take, with their metadata and the blank lines between them.
            By default there is no limit.
        budget: The `unlost.Budget` that the other plugins have. If the passages fit in it beside the history and the
            question, all are kept. Otherwise they are cut to its `passages` share. `max_tokens` holds in both cases.
        tokenizer: How to count tokens when there is no budget. See `unlost.TokenCounter`.
        order: Where the best passages stand: `"head-and-tail"` (the default), `"best-first"` or `"best-last"`.
        profile: An `unlost.PositionProfile` that was measured for your model, or the path of its file. The best
            passages then take the positions that the model reads best. Pass it in place of `order`.
        scores: What the retriever's scores mean: `"similarity"`, `"distance"` or `"ignore"`. The default, `"auto"`,
            reads scores that only rise as distances, and any others as similarities.
        scorer: A sync or async function `(query, texts) -> scores`, where higher is better. Its ranking replaces the
            retriever's. `unlost.CrossEncoderScorer()` is one.
        scorer_timeout: The seconds to wait for the scorer before going on without it. The default is 60.
        max_gap: Passages that score more than this below the best are dropped. It is in the units of the scores.
        prune: Sentences that score more than this below the best sentence of all the passages are dropped. It needs a
            `scorer`.
        deduplicate: Whether to drop a passage that has the same words and source as a better one. It is on by default.
        trim: Whether to fill the last of the room with sentences from the first passage that does not fit. It needs
            `max_tokens` or `budget`.
        favor_facts: Whether, among passages of similar relevance, those dense in numbers, limits and exceptions get the
            better positions.

    ```python
    from llama_index.core.schema import NodeWithScore, TextNode

    from llama_index_unlost import HeadTailPostprocessor

    nodes = [NodeWithScore(node=TextNode(text=text)) for text in ("best", "second", "third", "fourth", "fifth")]
    print([node.text for node in HeadTailPostprocessor().postprocess_nodes(nodes)])
    ```

    ```output
    ['best', 'third', 'fifth', 'fourth', 'second']
    ```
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
        """Returns an `unlost.Placement` that says what would become of each node, and why. Print it to see a table.

        Args:
            nodes: The retrieved nodes, in the retriever's order.
            query: The question. A `scorer` needs it, and trimming uses it.

        ```python
        from llama_index.core.schema import NodeWithScore, TextNode

        from llama_index_unlost import HeadTailPostprocessor

        scores = {"Refunds take 14 days.": 0.9, "Gifts can be exchanged.": 0.8, "Parcels travel by sea.": 0.2}
        nodes = [NodeWithScore(node=TextNode(text=text), score=score) for text, score in scores.items()]
        for passage in HeadTailPostprocessor(max_gap=0.5).explain(nodes).passages:
            print(passage.original_rank, passage.fate, passage.text)
        ```

        ```output
        1 kept Refunds take 14 days.
        2 kept Gifts can be exchanged.
        3 dropped Parcels travel by sea.
        ```
        """
        _check_nodes(nodes)
        passages = [
            Passage(
                _text(found.node),
                found.score,
                partial(_render, found.node),
                _has_image(found.node),
                search=found.search if isinstance(found, FoundNode) else None,
                source=source_of(found.node.metadata, found.node.ref_doc_id),
                place=_chunk_position(found.node),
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
                node = _ranked_copy(found.node, row.original_rank, row.text)
                results.append(found.model_copy(update={"node": node, "score": score}))
            event.on_end(payload={EventPayload.NODES: results, EVENT: placement})
        _dispatcher.event(PlacementEvent(nodes=results, placement=placement))
        return results

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return await offload(self._postprocess_nodes, nodes, query_bundle)


def _check_nodes(nodes: object) -> None:
    if not isinstance(nodes, list | tuple):
        raise _not_nodes(nodes)
    for node in nodes:
        if not isinstance(node, NodeWithScore):
            raise _not_nodes(node)


def _not_nodes(given: object) -> ConfigurationError:
    return ConfigurationError(
        f"HeadTailPostprocessor takes a list of NodeWithScore, but got a {type(given).__name__}. "
        "Pass what a retriever returns, or wrap each node as NodeWithScore(node=node)."
    )


def _text(node: BaseNode) -> str:
    return node.get_content(MetadataMode.NONE)


def _chunk_position(node: BaseNode) -> ChunkPosition:
    previous, following = (one.node_id if one else None for one in (node.prev_node, node.next_node))
    from_metadata = chunk_position_of(node.metadata)
    start = getattr(node, "start_char_idx", None)
    return ChunkPosition(
        from_metadata.start if start is None else start, from_metadata.number, node.node_id, previous, following
    )


def _has_image(node: BaseNode) -> bool:
    return isinstance(node, ImageNode) or (isinstance(node, Node) and node.image_resource is not None)


def _render(node: BaseNode, text: str) -> str:
    """Returns a node as the LLM is shown it, with `text` in place of its own text."""
    if text != _text(node):
        node = _with_text(node, text)
    return node.get_content(MetadataMode.LLM)


def _with_text(node: BaseNode, text: str) -> BaseNode:
    copy = node.model_copy()
    if text != _text(node):
        copy.set_content(text)
    return copy


def _ranked_copy(node: BaseNode, rank: int, text: str) -> BaseNode:
    copy = _with_text(node, text)
    copy.metadata = {**node.metadata, RANK_KEY: rank}
    copy.excluded_llm_metadata_keys = list(dict.fromkeys([*node.excluded_llm_metadata_keys, RANK_KEY]))
    copy.excluded_embed_metadata_keys = list(dict.fromkeys([*node.excluded_embed_metadata_keys, RANK_KEY]))
    return copy
