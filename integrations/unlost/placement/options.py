"""The settings that both post-processors share."""

import logging
import os
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from unlost.placement.ordering import Order
from unlost.placement.profile import PositionProfile
from unlost.placement.ranking import Scorer, Scores
from unlost.support.settings import plain_function, validating
from unlost.tokens import TokenCounter, Tokenizer
from unlost.tokens.budget import Budget, counter_of

logger = logging.getLogger("unlost")


class PlacementOptions(BaseModel):
    # Frozen field by field, because the frameworks assign to fields of their own.
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    max_tokens: int | None = Field(default=None, gt=0, frozen=True)
    """The most that the passages may take, with their metadata and the blank lines between them."""
    budget: Budget | None = Field(default=None, frozen=True)
    """A budget shared with the other plugins. Passages that fit it beside the history and the question are all
    kept. Otherwise its `passages` share is the limit. `max_tokens` holds in both cases."""
    tokenizer: Tokenizer = Field(default=None, frozen=True)
    """How tokens are counted; see TokenCounter."""
    order: Order = Field(default="head-and-tail", frozen=True)
    """Where the best passages stand."""
    profile: PositionProfile | str | os.PathLike[str] | None = Field(default=None, frozen=True)
    """A model's position profile, or its file. Its curve is stretched over the passages; the best take its peaks."""
    scores: Scores = Field(default="auto", frozen=True)
    """What the retriever's scores mean. "auto" reads scores that only rise as distances, and others as similarities."""
    scorer: Scorer | None = Field(default=None, frozen=True)
    """`(query, texts) -> scores`, sync or async, higher for better. It replaces the retriever's ranking."""
    scorer_timeout: float | None = Field(default=60.0, gt=0, le=86_400, frozen=True)
    """The seconds to wait for the scorer before going on without it."""
    max_gap: float | None = Field(default=None, ge=0, allow_inf_nan=False, frozen=True)
    """Drop the passages that score more than this below the best, in the units of the scores."""
    prune: float | None = Field(default=None, ge=0, allow_inf_nan=False, frozen=True)
    """Drop the sentences that the scorer puts more than this below the best sentence of all the passages."""
    deduplicate: bool = Field(default=True, frozen=True)
    """Drop a passage that has the same words and the same source as a better one."""
    trim: bool = Field(default=False, frozen=True)
    """Fill the last of the room with sentences from the first passage that does not fit."""
    favor_facts: bool = Field(default=False, frozen=True)
    """Among passages of like relevance, give the better places to those dense in numbers, limits and exceptions.
    Alike means within a tenth of the scores' range or 2% of the best; with no scores, in threes after the best."""

    _counter: TokenCounter = PrivateAttr()

    def __init__(self, **options: Any) -> None:
        with validating(type(self).__name__):
            super().__init__(**options)

    @field_validator("profile", mode="before")
    @classmethod
    def _load(cls, profile: Any) -> Any:
        if isinstance(profile, str | os.PathLike):
            return PositionProfile.load(profile)
        if not isinstance(profile, PositionProfile | dict | None):
            raise ValueError(f"profile is {profile!r:.60}; pass a PositionProfile or the path of its JSON file")
        return profile

    @field_validator("prune", mode="before")
    @classmethod
    def _is_gap(cls, prune: Any) -> Any:
        if isinstance(prune, bool):
            raise ValueError("prune is a gap in the scorer's units; pass a number, such as 4 for CrossEncoderScorer()")
        return prune

    @model_validator(mode="after")
    def _agree(self) -> "PlacementOptions":
        if self.profile is not None and self.order != "head-and-tail":
            raise ValueError("profile and order both decide where passages stand; pass only one")
        if isinstance(self.scorer, type):
            raise ValueError(f"scorer is a class; pass an instance, {self.scorer.__name__}()")
        plain_function(self.scorer, "scorer", "unlost.CrossEncoderScorer()")
        if self.trim and self.max_tokens is None and self.budget is None:
            raise ValueError("trim has no limit to trim to; pass max_tokens or budget")
        if self.prune is not None and self.scorer is None:
            raise ValueError("prune has nothing to judge sentences by; pass scorer=unlost.CrossEncoderScorer()")
        if self.max_gap is not None and self.scores == "ignore" and self.scorer is None:
            raise ValueError('max_gap has no scores to compare under scores="ignore"; pass a scorer')
        return self

    def model_post_init(self, context: Any, /) -> None:
        self._counter = counter_of(self.budget, self.tokenizer)
        if isinstance(self.profile, PositionProfile) and not self.profile.exceeds_noise:
            logger.warning("%s", within_noise(self.profile))


def within_noise(profile: PositionProfile) -> str:
    return (
        f"The differences in the profile of {profile.model} are within noise (p = {profile.p_value:.2g}), "
        "so head-and-tail order is kept."
    )
