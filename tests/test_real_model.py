"""The default model, with no key and no config. The first run downloads it into the user's cache."""

import json
import os

import pytest

from angelia.app.home import cache_folder
from angelia.models.local import stop_servers

pytestmark = [pytest.mark.real, pytest.mark.timeout(3000)]

CONFIG = "[server]\nhost = 0.0.0.0\nport = 8431\n"


@pytest.fixture
def keyless(cli, home, tmp_path, monkeypatch):
    """The weights are shared, and the server is this test's own."""
    (home / "config.yaml").unlink()
    weights, cache = cache_folder(os.environ) / "models", tmp_path / "cache"
    weights.mkdir(parents=True, exist_ok=True)
    cache.mkdir()
    (cache / "models").symlink_to(weights)
    monkeypatch.setenv("ANGELIA_CACHE", str(cache))
    yield cli
    stop_servers(cache)


def test_it_answers_about_a_file_and_then_edits_it_on_a_warm_cache(keyless, workdir):
    (workdir / "config.ini").write_text(CONFIG)

    asked = keyless("--yes", "-z", "What port is set in config.ini?")
    edited = keyless("--json", "-q", "Change the port in config.ini to 9000.")

    assert (asked.returncode, "8431" in asked.stdout) == (0, True), asked
    assert "SmolLM3-3B on this machine" in asked.stderr
    assert (workdir / "config.ini").read_text().rstrip() == CONFIG.replace("8431", "9000").rstrip(), edited
    usage = next(event for event in map(json.loads, edited.stdout.splitlines()) if "usage" in event)["usage"]
    assert usage["cached"] > 0.9 * usage["input"]


def test_it_finishes_a_task_across_a_compaction(keyless, home, workdir):
    """The long first message cannot be pruned, so a summary falls between the read and the answer."""
    (workdir / "config.ini").write_text(CONFIG)
    diary = "".join(f"Day {day}: calm sea, nothing to report.\n" for day in range(1, 51))
    keyless("--yes", "-z", f"Answer in one word: was the sea calm?\n{diary}")
    (home / "config.yaml").write_text("compression: {threshold: 0.09, target_ratio: 0}")

    ran = keyless("-c", "--json", "-q", "What port is set in config.ini?")

    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert any(event["type"] == "compacted" and event.get("summary") for event in events), ran.stdout
    assert "notice" not in [event["type"] for event in events]
    assert (ran.returncode, "8431" in events[-1]["text"]) == (0, True), ran.stdout
