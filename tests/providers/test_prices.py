import base64
import io

import pypdf
import pytest

from unlost import TokenCounter

COUNTER = TokenCounter()
TEXT = "Die Fähre legt um sieben ab. " * 900


def encoded(data):
    return base64.b64encode(data).decode()


def price(block, role="user"):
    return COUNTER.message({"role": role, "content": [block]})


def shapes(data, kind, suffix):
    return [
        {"type": "file", "mime_type": kind, "base64": encoded(data)},
        {"type": "file", "source_type": "base64", "mime_type": kind, "data": encoded(data)},
        {"type": "file", "file": {"filename": "a", "file_data": f"data:{kind};base64,{encoded(data)}"}},
        {"type": "input_file", "file_data": f"data:{kind};base64,{encoded(data)}"},
        {"type": "document", "source": {"type": "base64", "media_type": kind, "data": encoded(data)}},
        {"type": "document_url", "document_url": f"data:{kind};base64,{encoded(data)}"},
        {"type": "media", "mime_type": kind, "data": data},
        {"document": {"format": suffix, "name": "a", "source": {"bytes": data}}},
    ]


def test_a_text_file_costs_its_text_in_every_shape():
    plain = [
        {"type": "text-plain", "mime_type": "text/plain", "base64": encoded(TEXT.encode())},
        {"type": "text-plain", "mime_type": "text/plain", "text": TEXT},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": TEXT}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": TEXT}]}},
        {"document": {"format": "txt", "name": "a", "source": {"text": TEXT}}},
    ]
    for block in [*shapes(TEXT.encode(), "text/csv", "csv"), *plain]:
        assert 0 < price(block) - COUNTER.text(TEXT) < COUNTER.text(TEXT) / 100


def seven_pages():
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(7):
        writer.add_blank_page(200, 200)
    writer.write(file)
    return file.getvalue()


def test_a_pdf_costs_its_pages_in_every_shape():
    url = f"data:application/pdf;base64,{encoded(seven_pages())}"
    as_images = [{"type": "image_url", "image_url": inner} for inner in (url, {"url": url})]
    assert {price(block) // 1500 for block in [*shapes(seven_pages(), "application/pdf", "pdf"), *as_images]} == {7}


def test_a_file_is_opened_only_where_llama_index_will_send_it(tmp_path):
    types = pytest.importorskip("llama_index.core.base.llms.types")
    from llama_index_unlost.convert import to_core

    (pdf := tmp_path / "a b.pdf").write_bytes(seven_pages())
    (text := tmp_path / "a.txt").write_bytes(TEXT.encode())
    paged, written = (to_core(types.ChatMessage(blocks=[types.DocumentBlock(path=path)])) for path in (pdf, text))
    assert COUNTER.message(paged) // 1500 == 7
    assert 0 < COUNTER.message(written) - COUNTER.text(TEXT) < 20
    assert price(paged.data["content"][0]) // 100 == 15
    pdf.unlink()
    assert COUNTER.message(paged) // 100 == 15


@pytest.mark.parametrize("payload", [encoded(b"%PDF-1.7 cut short"), "not base64 é", 7])
def test_a_file_that_cannot_be_read_has_the_flat_price(payload):
    assert price({"type": "file", "mime_type": "application/pdf", "base64": payload}) // 100 == 15


def test_encrypted_reasoning_costs_what_it_holds():
    sealed = encoded(bytes(range(256)) * 34)  # 8,704 bytes
    for block in (
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed},
        {"type": "thinking", "thinking": "In short.", "signature": sealed},
        {"type": "redacted_thinking", "data": sealed},
    ):
        assert 1900 < price(block, "assistant") < 2200
