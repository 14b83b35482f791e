import pytest


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def llama_index_anthropic(monkeypatch):
    """llama-index-llms-anthropic 0.12 calls MessageParam to make a dict, and in anthropic 2 that is a union."""
    utils = pytest.importorskip("llama_index.llms.anthropic.utils")
    monkeypatch.setattr(utils, "MessageParam", dict)
