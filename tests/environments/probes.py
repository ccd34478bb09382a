"""Looks at processes through an environment, so that it works in any of them."""

import asyncio
import inspect

# Each notes its pid in the file `pids`, and then waits.
SLEEPER = "sh -c 'echo $$ >> pids; exec sleep 60'"
STUBBORN = "sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 60'"


async def shell(env, folder, script, **options):
    chunks = []
    ended = await env.run(["bash", "-c", script], folder=folder, output=chunks.append, **options)
    return ended, b"".join(chunks).decode()


async def until(condition):
    async with asyncio.timeout(30):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


async def noted_pids(env, folder, count):
    async def complete():
        pids = (await env.read(f"{folder}/pids")).split() if await env.stat(f"{folder}/pids") else []
        return len(pids) >= count and [int(pid) for pid in pids]

    return await until(complete)


async def alive(env, pids):
    _, listing = await shell(env, "/", f"ps -o pid= -o state= -p {','.join(map(str, pids))}")
    rows = [line.split() for line in listing.splitlines()]
    return {int(pid) for pid, state in rows if not state.startswith("Z")}


async def until_gone(env, pids):
    async def gone():
        return not await alive(env, pids)

    await until(gone)
