"""Finds the assistant's text that a user's reply makes no sense without. Rules for English and Chinese; no model."""

import re
from collections.abc import Sequence

_NTH = r"(?:first|second|third|fourth|fifth|sixth|last|middle|other|\d{1,2}(?:st|nd|rd|th))"
_OFFER = r"(?:ones?|two|three|options?|choices?|ideas?|suggestions?|alternatives?|versions?|drafts?|approach|proposal)"
_NTH_ZH = r"(?:第[一二两三四五六七八九十\d]{1,2}|最后一?|另一|中间那)"
_END = r"\s*(?:[.,;!?]|$|please\b)"

_CHOOSES = re.compile(
    rf"\b{_NTH} {_OFFER}\b|\bthe {_NTH}(?:{_END}| (?:is|sounds|looks|works)\b)|^{_NTH}{_END}"
    r"|\bthe (?:former|latter)\b|\bthe \w+(?:er|est) (?:one|option)\b|\b(?:option|choice) #?(?:\d{1,2}|[a-e]|one|two)\b"
    rf"|\b(?:both|either|neither|all|none|any) of (?:them|those|these)\b|^(?:both|either|neither){_END}"
    rf"|{_NTH_ZH}[个种条项款](?:方案|选项|建议|办法|[吧好就，。！,.!]|$)|前者|后者|(?:方案|选项) ?[一二三四五\da-e]"
    rf"|\b(?:take|pick|choose|prefer|go with) the {_NTH}\b"
    r"|都要|都行|都不",
    re.IGNORECASE,
)
_MAY_CHOOSE = re.compile(
    rf"\bthe {_NTH} (?:and|or|but|with|for|then|instead|because|if|in|item|point|step)\b|\bthe (?:\w+ )?one\b"
    r"|(?:\b(?:number|no\.|item|step|point) ?|#)(?:\d{1,2}|one|two|three|four|five)\b"
    rf"|(?:^|\b(?:with|take|pick|choose|prefer) |[选要])\(?(?:\d|[a-e])\)?(?:{_END}|[吧。，]| and\b)"
    rf"|{_NTH_ZH}[个种条项款家点步]",
    re.IGNORECASE,
)
_NTH_THING = re.compile(rf"\bthe {_NTH} (\w{{1,4}})", re.IGNORECASE)
_POINTS_BACK = re.compile(
    r"\byou(?: just|'ve| have)? (?:\w{2,12}[^\We]ed|said|wrote|written|gave|given|chose|made|found|came up)\b"
    rf"|\byour (?:\w+ )?(?:{_OFFER}|answer|reply|plan|list|code|example|recommendation)\b|\bthe above\b"
    rf"|\b(?:that|this|those|these) {_OFFER}\b|\b(?:do|use|try|take|book|go with|like) (?:that|those){_END}"
    r"|\b(?:shorten|translate|rephrase|reword|rewrite|expand|explain|summari[sz]e|simplify|fix|repeat) "
    r"(?:it\b|that\b(?! [a-z]+ (?:is|are)\b)|this\b(?!:))"
    r"|\bmake (?:it|that) (?:a bit |much )?(?:shorter|longer|simpler|clearer)\b"
    r"|^(?:why(?: not| is that)?|how so|go on|continue|tell me more|are you sure|what do you mean|shorter)\W*$"
    r"|你(?:刚才?|之前)?(?:说|提到|推荐|建议|给|写|列)的|你的(?:建议|方案|回答|代码)|上面的|上述|就[这那][个样种]"
    r"|[这那]个(?:方案|吧)|(?:改|再|写)[得的]?(?:简?短|长|简单|详细)一?[点些]|^(?:为什么|继续|展开说说|什么意思)\W*$"
    r"|^(?:把它|请)?翻译成\w{2,4}\W*$",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(
    r"(?:yes|yeah|yep|yup|sure|ok|okay|no|nope|correct|exactly|agreed|perfect|great|fine|please do|go ahead|do it"
    r"|of course|not really|(?:that )?sounds \w+|that works|that['’]s (?:right|fine|wrong|it))"
    r"(?:\s*(?:[.,;!—-]|$)| (?:please|thanks|but|and)\b)|yes\b"
    r"|(?:是|对|好|行|可以|要|嗯+|没错|没问题|当然|同意|不|不是|不对|不行|不要|不用|有|没有)[的啊吧呀了]?(?:[，。！,.!\s]|$)",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"(?:^|[\s：:；;，。])(?:\(?(?:\d{1,2}|[A-Ea-e])(?:[.)] |[、）])|[-*•] )")
_ALTERNATIVES = re.compile(r"\bor\b|还是|或", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_ASKS = re.compile(r"[?？]\W*$|\b(?:tell me|let me know|please (?:provide|specify|give|confirm))\b|请告诉|请提供", re.I)
_STATES = re.compile(r"\b(?:is|are|was|were|must|should|will|has|have|costs?)\b|[?？:：是]", re.IGNORECASE)
_HAN = re.compile("[\u3400-\u9fff]")
_WORD = re.compile(r"[^\s\u3400-\u9fff]+")

_BARE_WORDS = 5
_LONGEST_REPLY = 600  # Only this much of each end of a reply is read: the rest is pasted material.
_LOOK_BACK = 3


def depended_on(reply: str, answers: Sequence[str]) -> str:
    """The assistant's text that `reply` needs, or "". `answers` are the answers before the reply, oldest first."""
    reply = reply.strip()
    if not reply or not answers:
        return ""
    if len(reply) > 2 * _LONGEST_REPLY:
        reply = f"{reply[:_LONGEST_REPLY]} {reply[-_LONGEST_REPLY:]}"
    answer = answers[-1]
    if _CHOOSES.search(reply):
        return next((text for text in reversed(answers[-_LOOK_BACK:]) if _offers(text)), answer)
    if _POINTS_BACK.search(reply) or (_offers(answer) and _may_choose(reply, answer)):
        return answer
    bare = len(_WORD.findall(reply)) + len(_HAN.findall(reply)) / 2 <= _BARE_WORDS
    asked = _closing_questions(answer)
    if _YES_OR_NO.match(reply):
        # A bare yes accepts whatever was proposed, and "Shall I book it?" alone does not say what that was.
        return answer if bare else asked
    return asked if bare and not _STATES.search(reply) else ""


def _offers(answer: str) -> bool:
    return len(_LIST_ITEM.findall(answer)) > 1 or bool(_ALTERNATIVES.search(answer))


def _may_choose(reply: str, answer: str) -> bool:
    """Also true of "the second hotel" after an answer about hotels, but not of "the first prize"."""
    things = (thing.lower() for thing in _NTH_THING.findall(reply))
    return bool(_MAY_CHOOSE.search(reply)) or any(thing in answer.lower() for thing in things)


def _closing_questions(answer: str) -> str:
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(answer[-_LONGEST_REPLY:]) if sentence.strip()]
    return " ".join(sentence for sentence in sentences[-3:] if _ASKS.search(sentence))
