from unlost import TokenCounter
from unlost.budget.handover import Claims, Note, leave_note
from unlost.messages import parse_all


def from_memory(messages, *, spare=0, counter=None, **fields):
    """File the note that memory would for this prompt, with `spare` tokens of its budget unused."""
    counter = counter or TokenCounter()
    used = counter.prompt(messages)
    note = Note(limit=used + spare, used=used, counter=counter, claims=Claims(), **fields)
    leave_note(parse_all(messages), note)
    return note
