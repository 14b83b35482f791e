"""Builds requests of dicts, and histories as memory would hand them out."""

from dataclasses import dataclass, field, replace

from tests.sections import split
from unlost import TokenCounter
from unlost.messages.message import parse_all
from unlost.prompt.framing import Frame, apply_frame
from unlost.prompt.parts import CountedMessage, Section
from unlost.prompt.prompt import MemoryInfo, Prompt
from unlost.prompt.quotes import Quote
from unlost.prompt.turns import turns_of
from unlost.providers.calibration import TokenCalibration
from unlost.request.building import build_request
from unlost.request.formats import DICTS
from unlost.request.pending import AppRequest, RetryState


def build(messages, policies=(), *, limit=None, **known):
    """`limit` is that of a retry."""
    return build_request(messages, DICTS, AppRequest(tuple(policies), attempts=RetryState(limit=limit), **known))


@dataclass
class FixedHistory:
    """A memory whose prompt has chosen parts and never evicts, so that a test sees what fitting alone does."""

    prompt: Prompt
    calibration: TokenCalibration = field(default_factory=TokenCalibration)
    budget: None = None

    def window_for(self, request):
        return None

    def assemble(self, request, frame, window, calibration, wanted):
        system = CountedMessage.of(frame.system, self.prompt.counter) if frame.system else None
        tools = self.prompt.counter.prompt((), request.tools) - self.prompt.counter.prompt(())
        prompt = replace(self.prompt, system=system, outside={**self.prompt.outside, "tools": tools})
        prompt = apply_frame(prompt, frame, request.question)
        return replace(prompt, limit=window or self.prompt.limit + prompt.tokens - self.prompt.tokens)

    def record(self, prompt, *, is_whole_request):
        pass


def from_memory(messages, *, spare=0, counter=None, turn=0, blocks="", summary="", recalled=()):
    """The messages as memory hands them out, with `spare` tokens of its limit unused, and that limit."""
    counter = counter or TokenCounter()
    items = [CountedMessage(seq, 0, one, counter.message(one)) for seq, one in enumerate(parse_all(messages), 1)]
    passages = [Quote(0, "", 0, (), "user", text) for text in recalled]
    summaries = [Quote(number, "", 0, (), "summary", text) for number, text in enumerate(summary.splitlines())]

    def counted(section):
        return section.counted(counter.text, counter.prompt(()))

    prompt = Prompt(
        counter,
        head=(counted(Section("blocks", "working_context", "", blocks)),) if blocks else (),
        summary=counted(Section("summary", "earlier_summary", "", "").listing(summaries)) if summary else None,
        turns=turns_of([item for item in items if item.message.role != "system"], counter),
        recalled=counted(Section("recalled", "recalled_messages", "", "").listing(passages)) if recalled else None,
        outside={"framing": counter.prompt(())},
        memory=MemoryInfo("c", None, turn, "see {handle}"),
    )
    limit = prompt.tokens + spare
    history = FixedHistory(replace(prompt, limit=limit))
    return build([], memory=history, frame=Frame(), history_only=True).messages, limit


def sections(messages):
    return [section for message in parse_all(messages) for section in split(message.text)[0]]
