"""Measure every agent in `agents.AGENTS` against the stand-in model and print a table.

    python compare.py [--only NAME ...] [--parts PART ...] [--rounds N] [--steps N ...] [--extras NAME,NAME]

Needs Linux, `uv`, `unshare` and `ip`. On a busy machine, trust the CPU rows over the wall rows.
Exits with 1 if a run failed or a target was missed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median

from agents import AGENTS, Agent
from launch import Process, Result, Sandbox, cpu_seconds, is_isolated, isolate, sandbox
from stand_in import Json, Reply, Request, ToolCall
from targets import HERMES, judge

Row = dict[str, float]
WINDOW = 50  # steps averaged at each end of a long run
MORE_READS = 3  # in each round, for the two that are compared: a run is so short that noise can double it


class Turn:
    """A script that makes the given tool calls, one per request, and then says hi.

    Requests that offer no tools are side calls (titles, summaries); they use up no step.
    Those that offer tools after the last step (reviews, nudges) land at the end of `main`.
    """

    def __init__(self, calls: Sequence[ToolCall] = ()) -> None:
        self.calls = calls
        self.main: list[Request] = []
        self.side: list[Request] = []
        self.cpu: list[float] = []  # the agent's CPU so far, at each main request
        self.process: Process | None = None

    def __call__(self, request: Request) -> Reply:
        if not request.body.get("tools"):
            self.side.append(request)
            return Reply(text="A short note")
        step = len(self.main)
        self.main.append(request)
        self.cpu.append(cpu_seconds(self.process.pid) if self.process else 0.0)
        return Reply(calls=[self.calls[step]]) if step < len(self.calls) else Reply(text="hi")

    def run(self, box: Sandbox, prompt: str, *, resume: bool = False) -> Result:
        box.server.script = self
        self.process = box.ask(prompt, resume=resume)
        result = self.process.wait(timeout=180 + 3 * len(self.calls))
        if result.code or len(self.main) <= len(self.calls):
            raise RuntimeError(f"exit {result.code} after {len(self.main)} requests:\n{result.output[-800:]}")
        return result


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def prompt_bytes(request: Request) -> str:
    """What a provider's prompt cache sees: tools, then messages (whose own key order is moot)."""
    body = request.body
    return compact(body.get("tools")) + "".join(compact(sorted(m.items())) for m in body["messages"])


def prefix_breaks(requests: Sequence[Request]) -> int:
    """How many requests are not an extension of the one before."""
    return sum(not later.startswith(earlier) for earlier, later in pairwise(map(prompt_bytes, requests)))


def measure_install(agent: Agent) -> Row:
    files = [path for path in agent.venv.rglob("*") if path.is_file() and not path.is_symlink()]
    return {
        "install, MB with bytecode": sum(path.stat().st_size for path in files) / 2**20,
        "packages": len(list(agent.venv.glob("lib/*/site-packages/*.dist-info"))),
    }


def measure_prompt(request: Request) -> Row:
    body = request.body
    system = "".join(text_of(m) for m in body["messages"] if m["role"] in ("system", "developer"))
    tools = compact(body["tools"])
    everything = tools + "".join(map(text_of, body["messages"]))
    row: Row = {"tools": len(body["tools"])}
    for label, text in (("system prompt", system), ("tool schemas", tools), ("first request", everything)):
        row[f"{label}, chars"] = len(text)
    return row


def measure_start(box: Sandbox) -> Row:
    version = box.start("--version").wait()
    turn = Turn()
    box.server.probes.clear()
    result = turn.run(box, "say hi")
    return {
        "--version, CPU s": version.cpu,
        "--version, wall s": version.wall,
        "to first request, CPU s": turn.cpu[0],
        "to first request, wall s": turn.main[0].arrived - result.started,
        "say hi, CPU s": result.cpu,
        "say hi, wall s": result.wall,
        "say hi, peak RSS MB": result.peak_mb,
        "say hi, extra model requests": len(turn.main) + len(turn.side) - 1,
        "say hi, other HTTP probes": len(box.server.probes),
        **measure_prompt(turn.main[0]),
    }


def measure_loop(agent: Agent, kind: str, steps: int) -> Row:
    """Every call differs from the others, so that no guard against repetition fires."""
    with sandbox(agent, Turn()) as box:
        if kind == "shell":
            # It changes a file, or there would be nothing to checkpoint.
            calls = [agent.shell.call(f"echo hi {step} >> log; echo hi {step}") for step in range(steps)]
        else:
            paths = [box.work / f"note{step}.txt" for step in range(steps)]
            for step, path in enumerate(paths):
                path.write_text(f"hi {step}\n")
            calls = [agent.read_file.call(str(path)) for path in paths]
        turn, resumed = Turn(calls), Turn()
        result = turn.run(box, "do the steps")
        resumed.run(box, "and now say hi", resume=True)
    main, cpu = turn.main[: steps + 1], turn.cpu[: steps + 1]
    results = [text_of(m) for m in main[-1].body["messages"] if m["role"] == "tool"]
    if f"hi {steps - 1}" not in results[-1]:
        raise RuntimeError(f"the last {kind} call did not work: {results[-1][:300]}")
    gaps = [1000 * (later.arrived - earlier.finished) for earlier, later in pairwise(main)]
    window = min(WINDOW, steps - 1)  # the first step pays for lazy imports, so it is left out
    row: Row = {}
    if steps > 2 * WINDOW:
        row["first steps, wall ms"] = median(gaps[1 : window + 1])
        row["first steps, CPU ms"] = 1000 * (cpu[window + 1] - cpu[1]) / window
    row |= {
        "last steps, wall ms": median(gaps[-window:]),
        "last steps, CPU ms": 1000 * (cpu[-1] - cpu[-1 - window]) / window,
        "peak RSS MB": result.peak_mb,
        "extra model requests": len(turn.main) + len(turn.side) - len(main),
        "prefix breaks": prefix_breaks(main),
        "prefix breaks on resume": prefix_breaks([main[-1], resumed.main[0]]),
    }
    return {f"{kind} x{steps}: {label}": value for label, value in row.items()}


class Table:
    """Samples by label and agent; prints their medians as Markdown."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.names = [agent.name for agent in agents]
        self.samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.failed = False

    def add(self, agent: Agent, measure: Callable[..., Row], *arguments: object) -> None:
        try:
            row = measure(*arguments)
        except RuntimeError as error:
            self.failed = True
            print(f"{agent.name}: {measure.__name__} failed: {error}", file=sys.stderr)
            return
        print(f"{agent.name}: load {os.getloadavg()[0]:.1f}: {compact(row)}", file=sys.stderr)
        for label, value in row.items():
            self.samples[label][agent.name].append(value)

    def median(self, label: str, agent: str) -> float | None:
        values = self.samples.get(label, {}).get(agent)
        return median(values) if values else None

    def __str__(self) -> str:
        def cell(values: list[float]) -> str:
            if not values:
                return "-"
            middle = median(values)
            return f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"

        rows = [["", *self.names], ["---"] * (len(self.names) + 1)]
        rows += [[label, *(cell(got[name]) for name in self.names)] for label, got in self.samples.items()]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(known: Sequence[Agent] = AGENTS) -> int:
    parts = ["install", "start", "shell", "read"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[agent.name for agent in known])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7, help="interleaved repeats of starts and short runs")
    parser.add_argument("--steps", nargs="+", type=int, default=[50, 500])
    parser.add_argument("--extras", help="to install with Angelia, with commas between them")
    options = parser.parse_args()
    agents = [agent for agent in known if not options.only or agent.name in options.only]
    if not is_isolated():
        for agent in agents:
            agent.install(fresh=agent.is_local, extras=options.extras if agent.is_local else None)
        isolate()

    table = Table(agents)
    if "install" in options.parts and not options.extras:  # the target is for the base
        for agent in agents:
            table.add(agent, measure_install, agent)
    if "start" in options.parts:
        with contextlib.ExitStack() as stack:
            boxes = [stack.enter_context(sandbox(agent, Turn())) for agent in agents]
            for box in boxes:
                box.ask("say hi").wait()  # the first launch sets up the home; it is not measured
            for box in boxes * options.rounds:
                table.add(box.agent, measure_start, box)
    for steps in options.steps:
        rounds = options.rounds if steps <= WINDOW else 1  # one short run is only some twenty ticks of CPU
        for kind in ("shell", "read") * rounds:
            for agent in agents if kind in options.parts else ():
                table.add(agent, measure_loop, agent, kind, steps)
            if kind == "read" and kind in options.parts and steps <= WINDOW:
                for agent in [each for each in agents if each.name != HERMES] * MORE_READS:
                    table.add(agent, measure_loop, agent, kind, steps)
    verdicts = list(judge(table.median))
    print(table, "\n| Target | Limit | Measured | Met |\n| --- | --- | --- | --- |", sep="\n")
    for name, limit, value in verdicts:
        measured = f"{value:,.0f}" if value >= 100 else f"{value:.3f}"
        print(f"| {name} | {limit:,g} | {measured} | {'yes' if value <= limit else 'NO'} |")
    return int(table.failed or any(value > limit for _, limit, value in verdicts))


if __name__ == "__main__":
    sys.exit(main())
