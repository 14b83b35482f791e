import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost.placement.duplicates import find_duplicates
from unlost.placement.passages import Passage, source_of

ENGLISH = (
    "Customers in Norway may return an item within 30 days of delivery, and the refund is paid to the card that was "
    "used for the order. The parcel is safe to send by post if its weight is < 2.5 kg, and the label can be printed at "
    "home or collected from any of our three shops. Opened software is not covered by this policy."
)
CHINESE = "顾客可以在收到商品后三十天内申请退货，退款将原路返回到下单时使用的银行卡。包裹可以通过邮局寄回。"


def repeats(*passages):
    return find_duplicates([Passage(one) if isinstance(one, str) else one for one in passages], range(len(passages)))


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (ENGLISH, ENGLISH.replace(" ", "\r\n ").replace(",", "")),
        (ENGLISH, ENGLISH.replace("30", "３０").replace(" ", "\xa0")),
        ("Short text.", "SHORT  text!"),
        ("It’s here", "It's here"),
        (CHINESE, CHINESE.replace("，", ", ")),
    ],
)
def test_the_same_words_repeat(original, copy):
    assert repeats(original, "Something else.", copy, copy) == {2: 0, 3: 0}


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (ENGLISH, "30", "-30"),
        (ENGLISH, "2.5", "25"),
        (ENGLISH, "<", ">"),
        (ENGLISH, "printed", "signed"),
        (ENGLISH, "is not covered by", "is covered not by"),
        (ENGLISH, "policy.", "policy. Usually."),
        (ENGLISH, "may return", "return"),
        (CHINESE, "顾客", "店员"),
        ("It draws 5 mW.", "mW", "MW"),
        ("It sends 5 Mbps.", "Mbps", "MBps"),
        ("Blood type: A-", "A-", "A"),
        ("x = a[0]", "[0]", "(0)"),
        ("👍", "👍", "👎"),
    ],
)
def test_any_other_change_may_be_a_fact(text, old, new):
    assert repeats(text, text.replace(old, new)) == repeats(text.replace(old, new), text) == {}


@pytest.mark.parametrize(
    ("one", "other", "is_repeat"),
    [
        ({"source": "a.pdf"}, {"source": "b.pdf"}, False),
        ({"source": "a.pdf", "page": 1}, {"source": "a.pdf", "page": 2}, False),
        ({"id": "lease-1"}, {"id": "lease-2"}, False),
        ({"source": "a.pdf", "_id": "x", "score": 0.9}, {"source": "a.pdf", "_id": "y", "score": 0.8}, True),
    ],
)
def test_another_source_is_no_repeat(one, other, is_repeat):
    assert bool(repeats(*(Passage(ENGLISH, source=source_of(metadata)) for metadata in (one, other)))) == is_repeat


def test_what_is_shown_with_the_text_counts_and_blanks_and_images_repeat_nothing():
    assert (
        repeats(Passage("Grease it.", render="Rev A: {}".format), Passage("Grease it.", render="Rev B: {}".format))
        == {}
    )
    assert repeats("", "", " ", *[Passage("A cat.", has_image=True)] * 2) == {}


@given(st.lists(st.text("abAB 1.,", max_size=8), max_size=12))
def test_a_repeat_has_the_letters_and_digits_of_an_earlier_text_that_stays(texts):
    def spelled(text):
        return [character for character in text.lower() if character.isalnum()]

    found = repeats(*texts)
    for repeat, original in found.items():
        assert original < repeat and original not in found and spelled(texts[repeat]) == spelled(texts[original])
    kept = [text for index, text in enumerate(texts) if index not in found and text.strip()]
    assert len(kept) == len(set(kept))
