import pytest

from toolcards.clients.librechat import response as relay_stream


@pytest.fixture(autouse=True)
def prompt_errors(monkeypatch):
    """Proxies in this process send an error frame without waiting for a LibreChat to catch up."""
    monkeypatch.setattr(relay_stream, "COLLECTION_SECONDS", 0)
    monkeypatch.setattr(relay_stream, "SHOWING_SECONDS", 0)
