import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost.placement import duplicates
from unlost.placement.duplicates import find_duplicates

ENGLISH = (
    "Customers in Norway may return an item within 30 days of delivery, and the refund is paid to the card that was "
    "used for the order. The parcel is safe to send by post if its weight is < 2.5 kg, and the label can be printed at "
    "home or collected from any of our three shops. Opened software is not covered by this policy."
)
CHINESE = (
    "顾客可以在收到商品后三十天内申请退货，退款将原路返回到下单时使用的银行卡。"
    "包裹可以通过邮局寄回，标签可以在家打印或者到门店领取。"
)


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (ENGLISH, ENGLISH),
        (ENGLISH, ENGLISH.upper().replace(" ", "\n ").replace(",", "")),
        (ENGLISH, ENGLISH.replace("parcel", "package")),
        (ENGLISH, ENGLISH + " Read more."),
        (ENGLISH, ENGLISH.replace("30", "３０")),
        ("Short text.", "short  text"),
        ("???", " ??? "),
        (CHINESE, CHINESE.replace("，", ", ")),
        (CHINESE, CHINESE.replace("顾客", "客户")),
    ],
)
def test_repeats(original, copy):
    assert find_duplicates([original, "Something else.", copy, copy]) == {2: 0, 3: 0}


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (ENGLISH, "30", "60"),
        (ENGLISH, "30", "-30"),
        (ENGLISH, "2.5", "25"),
        (ENGLISH, "three", "four"),
        (ENGLISH, "<", ">"),
        (ENGLISH, "may return", "may not return"),
        (ENGLISH, "can be", "can’t be"),
        (ENGLISH, "is not covered", "is covered"),
        (ENGLISH, "is not covered by", "is covered not by"),
        (ENGLISH, "safe", "unsafe"),
        (ENGLISH, "Norway", "Sweden"),
        (ENGLISH, "policy.", "policy. Gifts are exchanged for store credit at the desk."),
        (CHINESE, "三十", "六十"),
        (CHINESE, "包裹可以", "包裹不可以"),
        ("👍", "👍", "👎"),
        ("???", "???", "!!!"),
    ],
)
def test_a_changed_fact_is_no_repeat(text, old, new):
    assert find_duplicates([text, text.replace(old, new)]) == {}


def test_blank_texts_repeat_nothing():
    assert find_duplicates(["", "", " "]) == {}


def test_comparisons_stay_linear_and_find_copies_among_shared_boilerplate(monkeypatch):
    chance = random.Random(0)

    def made_up(count):
        return " ".join("".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(count))

    boilerplate = made_up(40)
    texts = [f"{boilerplate} {made_up(20)}" for _ in range(1000)]
    compared, compare = [], duplicates._repeats
    monkeypatch.setattr(duplicates, "_repeats", lambda *pair: compared.append(1) or compare(*pair))
    assert find_duplicates([*texts, *(f"{text} etc" for text in texts[-50:])]) == {1000 + n: 950 + n for n in range(50)}
    assert len(compared) <= 4 * 1050


@given(st.lists(st.text(max_size=30) | st.sampled_from([ENGLISH, ENGLISH + " More.", CHINESE]), max_size=12))
def test_a_repeat_points_to_an_earlier_text_that_stays(texts):
    repeats = find_duplicates(texts)
    assert all(original < repeat and original not in repeats for repeat, original in repeats.items())
    kept = [text for index, text in enumerate(texts) if index not in repeats and text.strip()]
    assert len(kept) == len(set(kept))
