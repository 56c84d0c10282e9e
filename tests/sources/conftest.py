import pytest

from pdp.sources.storage import retrying


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_PAUSE_SECONDS", 0.001)
