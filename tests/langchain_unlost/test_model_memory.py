"""with_memory around a bare model."""

import json

import pytest
from pydantic import BaseModel

import unlost
from langchain_unlost import with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel, calling, fare, fill, in_turn, said, thread


class Trip(BaseModel):
    """A trip."""

    city: str
    nights: int


def test_tools_can_be_bound_afterwards_and_are_counted(memory, chat):
    fill(chat, 30)
    model = RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    reply = with_memory(model, memory).bind_tools([fare]).invoke("Fare?", thread())
    assert reply.tool_calls[0]["args"] == {"city": "Oslo"}
    assert chat.history()[-1]["tool_calls"][0]["id"] == reply.tool_calls[0]["id"]
    assert model.sizes[0] <= 600


@pytest.mark.parametrize("schema", [Trip, Trip.model_json_schema()], ids=["class", "dict"])
def test_structured_output_is_returned_and_stored_as_json(schema, memory, chat):
    model = RecordingModel(script=in_turn(calling("Trip", city="Oslo", nights=2)))
    trip = with_memory(model, memory).with_structured_output(schema).invoke("Where?", thread())
    assert dict(trip) == json.loads(said(chat)[-1]) == {"city": "Oslo", "nights": 2}


def test_around_a_chain_the_error_names_the_fix(memory):
    with pytest.raises(unlost.ConfigurationError, match="Call bind_tools on the model"):
        with_memory(PROMPT | RecordingModel(), memory).bind_tools([fare])
