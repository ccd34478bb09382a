"""How much a command's huge output raises peak memory, and how much of it is kept on disk. Linux only.

python benchmarks/output_memory.py
"""

import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "peers"))

from launch import memory_mb
from stand_in import MODEL, Reply, StandIn, ToolCall

from angelia import Agent, Door

LIMIT_MB = 20
COMMANDS = {
    "warm-up": "echo hi",
    "200 MB in lines": "yes 'a line of output' | head -c 200000000",
    "200 MB in one line": "head -c 200000000 /dev/zero | tr '\\0' x",
}


def script(request):
    last = request.body["messages"][-1]
    if last["role"] == "tool":
        return Reply(text="Done.")
    return Reply(calls=[ToolCall("terminal", {"command": last["content"].rpartition("\n")[2]})])


async def main() -> int:
    with tempfile.TemporaryDirectory() as home, StandIn(script) as server:
        config = {"model": {"provider": "custom", "default": MODEL, "base_url": server.url}}
        async with Agent(home, config=config) as agent:
            baseline = 0.0
            for name, command in COMMANDS.items():
                chat = agent.start(folder=home, door=Door(yolo=True))
                assert (await chat.ask(command)).remarks == []
                peak = memory_mb("self", "VmHWM")
                baseline = baseline or peak
                kept = sum(file.stat().st_size for file in Path(home, "scratch", chat.info.id).rglob("*.txt"))
                print(f"{name}: peak memory +{peak - baseline:.1f} MB, {kept / 1e6:.1f} MB on disk")
    return int(peak - baseline >= LIMIT_MB)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
