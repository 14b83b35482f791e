"""Generates short tasks that small models can do, as records in the format of a user's own file.

A task's kind is the way in which its conversation goes, and its family is what it asks for. Every sixteen tasks hold
two of each kind. Changing the order of the random draws changes the tasks, which makes cached replies useless.
"""

import random
from collections.abc import Callable
from typing import Any

from unlost.evaluation.simulation import templates
from unlost.evaluation.simulation.templates import Filling, draw_values

Record = dict[str, Any]


def _plain(filling: Filling) -> Record:
    """The user gives the request, and then one detail a turn."""
    details = [filling.state(slot) for slot in filling.shuffled_details()]
    return {"shards": [filling.request(), *details]}


def _correction(filling: Filling) -> Record:
    """The user gives a wrong value, and corrects it later."""
    worded_slots = [slot for slot in filling.template.details if not filling.values[slot].isdigit()]
    slot = filling.rng.choice(worded_slots)
    early, late = filling.shuffled_details(without=slot)
    mistake = filling.state(slot, early, values=filling.values_with_wrong(slot))
    correction = filling.phrase_change(templates.CORRECTIONS, slot)
    last_detail = filling.state(late)

    ending = [last_detail, correction] if filling.is_second_variant else [correction, last_detail]
    return {"shards": [filling.request(), mistake, *ending], "stale": filling.stale(slot)}


def _reference(filling: Filling) -> Record:
    """The assistant offers values, and the user picks one without naming it."""
    slot = filling.rng.choice(("city", "day"))
    early, late = filling.shuffled_details(without=slot)
    offer, choice, picked_index = filling.rng.choice(templates.OFFERS)
    options = [filling.wrong_values[slot]]
    options.insert(picked_index, filling.values[slot])
    asking = {"shard": f"{filling.state(early)} Which {slot} do you suggest?", "reply": offer.format(*options)}
    last_detail = filling.state(late)

    rest = [asking, choice, last_detail] if filling.is_second_variant else [last_detail, asking, choice]
    return {"shards": [filling.request(), *rest], "stale": filling.stale(slot)}


def _topic_change(filling: Filling) -> Record:
    """The user drops one request for another, which comes over two turns or whole in the last one."""
    template, old_values = filling.template, filling.wrong_values
    first, second, third = filling.shuffled_details()
    cue = filling.rng.choice(templates.NEW_TOPIC_CUES)
    shards = [template.request.format(**old_values), filling.state(first, second, values=old_values)]
    if filling.is_second_variant:  # The new request is whole, so restating anything can only do harm.
        shards.append(filling.state(third, values=old_values))
        shards.append(cue + filling.whole_request())
    else:
        shards.append(f"{cue}{filling.request()} {filling.state(first)}")
        shards.append(filling.state(second, third))
    return {"shards": shards, "stale": filling.stale(*template.slots)}


def _edit(filling: Filling) -> Record:
    """The assistant chooses the details, and the user changes one. Only the assistant's draft holds the others."""
    slot = filling.rng.choice(("city", "day"))
    draft = filling.template.answer.format(**filling.values_with_wrong(slot))
    asking = {"shard": f"{filling.request()} Choose the details yourself.", "reply": draft}
    change = filling.phrase_change(templates.EDITS, slot)
    return {"shards": [asking, change], "stale": filling.stale(slot)}


def _dispute(filling: Filling) -> Record:
    """The assistant's answer has a wrong value. The user objects, mostly without giving the right one again."""
    slot = filling.rng.choice(("city", "day"))
    wrong_answer = filling.template.answer.format(**filling.values_with_wrong(slot))
    asking = {"shard": filling.whole_request(), "reply": wrong_answer}
    objection = filling.phrase_change(templates.DISPUTES, slot)
    return {"shards": [asking, objection], "stale": filling.stale(slot)}


_TEMPLATE_KINDS: dict[str, Callable[[Filling], Record]] = {
    "plain": _plain,
    "correction": _correction,
    "reference": _reference,
    "topic-change": _topic_change,
    "edit": _edit,
    "dispute": _dispute,
}
_KINDS = (*_TEMPLATE_KINDS, "new-question", "action")
_FAMILIES = tuple(templates.BY_FAMILY)


def generate_tasks(count: int, seed: int) -> list[Record]:
    """Returns `count` task records. With the same seed, a longer list begins with the shorter one."""
    records = []
    for index in range(count):
        pair, place_in_pair = divmod(index, 2)
        cycle, kind_index = divmod(pair, len(_KINDS))
        kind = _KINDS[kind_index]
        task_id = f"{seed}/{index}"
        rng = random.Random(task_id)
        if kind == "new-question":
            record = _new_question(rng, is_follow_up=place_in_pair == 1)
        elif kind == "action":
            record = _action(rng)
        else:
            is_second_variant = (cycle + place_in_pair) % 2 == 1
            record = _from_template(rng, _FAMILIES[place_in_pair], kind, is_second_variant)
        records.append({"task_id": task_id, **record})
    return records


def _from_template(rng: random.Random, family: str, kind: str, is_second_variant: bool) -> Record:
    """The user asks for a sentence or a function call with four values."""
    template = rng.choice(templates.BY_FAMILY[family])
    values, wrong_values = draw_values(rng, template.slots)
    filling = Filling(rng, template, values, wrong_values, is_second_variant)
    make_shards = _TEMPLATE_KINDS[kind]
    return {
        "task": family,
        "kind": kind,
        "system": template.system,
        "question": filling.whole_request(),
        "answer": values if template.is_function_call else list(values.values()),
        **make_shards(filling),
    }


def _new_question(rng: random.Random, *, is_follow_up: bool) -> Record:
    """The user asks one question after another, as in a RAG chat. Only the last one is to be answered."""
    questions = templates.NOTE_QUESTIONS
    values, other_values = draw_values(rng, ("subject", *questions))
    first, second, third = rng.sample(list(questions), 3)
    notes = rng.sample([templates.NOTE.format(**values), templates.NOTE.format(**other_values)], 2)
    earlier_questions = [questions[slot].format(**other_values) for slot in (first, second)]

    asked_slot = second if is_follow_up else third
    question = questions[asked_slot].format(**values)
    last_shard = f"And the {values['subject']} class?" if is_follow_up else question
    return {
        "task": "look-up",
        "kind": "new-question",
        "system": "\n".join(["Answer briefly from these notes.", *notes]),
        "question": question,
        "answer": [values[asked_slot]],
        "shards": [*earlier_questions, last_shard],
        "stale": {values[asked_slot]: [other_values[slot] for slot in questions]},
    }


def _action(rng: random.Random) -> Record:
    """A tool makes a booking. Only its result holds the number that the user then asks for."""
    values, other_values = draw_values(rng, ("name", "city"))
    number = rng.randrange(100, 1000)
    request = rng.choice(templates.BOOKING_REQUESTS).format(**values)
    question = rng.choice(templates.BOOKING_QUESTIONS).format(host=other_values["name"])
    tool = {"name": "book_table", "arguments": dict(values), "result": f"Confirmed, with booking number {number}."}
    # This is worded unlike any right reply, because the scorer gives nothing for a sentence that echoes the user.
    facts = f"Table booked (name {values['name']}, city {values['city']}, booking number {number}). "
    return {
        "task": "look-up",
        "kind": "action",
        "system": "Be brief.",
        "question": facts + question.removeprefix("Thanks. "),
        "answer": [str(number), values["city"]],
        "shards": [{"shard": request, "tool": tool, "reply": "The table is booked."}, question],
    }
