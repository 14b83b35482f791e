import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost import ConfigurationError, PositionProfile
from unlost.placement.ordering import place
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer

PASSAGES = [Passage(text) for text in "abcde"]


def profile(*correct, p_value=0.001):
    return PositionProfile(model="m", passages=9, positions=(1, 5, 9), correct=correct, questions=100, p_value=p_value)


@pytest.mark.parametrize(
    ("correct", "expected"),
    [((90, 60, 30), "abcde"), ((30, 60, 90), "edcba"), ((60, 20, 90), "bdeca"), ((40, 90, 40), "dbace")],
)
def test_the_best_passages_go_where_the_model_reads_best(correct, expected, tmp_path):
    profile(*correct).save(tmp_path / "p.json")
    for given_as in (profile(*correct), tmp_path / "p.json", str(tmp_path / "p.json")):
        placement = Placer(profile=given_as).arrange(PASSAGES)
        assert ("".join(row.text for row in placement.kept), placement.order) == (expected, "profile")


def test_within_noise_it_says_so_and_keeps_head_and_tail(caplog):
    noisy = profile(48, 50, 52, p_value=0.6)
    placement = Placer(profile=noisy).arrange(PASSAGES)
    assert "".join(row.text for row in placement.kept) == "acedb"
    assert all("within noise" in said for said in (caplog.text, str(placement), str(noisy)))


def test_a_profile_and_an_order_conflict():
    with pytest.raises(ConfigurationError, match="only one"):
        Placer(profile=profile(1, 2, 3), order="best-last")


@given(st.integers(0, 40), st.tuples(*[st.integers(0, 100)] * 3))
def test_any_profile_places_every_passage_once(count, correct):
    assert sorted(place(range(count), profile(*correct))) == list(range(count))


@pytest.mark.parametrize(
    ("rows", "p_value"),
    [
        ([(1, 0)] * 4 + [(1, 1)] * 9, 0.04550),  # Q = 4 with 1 degree of freedom
        ([(1, 0, 0)] * 3, 0.04979),  # 6 with 2
        ([(1, 0, 0, 0)] * 2, 0.11161),  # 6 with 3
        ([(1, 0), (0, 1)], 1),
        ([(1, 1, 1)] * 5, 1),
    ],
)
def test_the_noise_test_is_cochrans(rows, p_value):
    outcomes = dict(enumerate(zip(*rows, strict=True), 1))
    measured = PositionProfile.from_outcomes(outcomes, model="m", passages=4)
    assert measured.p_value == pytest.approx(p_value, abs=1e-5)
    assert measured.exceeds_noise == (p_value < 0.05)


def test_intervals_are_wilsons():
    ends = [end for interval in profile(0, 50, 100).intervals for end in interval]
    assert ends == pytest.approx([0, 0.0370, 0.4038, 0.5962, 0.9630, 1], abs=1e-4)


@pytest.mark.parametrize("outcomes", [{}, {1: [True]}, {1: [True], 2: []}, {1: [], 2: []}, {0: [True], 1: [True]}])
def test_bad_outcomes(outcomes):
    with pytest.raises(ConfigurationError, match=r"position|questions"):
        PositionProfile.from_outcomes(outcomes, model="m", passages=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding, tmp_path):
    text = json.dumps(
        {**profile(1, 2, 3).to_dict(), "note": "é", "passages": 9.0, "version": "1"}, indent=1, ensure_ascii=False
    )
    (tmp_path / "p.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert PositionProfile.load(tmp_path / "p.json") == profile(1, 2, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not JSON"),
        ("[1]", "some other JSON"),
        ({"version": 2}, "Upgrade unlost"),
        ({"correct": [1, 2]}, "one count for each"),
        ({"correct": [1, 2, 101]}, "no less than"),
        ({"positions": [5, 1, 9]}, "rising"),
        ({"p_value": None}, "p_value"),
    ],
)
def test_bad_files_name_the_cause(content, message, tmp_path):
    text = content if isinstance(content, str) else json.dumps({**profile(1, 2, 3).to_dict(), **content})
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ConfigurationError, match=f"p.json.*{message}"):
        PositionProfile.load(tmp_path / "p.json")
