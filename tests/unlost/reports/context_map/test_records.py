"""The record of a request that an adapter sent accounts for all of its tokens."""

import pytest

import unlost
from tests.contract.apps import APPS
from tests.contract.test_contract import note, passages
from tests.unlost.consolidation.chats import whole
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog


@pytest.mark.parametrize("kind", APPS)
@pytest.mark.parametrize("strategy", ["auto", "restart"])
def test_the_parts_add_up_and_each_kept_one_was_sent(kind, strategy, opened):
    budget = unlost.Budget(900, reply=100)
    memory = opened(budget=budget)
    app = kind(memory, budget, strategy, lambda question: passages(len(question) % 9))
    requests = [app.ask("c", note(number)) for number in range(12)]
    log = memory._services.database.read(lambda sql: PromptLog(sql, find_conversation(sql, "c")))
    # An engine's first request is recorded without its passages.
    for sent, recorded in zip(requests[1:], log.prompts[1:], strict=True):
        again = log.rebuild(recorded, budget.counter)
        assert sum(part.tokens for part in again.parts) == again.tokens >= budget.counter.prompt(sent)
        assert all(part.text in whole(sent) for part in again.parts if part.fate == "kept" and part.handle)
