"""Describes what the user and the assistant do in one turn."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, takewhile

from unlost.tasks import cues
from unlost.tasks.exchanges import Exchange
from unlost.tasks.subjects import is_edit, is_keyword, is_question, keywords_of, points_back, subject_terms, word_count
from unlost.text.refusals import is_refusal
from unlost.text.sentences import sentences
from unlost.text.terms import terms
from unlost.text.words import is_negation, is_number, words

_MAX_TYPED_LENGTH = 700
"""A turn of more characters than this holds pasted material."""
_MAX_CLARIFYING_LENGTH = 500
"""An answer of more characters than this has delivered something, whatever it goes on to ask."""
_BRIEF_WORDS = 40
_BARE_WORDS = 6
_DETAIL_WORDS = 4
_NOT_COUNTS = ("one", "once", "first", "second", "third", "一")
"""These numbers more often point at a thing than count it."""
_NAME = re.compile(r"(?<=[^\W_] )(?!I\b)[^\W\d_a-z]\w+|^[A-Z]\w+(?= is the )")


@dataclass(frozen=True)
class TurnFeatures:
    """The features of one turn. Each is worked out only when it is needed."""

    exchange: Exchange

    @cached_property
    def text(self) -> str:
        """The user's words. Of a long turn, only those at its two ends."""
        text = self.exchange.question
        if len(text) <= _MAX_TYPED_LENGTH:
            return text
        half = _MAX_TYPED_LENGTH // 2
        return f"{text[:half]}\n{text[-half:]}"

    @cached_property
    def is_plain(self) -> bool:
        """Whether the turn is one short paragraph. Passages, code, a template's labels and a restated list are not."""
        labels = self.text.count(": ") + self.text.count("：")
        return bool(self.text) and "\n" not in self.text and labels < 2

    @cached_property
    def size(self) -> float:
        """The number of the user's words."""
        return word_count(terms(self.text))

    @property
    def is_brief(self) -> bool:
        """Whether the turn is plain, and short enough to be a reply or a detail."""
        return self.is_plain and self.size <= _BRIEF_WORDS

    @property
    def is_bare(self) -> bool:
        """Whether the turn may mean nothing without the answer before it, like "The second one"."""
        return self.size <= _BARE_WORDS and not (self.states or self.has_name)

    @property
    def is_terse(self) -> bool:
        """Whether each statement has so few keywords that it can hardly bring up a subject of its own."""
        return all(word_count(keywords_of(sentence)) <= _DETAIL_WORDS for sentence in sentences(self.statements))

    @cached_property
    def _sentences(self) -> list[str]:
        return sentences(self.text)

    @cached_property
    def asks(self) -> bool:
        """Whether the user asks a question."""
        return any(map(_is_asking, self._sentences))

    @cached_property
    def statements(self) -> str:
        """The user's words without the questions among them."""
        if not self.asks:
            return self.text
        return "".join(filterfalse(_is_asking, self._sentences)).strip()

    @cached_property
    def subject(self) -> frozenset[str]:
        """The terms that say what the turn is about."""
        return frozenset(subject_terms(self.text))

    @cached_property
    def keywords(self) -> frozenset[str]:
        """Those terms of the subject that are not everyday words."""
        return frozenset(filter(is_keyword, self.subject))

    @cached_property
    def leans(self) -> bool:
        """Whether the turn depends on earlier ones, because it names no subject or has a word such as "it"."""
        return not self.subject or points_back(self.text)

    @cached_property
    def has_figure(self) -> bool:
        """Whether the user states a number."""
        return any(is_number(word) and word not in _NOT_COUNTS for word in words(self.statements.casefold()))

    @property
    def denies(self) -> bool:
        """Whether the turn has a negation, such as "no" or "never"."""
        return any(map(is_negation, words(self.text.casefold())))

    @cached_property
    def has_name(self) -> bool:
        """Whether the user states a capitalized name."""
        names = (name for name in _NAME.findall(self.statements) if name[0].isupper())
        return not self.subject.isdisjoint(terms(" ".join(names)))

    @property
    def names_detail(self) -> bool:
        """Whether that name is likely to be a detail of a task, and not the start of a new subject."""
        return self.has_name and not cues.ASIDE.is_in(self.statements)

    @cached_property
    def makes(self) -> bool:
        """Whether the user asks for something that the answer itself delivers, such as a text or a plan."""
        return cues.MAKES.is_in(self.text)

    @cached_property
    def orders(self) -> bool:
        """Whether the user asks for an action, such as a booking or a payment."""
        return cues.ORDERS.is_in(self.text)

    @cached_property
    def requires(self) -> bool:
        """Whether the user states a requirement, with a word such as "must"."""
        return cues.REQUIRES.is_in(self.statements)

    @cached_property
    def requests(self) -> bool:
        """Whether the user asks for anything to be made or done."""
        return self.makes or self.orders or (cues.REQUESTS.is_in(self.text) and not self.requires)

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether the user asks only for words, such as a text or a fact. Any other turn may ask for an action."""
        if self.makes:
            return True
        if self.requests or not self.asks:
            return False
        # A polite order has the form of a question too, and names an amount or a number.
        return cues.INQUIRES.is_in(self.text) or not any(map(str.isdigit, self.text))

    @property
    def could_be_request(self) -> bool:
        """Whether a model's text is a question, a request or a few keywords. An answer is none of them."""
        is_keywords = self.text[-1:].isalnum() and not self.states
        return not is_refusal(self.text) and (self.asks or self.requests or is_keywords)

    @cached_property
    def states(self) -> bool:
        """Whether the turn has the form of a statement."""
        return cues.STATES.is_in(self.statements)

    @property
    def consults(self) -> bool:
        """Whether the user asks for a suggestion."""
        return cues.CONSULTS.is_in(self.text) and self.asks

    @cached_property
    def stops(self) -> bool:
        """Whether the user withdraws a request or changes the subject."""
        return cues.STOPS.is_in(self.text)

    @cached_property
    def thanks(self) -> bool:
        return cues.THANKS.is_in(self.text)

    @property
    def only_thanks(self) -> bool:
        return self.thanks and not (self.subject or self.asks or self.requests or self.edits)

    @cached_property
    def edits(self) -> bool:
        """Whether the user asks for the last answer in another form."""
        return is_edit(self.text)

    @cached_property
    def _answer_sentences(self) -> list[str]:
        """The sentences at the start of the answer, before any code."""
        return sentences(self.exchange.answer[:_MAX_CLARIFYING_LENGTH].partition("```")[0])

    @cached_property
    def _answer_statements(self) -> list[str]:
        return list(filterfalse(_is_asking, self._answer_sentences))

    @cached_property
    def answer_tells(self) -> bool:
        """Whether the answer says anything beside its questions and a single word such as "Gladly."."""
        told = [sentence for sentence in self._answer_statements if word_count(terms(sentence)) > 1]
        return any(keywords_of(sentence) or any(map(str.isdigit, sentence)) for sentence in told)

    @cached_property
    def asked_back(self) -> str:
        """The assistant's questions to the user, apart from those such as "Anything else?"."""
        if len(self.exchange.answer) > _MAX_CLARIFYING_LENGTH:
            return ""
        if self._answer_statements == self._answer_sentences:
            return ""
        last_first = self._answer_sentences[::-1]
        if self.answer_tells:
            # Only the closing questions count. One in the middle, such as a riddle, is not put to the user.
            questions = list(takewhile(_is_asking, last_first))
        else:
            questions = list(filter(_is_asking, last_first))
        return " ".join(question for question in questions if not cues.ANYTHING_ELSE.is_in(question))

    @cached_property
    def is_done(self) -> bool:
        """Whether a tool ran, or the answer reports an action."""
        if self.exchange.acted:
            return True
        statements = self._answer_statements
        if len(self.exchange.answer) > _MAX_CLARIFYING_LENGTH:
            statements = statements[:1]  # A long answer would report an action in its first sentence.
        return any(map(cues.DONE.is_in, statements))


def _is_asking(sentence: str) -> bool:
    return is_question(sentence) or cues.ASKS.is_in(sentence)
