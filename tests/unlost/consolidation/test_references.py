import pytest

from tests.unlost.consolidation.chats import dialogue, text
from unlost import consolidate
from unlost.quoting import quote

LIST = "Some ideas:\n1. Oslo\n2. Bergen\n3. Bodø"
CHINESE_LIST = "有三个选择：1、北京；2、上海；3、成都。"
DRAFT = "Come to Madrid on Friday!"


def restarted(*contents):
    (message,) = consolidate(dialogue("Help me with a plan.", *contents), "restart")
    return text(message)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        *((LIST, reply) for reply in ["yes, the second one", "The last.", "2", "#3", "Option B", "Let's go with 2."]),
        *((LIST, reply) for reply in ["I like the first two", "Neither of those", "The one by the sea", "second"]),
        *((LIST, reply) for reply in ["Tell me more about number 2", "I'd take the third, with a hotel", "1 and 3"]),
        ("Two hotels fit:\n- Grand\n- Bristol", "Does the second hotel have a pool?"),
        (DRAFT, "Use the city you came up with in the title."),
        ("By train or by plane?", "The former, as I have plenty of time."),
        ("There is a hostel and a hotel.", "Book the cheaper one for two nights."),
        ("The Grand has a room at 200. Shall I book it?", "Yes please"),
        *((DRAFT, reply) for reply in ["Sounds good.", "Make it shorter.", "Translate that into French", "Why?"]),
        *((DRAFT, reply) for reply in ["Keep the city you suggested but change the day.", "Add a date to your draft"]),
        *((CHINESE_LIST, reply) for reply in ["好的，第二个", "就第三个吧", "选2", "最后一个", "我要后者", "方案二"]),
        *(
            ("建议周五去成都。", reply)
            for reply in ["好的", "可以。", "就按你说的办", "再短一点", "为什么？", "翻译成英文"]
        ),
    ],
)
def test_a_reply_keeps_the_answer_that_it_depends_on(answer, reply):
    assert answer in restarted(answer, reply)
    assert answer in restarted(answer, reply, "Done.", "We are four people in all.")


@pytest.mark.parametrize(
    ("guess", "question", "reply"),
    [
        ("Perhaps Spain. ", "How many people are coming?", "Four"),
        ("Perhaps Spain.\n", "What is your budget?", "About 900 euros."),
        ("Perhaps Spain. ", "Please tell me the date.", "May 5"),
        ("Perhaps Spain. ", "Do you have a car?", "No, and we would rather not rent one there."),
        ("也许去西班牙。", "你们几个人？", "四个人"),
        ("也许去西班牙。", "你有车吗？", "没有，我们也不打算在当地租一辆车。"),
    ],
)
def test_a_bare_answer_keeps_the_question_but_not_the_guess(guess, question, reply):
    result = restarted(guess + question, reply)
    assert result.index(question) < result.index(reply)
    assert guess.strip() not in result


@pytest.mark.parametrize("answer", [DRAFT, LIST, DRAFT + " Anything else?", "建议周五去成都。还有别的要求吗？"])
@pytest.mark.parametrize(
    "reply",
    [
        "It must be in Norway.",
        "The first prize is a bicycle.",
        "The last day of the fair is Sunday.",
        "Tell me if you need the address of the hall.",
        "Tickets cost 2 euros.",
        "No pets are allowed in the hall.",
        "Actually, make it Tuesday rather than Friday.",
        "What is the capital of Peru?",
        "预算是九百欧元。",
        "第一天我们想去博物馆看展览。",
        "不要安排任何需要坐飞机的行程。",
    ],
)
def test_a_reply_that_stands_alone_drops_the_answer(answer, reply):
    assert restarted(answer, reply) == restarted("", reply)


def test_a_choice_looks_back_past_an_answer_that_offered_none():
    assert LIST in restarted(LIST, "Is the weather good in May?", "It is mild.", "Then the second one.")


def test_memorys_acknowledgement_is_not_the_answer():
    result = restarted(DRAFT, quote("recalled_messages", "old"), "Noted.", "Make it shorter.")
    assert DRAFT in result
    assert "Noted." not in result
