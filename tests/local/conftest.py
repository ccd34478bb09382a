import pytest

from angelia.models.local import fetch_weights, stop_servers
from tests.local.stand_in_hub import StandInHub


@pytest.fixture
def cache(tmp_path):
    yield tmp_path / "cache"
    stop_servers(tmp_path / "cache")


@pytest.fixture
def hub(monkeypatch):
    stand_in = StandInHub()
    monkeypatch.setenv("HF_ENDPOINT", stand_in.url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("angelia.models.local.hub.RETRY_PAUSES", (0, 0, 0))
    yield stand_in
    stand_in.close()


@pytest.fixture
def fetch(hub, cache):
    """`await fetch(name)` gets a model from the stand-in hub."""
    return lambda name="acme/tiny", report=lambda *_: None: fetch_weights(name, cache, report)
