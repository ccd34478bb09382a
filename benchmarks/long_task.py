"""Whether step cost and memory stay flat over a task of 2,000 steps in a 16K window. Linux only.

python benchmarks/long_task.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "peers"))

from launch import cpu_seconds, memory_mb
from stand_in import MODEL, Reply, StandIn, ToolCall

STEPS, SPAN = 2000, 400
MAX_GROWTH = 1.5


def main() -> int:
    readings, summaries = [], []

    def script(request):
        if not request.body.get("tools"):
            summaries.append(len(readings))
            return Reply(text="Notes. " * 200)
        readings.append((cpu_seconds(agent.pid), memory_mb(agent.pid, "VmRSS")))
        page = ToolCall("read_file", {"path": f"{len(readings)}.txt"})
        return Reply(calls=[page]) if len(readings) <= STEPS else Reply(text="Done.")

    with tempfile.TemporaryDirectory() as root, StandIn(script) as server:
        home, work = Path(root, "home"), Path(root, "work")
        home.mkdir()
        work.mkdir()
        for step in range(1, STEPS + 1):
            (work / f"{step}.txt").write_text(f"line of page {step}\n" * 100)
        model = {"default": MODEL, "base_url": server.url, "context_length": 16_384}
        (home / "config.yaml").write_text(json.dumps({"model": model, "agent": {"max_turns": 2 * STEPS}}))
        command = [sys.executable, "-m", "angelia", "-z", "Read every page."]
        agent = subprocess.Popen(
            command, cwd=work, env={**os.environ, "ANGELIA_HOME": str(home)}, stdin=subprocess.DEVNULL
        )
        if agent.wait():
            return 1
    spans = [(readings[start], readings[start + SPAN]) for start in (100, STEPS - SPAN)]
    (early_cpu, early_mb), (late_cpu, late_mb) = (
        ((end[0] - start[0]) / SPAN, end[1]) for start, end in spans
    )
    print(f"{len(summaries)} summaries. Steps 100-{100 + SPAN}, then the last {SPAN}:")
    print(f"CPU per step: {early_cpu * 1000:.2f} ms, {late_cpu * 1000:.2f} ms")
    print(f"Memory: {early_mb:.1f} MB, {late_mb:.1f} MB")
    return int(max(late_cpu / early_cpu, late_mb / early_mb) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
