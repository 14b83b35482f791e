"""Conversations to inspect, and ways to read them back."""

import json
from contextlib import closing
from datetime import datetime, timedelta

from unlost.reports.context_map.dry_run import counter_for
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.storage.migrations import open_database

SYSTEM = "You plan trips for a travel agency. Be brief, and confirm prices before you book."
TRIP = [
    ("We're planning nine days in Portugal in May: two adults and our son Theo, who is six.",
     "May is a good month. I suggest four nights in Lisbon, two in the Douro valley and three in Porto."),
    ("Theo has a severe peanut allergy, so any restaurant has to be able to handle that.",
     "Noted. I will only suggest places that confirm in writing, and I'll prepare an allergy card in Portuguese."),
    ("Our budget is 4,200 euros, not counting flights.",
     "That allows about 170 euros a night for rooms, with enough left for trains, meals and two guided days."),
    ("Which part of Lisbon is easiest with a child?",
     "Campo de Ourique is flat, quiet and has a playground. Alfama is prettier, but it is all steps and cobbles."),
    ("Find us a hotel there with a family room.",
     "Casa das Tílias has a family room at 158 euros a night with breakfast, and free cancellation until 2 May."),
    ("Book it, and ask for a room away from the street.",
     "Booked for 9 to 13 May under reference TL-48213. The hotel has confirmed a room on the garden side."),
    ("Is Sintra doable as a day trip?",
     "Yes. The train from Rossio takes 40 minutes. Go before nine, see Pena Palace first, and skip the castle walls."),
    ("Theo gets carsick on winding roads, so we'd rather not rent a car.",
     "Then we'll use trains throughout. The Douro line follows the river and is the best way to see the valley."),
    ("How long is the train from Lisbon to Porto?",
     "Just under three hours on the fast service. Children up to twelve pay half, so about 85 euros for you three."),
    ("Get us seats around a table on the 13th, mid-morning.",
     "You have seats 41, 42 and 44 in coach 3 on the 10:09. The tickets are in your email."),
    ("What is there to do in the Douro for someone who is six and doesn't drink wine?",
     "A one-hour boat ride from Pinhão, the tiled railway station, and a farm stay with a pool and donkeys."),
    ("The donkeys win. What does the farm cost?",
     "Quinta do Moinho Velho is 185 euros a night for a cottage. They collect guests from the station."),
    ("A bit over, but fine. Can we save it back in Porto?",
     "Yes. An apartment in Cedofeita is 120 euros a night and has a kitchen and a washing machine."),
    ("Take the apartment. Do we need to bring a cot or bedding?",
     "No, it has a sofa bed and linen for three. It is booked for 15 to 18 May, with check-in from three."),
    ("What should we pack for the weather?",
     "Layers. Expect about 22 degrees in Lisbon, warmer days inland, and a fair chance of rain in Porto."),
    ("Is the aquarium worth it, or is it a tourist trap?",
     "It is worth it, and it is the best plan for a wet day. Allow three hours and buy timed tickets."),
    ("Add it to the second day. And a tram ride somewhere?",
     "Added for 10 May. Take tram 28 from its terminus near your hotel, where you can still get a seat."),
    ("Do shops close on Sundays?",
     "Small ones do. Supermarkets and museums stay open, but most museums close on Mondays instead."),
    ("How much cash should we carry?",
     "About 100 euros. Cards work nearly everywhere, except in some cafés and at market stalls."),
    ("How do we get from the airport to the hotel?",
     "A booked transfer with a child seat is 32 euros and takes 25 minutes. The metro needs two changes."),
    ("Book the transfer. We land at 14:20.",
     "Done. The driver will wait in arrivals from 14:40 and will follow the flight if it is late."),
    ("Any beach we can reach by train?",
     "Carcavelos is 25 minutes from Cais do Sodré. The sand is wide, but the water is still cold in May."),
    ("Is there a football match while we're in Porto?",
     "The fixtures are not out yet. I will check in April; the stadium tour runs every day in any case."),
    ("Where are we against the budget?",
     "Rooms come to 1,362 euros and transport to 290, which leaves about 2,500 for food and outings."),
    ("Good. Do we need travel insurance?",
     "I recommend it. A family policy with medical cover and cancellation is about 60 euros for nine days."),
    ("Can we leave our bags somewhere on the last day?",
     "There are lockers at São Bento station, ten minutes from the apartment, for about 6 euros."),
    ("Pick a restaurant for our last night. Remember the allergy.",
     "Mesa do Rio has confirmed a peanut-free kitchen and has a table at seven on 17 May. Shall I book it?"),
    ("Yes please. What time do we have to leave for the flight home?",
     "It's booked. Leave at 15:30: the metro takes 35 minutes, and your flight is at 18:45."),
]  # fmt: skip
"""An invented conversation. Its hotels and restaurants do not exist."""


def quarters(text):
    """A tokenizer that counts alike whether or not a vocabulary is installed."""
    return len(text) // 4


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(id, name="look_up", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def trip(memory, name="portugal-trip"):
    """Plays TRIP, with a tool call whose result is too large. Returns the conversation and each prompt."""
    chat, prompts = memory.conversation(name, user="ada"), []
    chat.instructions = SYSTEM
    for turn, (question, answer) in enumerate(TRIP):
        at = datetime(2026, 3, 2, 9) + timedelta(days=turn // 10, minutes=3 * turn)
        chat.add(user(question), at=at)
        if turn == 3:
            chat.blocks["trip"] = "Portugal, 9 to 18 May. Two adults and Theo (6). Budget 4,200 euros."
        if turn == 4:
            prompts.append(chat.context())
            rooms = "\n".join(f"Guesthouse {n}: family room, {120 + n} euros a night" for n in range(80))
            chat.add(call("c1", "find_hotels", area="Campo de Ourique"), result("c1", rooms), at=at)
        prompts.append(chat.context())
        chat.add(assistant(answer), at=at)
    return chat, prompts


def past_of(database, name):
    with closing(open_database(database, read_only=True)) as opened:
        return opened.read(lambda sql: PromptLog(sql, find_conversation(sql, name)))


def replayed(past, counter=None):
    counter = counter or counter_for(past)[0]
    return [past.rebuild(prompt, counter) for prompt in past.prompts]
