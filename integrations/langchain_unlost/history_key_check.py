"""Checks that a chain's prompt has a place for the history that `with_memory` passes it."""

import logging
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_unlost.convert import all_to_core
from langchain_unlost.output_watcher import OutputWatcher
from langchain_unlost.template_run import TemplateRun
from unlost import ConfigurationError

logger = logging.getLogger("unlost")

_SEARCHED_MESSAGES = 16  # The history begins among the first messages of a prompt.
_SEARCHED_CHARACTERS = 20  # A later plugin may restate or cut the text, so only its first few words are looked for.


class HistoryKeyCheck(OutputWatcher):
    """An OutputWatcher that also notices whether any model is sent the history, and which key the prompt may want."""

    raise_error = True

    def __init__(self, history_key: str) -> None:
        self._history_key = history_key
        self._likely_key = ""
        self.first_message = ""
        """The text of the history's first message. Set it to turn the check on."""
        self.was_sent: bool | None = None
        """Whether a template or a model was given the history. None if there was nothing to check."""

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        if kwargs.get("run_type") != "prompt":
            return
        run = TemplateRun.of(serialized, inputs)
        uses_history = run.uses(self._history_key)
        if self.first_message:
            self.was_sent = self.was_sent or uses_history
        if not uses_history and run.unfilled:
            self._likely_key = name = run.unfilled[0]
            if run.requires(name):  # The template is about to raise a KeyError that does not name the fix.
                raise ConfigurationError(
                    f"The prompt needs {name!r}, and with_memory passes the history as {self._history_key!r}. If that "
                    f"is the history's place, set history_key={name!r}. Otherwise add it to the input."
                )

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if self.first_message:
            opening = all_to_core(messages[0][:_SEARCHED_MESSAGES])
            self.on_llm_start(serialized, [message.text for message in opening])

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if self.first_message:
            first_line = self.first_message.strip().partition("\n")[0]
            words = first_line[:_SEARCHED_CHARACTERS]
            self.was_sent = self.was_sent or any(words in prompt for prompt in prompts)

    def warn_if_unsent(self) -> None:
        if not self.was_sent:
            logger.warning(
                "with_memory passed the history as %r, and no model was sent it. Add a MessagesPlaceholder of "
                "that name to the prompt, or name the prompt's own with history_key=%s.",
                self._history_key,
                repr(self._likely_key) if self._likely_key else "",
            )
