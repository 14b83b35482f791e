"""The settings that both frameworks' rerankers share."""

import logging
import os
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from unlost.placement.ordering import Order
from unlost.placement.profile import PositionProfile
from unlost.placement.ranking import ScoreKind, Scorer
from unlost.support.settings import plain_function, validating
from unlost.tokens import TokenCounter, Tokenizer
from unlost.tokens.budget import Budget, counter_of

logger = logging.getLogger("unlost")


class PlacementOptions(BaseModel):
    # Each field is frozen separately, because the frameworks assign to fields of their own.
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    max_tokens: int | None = Field(default=None, gt=0, frozen=True)
    """The most tokens that the passages may take, with their metadata and the blank lines between them."""
    budget: Budget | None = Field(default=None, frozen=True)
    """A budget that is shared with the other plugins. If the passages fit it beside the history and the question, they
    are all kept. Otherwise its `passages` share is the limit. `max_tokens` holds in both cases."""
    tokenizer: Tokenizer = Field(default=None, frozen=True)
    """How tokens are counted. It takes the same values as `TokenCounter`."""
    order: Order = Field(default="head-and-tail", frozen=True)
    """Where the best passages stand. `"head-and-tail"` puts the best first, the second best last and the weakest in the
    middle. The other orders are `"best-first"` and `"best-last"`."""
    profile: PositionProfile | str | os.PathLike[str] | None = Field(default=None, frozen=True)
    """A model's `PositionProfile`, or the path of its file. The best passages then take the positions where that model
    answered best. Pass either this or `order`."""
    scores: ScoreKind = Field(default="auto", frozen=True)
    """What the retriever's scores mean: `"similarity"`, `"distance"`, or `"ignore"` to keep the order of the input.
    `"auto"` reads scores that only rise as distances, and any others as similarities."""
    scorer: Scorer | None = Field(default=None, frozen=True)
    """A sync or async function `(query, texts) -> scores` that gives a better text a higher score. Its ranking replaces
    the retriever's."""
    scorer_timeout: float | None = Field(default=60.0, gt=0, le=86_400, frozen=True)
    """The seconds to wait for the scorer before going on without it."""
    max_gap: float | None = Field(default=None, ge=0, allow_inf_nan=False, frozen=True)
    """Passages that score more than this below the best are dropped. The gap is in the units of the scores."""
    prune: float | None = Field(default=None, ge=0, allow_inf_nan=False, frozen=True)
    """Sentences that the `scorer` puts more than this below the best sentence of all the passages are dropped."""
    deduplicate: bool = Field(default=True, frozen=True)
    """Whether to drop a passage that has the same words and the same source as a better one."""
    trim: bool = Field(default=False, frozen=True)
    """Whether to fill the last of the room with sentences from the first passage that does not fit."""
    favor_facts: bool = Field(default=False, frozen=True)
    """Whether passages that are dense in numbers, limits and exceptions get better positions than others that are about
    as relevant. Two passages are about as relevant if their scores differ by no more than a tenth of the range of the
    scores, or by 2% of the best score. With no scores, the best passage stands alone and the rest go in threes."""

    _counter: TokenCounter = PrivateAttr()

    def __init__(self, **options: Any) -> None:
        with validating(type(self).__name__):
            super().__init__(**options)

    @field_validator("profile", mode="before")
    @classmethod
    def _load_profile(cls, profile: Any) -> Any:
        if isinstance(profile, str | os.PathLike):
            return PositionProfile.load(profile)
        if not isinstance(profile, PositionProfile | dict | None):
            raise ValueError(f"profile is {profile!r:.60}; pass a PositionProfile or the path of its JSON file")
        return profile

    @field_validator("prune", mode="before")
    @classmethod
    def _refuse_bool(cls, prune: Any) -> Any:
        if isinstance(prune, bool):
            raise ValueError("prune is a gap in the scorer's units; pass a number, such as 4 for CrossEncoderScorer()")
        return prune

    @model_validator(mode="after")
    def _check_combination(self) -> "PlacementOptions":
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
    """Words the warning that a profile is ignored."""
    return (
        f"The differences in the profile of {profile.model} are within noise (p = {profile.p_value:.2g}), "
        "so head-and-tail order is kept."
    )
