"""Assembles memory's part of one prompt. `build_request` then fits and renders the result.

1. `fixed_parts` makes the parts that do not depend on the history.
2. A `Drafter` drafts the history from the queue, which is the messages that have not been evicted.
3. While that draft is too large, the `EvictionPlanner` evicts old turns and has it drafted again.
4. The room that is left goes to the reminder and to recalled messages.
"""

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from unlost.memory import sections
from unlost.memory.background import Job
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.window import reminders, retrieved
from unlost.memory.window.drafts import Draft, Drafter, Searches
from unlost.memory.window.eviction_planner import EvictionPlanner
from unlost.memory.window.fixed_parts import FixedParts, fixed_parts
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.reasoning import frozen_while_reasoning
from unlost.memory.window.sources import Sources
from unlost.prompt.fitting import FitOptions, fit
from unlost.prompt.parts import Section, total_tokens
from unlost.prompt.prompt import Prompt
from unlost.storage.entries import Entry

logger = logging.getLogger("unlost")


class Assembled(NamedTuple):
    prompt: Prompt
    sources: Sources
    state: State
    """The conversation after any eviction."""
    is_simulated: bool
    """Whether an eviction was only simulated for this prompt, so that `state` is not on the tape."""
    options: Options
    inputs: Inputs


def assemble(services: Services, journal: Journal, state: State, inputs: Inputs, searches: Searches) -> Assembled:
    options, cache = journal.options, journal.cache
    fixed = fixed_parts(services, journal, state, inputs)
    passages = _choose_passages(state, inputs, fixed, options)
    if fixed.tokens > inputs.max_tokens:
        fit(fixed.prompt, FitOptions(options.result_limit))  # This raises an error that gives each part's size.

    is_first_prompt = cache.free_tokens is None
    if is_first_prompt and options.recall_scope == "user" and not (state.tape or journal).owner:
        logger.warning("recall_scope='user' needs a user, and %r has none. Open it with user=.", journal.name)
    if is_first_prompt or not inputs.read_only:
        cache.free_tokens = options.max_tokens - fixed.overhead

    drafter = Drafter(services, journal, inputs, fixed, searches, passages.passages.tokens)
    planner = EvictionPlanner(journal, state, inputs, fixed)
    draft = drafter.from_queue(state)
    warns = fixed.has_memory_tools and planner.should_warn(draft)
    if not warns:
        draft = planner.make_room(draft, drafter.from_queue)

    shown, start = draft, draft.state.start
    if options.select == "relevant":
        shown, start = drafter.from_thread(draft)
    prompt = _prompt_of(shown, fixed, journal, inputs, warns=warns)
    if passages.passages.texts:
        prompt = replace(prompt, passages=passages.passages)

    if warns and state.warned is None and not inputs.read_only:
        _store_warning(journal, state)
    if options.background and not inputs.has_temporary_limit and not inputs.read_only:
        planner.prepare_summary(draft, services.background)
        _embed_ahead(services, journal, draft)

    sources = fixed.sources._replace(
        eviction=draft.state.eviction,
        summaries=draft.state.summaries,
        earlier=draft.state.earlier,
        start=start,
        cites=fixed.has_memory_tools,
        conversation=journal.name,
        found=len(shown.recalled.hits),
        found_seqs=shown.recalled.own_seqs(),
        passages=passages.indexes,
    )
    return Assembled(prompt, sources, draft.state, planner.has_simulated, options, inputs)


def _choose_passages(state: State, inputs: Inputs, fixed: FixedParts, options: Options) -> retrieved.Chosen:
    if not inputs.passages:
        return retrieved.Chosen()
    free = inputs.max_tokens - fixed.tokens - total_tokens(fixed.incoming) - inputs.app_text
    is_full = state.eviction is not None or state.backlog
    history_tokens = free if is_full else total_tokens(state.queue)
    question = inputs.query or (state.running.message.text if state.running else "")
    return retrieved.chosen(inputs.passages, question, free, history_tokens, options)


def _prompt_of(draft: Draft, fixed: FixedParts, journal: Journal, inputs: Inputs, *, warns: bool) -> Prompt:
    """Makes the prompt from its final draft, and fills the spare room with the reminder and recalled messages."""
    options, room = journal.options, draft.room
    warning = (sections.counted(sections.notice_section(options.wording), options),) if warns else ()
    prompt = replace(
        fixed.prompt,
        summary=draft.summary,
        earlier=draft.earlier,
        turns=draft.window.turns + fixed.incoming,
        tail=warning,
        incoming=bool(fixed.incoming),
        left_out=draft.window.left_out,
    )
    used_by_draft = draft.tokens + total_tokens(warning)
    used_when_rendered = room.hard + prompt.excess
    spare = room.soft - max(used_by_draft, used_when_rendered)

    make_reminder = partial(_reminder, draft, prompt, journal, reminders.room_for(spare, inputs.max_tokens))
    reminder = frozen_while_reasoning(
        journal.cache, "reminder", draft.state, make_reminder, is_new_turn=prompt.incoming
    )
    if reminder:
        if reminder.tokens <= spare:
            prompt = replace(prompt, tail=(reminder, *prompt.tail))
        spare -= reminder.tokens

    # A block of code is of use only whole, so the best match may take more than recall's share.
    for_best = min(spare, room.soft // 2) if options.recall is None else 0
    recalled = draft.recalled.section(min(room.most_recalled, spare), draft.earlier, options, for_best=for_best)
    return replace(prompt, recalled=recalled) if recalled else prompt


def _reminder(draft: Draft, prompt: Prompt, journal: Journal, room: int) -> Section | None:
    notes = journal.cache.reuse("restatable", draft.notes, lambda: reminders.restatable(draft.notes))
    if len(prompt.turns) < 2 or not notes:
        return None
    return reminders.at_tail(notes, prompt.turns, room, journal.options)


def _store_warning(journal: Journal, state: State) -> None:
    """Notes that the model was warned, so that the next prompt evicts and does not warn again."""
    entry = Entry.new("warning", {"after": state.queue[-1].seq})
    journal.write(lambda sql, latest: [entry] if latest.warned is None else [], create=False)


def _embed_ahead(services: Services, journal: Journal, draft: Draft) -> None:
    """Embeds the new messages in the background, once recall needs them or soon will."""
    options, cache = journal.options, journal.cache
    if options.recall == 0 or not options.embedder:
        return
    is_needed = draft.is_nearly_full or draft.state.start or options.recall_scope == "user"
    is_under_way = cache.indexing is not None and not cache.indexing.done
    if is_needed and not is_under_way:
        cache.indexing = Job(partial(services.index, journal))
        services.background.submit(cache.indexing)
