"""ChatGPT's export holds the marks from which its interface draws citations, links and cards."""

import pytest


def mark(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


CITE = mark("cite", "turn0search3")
OSLO = mark("entity", '["city","Oslo",0]')


def export(question, reply):
    def node(parent, role, text):
        return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}}}

    mapping = {"q": node(None, "user", question), "a": node("q", "assistant", reply)}
    return [{"id": "c", "mapping": mapping, "current_node": "a"}]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (f"It rains in {OSLO}. {CITE}", "It rains in Oslo."),
        (f"One {CITE}. Two. {CITE} {CITE} Three {CITE}four.\n  - Five {CITE}\n", "One. Two. Three four.\n  - Five"),
        ("Due. " + mark("filecite", "turn0file0", "L1-L4") + mark("memcite"), "Due."),
        ("It is old【4†source】【4:0†a.pdf】.", "It is old."),
        (f"\ue203Bring a passport.\ue204 {CITE}\ue206 \ue203Or two.\ue204\ue206", "Bring a passport. Or two."),
        (mark("image_group", '{\n  "query": ["fjord"]\n}') + "\n\nFjords.", "Fjords."),
        ("News.\n\n" + mark("navlist", "More news", "turn0news1"), "News."),
        (mark("i", "turn0image0", "turn0image1"), "[attachment]"),
        ("Sunny. " + mark("a_new_kind", '{"id": 1}'), "Sunny."),
        ("在" + mark("entity", '["city","\\u5317京","首都"]') + f"下雨。{CITE}", "在北京下雨。"),
        ("See " + mark("url", "the map", "https://example.com/a") + ".", "See [the map](https://example.com/a)."),
        ("See " + mark("link_title", "the map", "turn0search0") + ".", "See the map."),
        ("Watch " + mark("video", "Fjords", "turn0youtube1") + mark("video", "turn0youtube2"), "Watch Fjords"),
        ("Buy " + mark("product_entity", '["turn0product1","a kettle"]'), "Buy a kettle"),
        ("Buy " + mark("product", '{"product_name":"a kettle"}'), "Buy a kettle"),
        (mark("products", '{"selections":[["turn0product0","Kettle"],["turn0product1","Pot"]]}'), "Kettle, Pot"),
        ("So " + mark("genui", '{"math_block_widget_common_keywords":{"content":"a^2"}}'), "So a^2"),
        ("So. " + mark("genui", '{"citation":{"ref":"turn1view0"}}'), "So."),
    ],
)
def test_a_reply_keeps_its_words_and_loses_its_marks(imported, written, read):
    assert imported(export("Well?", written)) == {"c": ["Well?", read]}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("It rains. \ue200cite\ue202turn0sea", "It rains."),
        ("It rains. \ue200cit", "It rains."),
        (f"One. \ue200cite\ue202turn0search0 Two in {OSLO}.", "One. Two in Oslo."),
        ("One. \ue200cite\ue202turn0search0\nTwo.\ue201 Three.", "One.\nTwo. Three."),
        ("One \ue200two three\ue201 four.", "One two three four."),
        ('In \ue200entity\ue202["city","Oslo', 'In ["city","Oslo'),
        ("In " + mark("entity", '["city","Oslo"') + ".", 'In ["city","Oslo".'),
        ("In " + mark("entity", "Oslo") + ".", "In Oslo."),
        (
            "Odd" + mark("entity", "[1]") + mark("products", '{"selections":[1,[]]}') + mark("genui", '{"math":1}'),
            "Odd",
        ),
    ],
)
def test_a_damaged_mark_takes_no_text_with_it(imported, written, read):
    assert imported(export("Well?", written)) == {"c": ["Well?", read]}


def test_the_users_messages_and_other_characters_stay(imported):
    question = f"Why does it show {OSLO} {CITE}?"
    reply = "\n【重要】 \uf8ff and \ue0b0 and \ue20a are icons .  \n"
    assert imported(export(question, reply)) == {"c": [question, reply]}
