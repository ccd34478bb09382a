"""The one way to a model. It checks the caps, retries what is worth it, and hands back the ledger's line."""

import asyncio
import random

import msgspec
from msgspec.structs import replace

from angelia.core.entries import UserMessage
from angelia.core.events import Live, Retrying
from angelia.core.messages import Usage
from angelia.core.text import valid_text
from angelia.models.base import BYTES_PER_TOKEN, Completion, Emit, Meter, Transcript
from angelia.models.errors import ModelError
from angelia.runtime import ledger
from angelia.runtime.feed import POLL_SECONDS
from angelia.runtime.parts import Scene
from angelia.runtime.secrets import MaskedStream
from angelia.runtime.window import estimate
from angelia.store.base import WRITER_PREFIX
from angelia.store.changes import Spend

FIRST_DELAY = 1.0
LONGEST_BACKOFF = 30.0
LONGEST_WAIT = 600.0  # a server that asks for more is reported instead


async def call_model(
    scene: Scene, transcript: Transcript, purpose: str, emit: Emit
) -> tuple[Completion, Spend]:
    runtime, attempt = scene.runtime, 0
    while True:
        await ledger.check_caps(scene)
        endpoint = await runtime.endpoint(scene.emit)
        masked, meter = MaskedStream(runtime.secrets, emit), Meter()
        try:
            completion = await runtime.model.complete(endpoint, transcript, masked, meter)
        except asyncio.CancelledError:
            await runtime.store.commit(ledger.line(scene, endpoint, purpose, _estimated(transcript, meter)))
            raise
        except ModelError as error:
            if meter.written:
                await runtime.store.commit(
                    ledger.line(scene, endpoint, purpose, _estimated(transcript, meter))
                )
            if error.window:
                await runtime.windows.learn(endpoint, error.window)
            delay = retry_delay(error, attempt)
            if (
                not error.retryable
                or attempt == runtime.settings.agent.api_max_retries
                or delay > LONGEST_WAIT
            ):
                raise
            emit(Retrying(runtime.secrets.mask(error.cause), delay))
            await asyncio.sleep(delay)
            attempt += 1
        else:
            masked.flush()
            usage = completion.usage if completion.usage.input else _estimated(transcript, meter)
            text, reasoning = runtime.secrets.mask([completion.text, completion.reasoning])
            spend = ledger.line(scene, endpoint, purpose, usage, completion.usd)
            return replace(completion, text=text, reasoning=reasoning), spend


def _estimated(transcript: Transcript, meter: Meter) -> Usage:
    """For a call whose usage never came. Left at nothing, it would slip under every cap."""
    fixed = len(msgspec.json.encode([transcript.system, transcript.tools])) / BYTES_PER_TOKEN
    sent = fixed + sum(map(estimate, (*transcript.examples, *transcript.messages)))
    return Usage(round(sent), meter.written // BYTES_PER_TOKEN)


def retry_delay(error: ModelError, attempt: int) -> float:
    """Jittered, so that many conversations that failed together do not come back together."""
    if error.retry_after is not None:
        return error.retry_after + random.uniform(0, FIRST_DELAY)
    return min(FIRST_DELAY * 2.0 ** min(attempt, 10), LONGEST_BACKOFF) * random.uniform(0.5, 1)


async def side_call(scene: Scene, text: str, *, purpose: str, system: str, background: bool) -> str:
    store = scene.runtime.store
    if background and (await scene.runtime.endpoint(scene.emit)).nearby:
        while await store.held(WRITER_PREFIX):  # it would hold up the turn and evict its cached prompt
            await asyncio.sleep(POLL_SECONDS)
    transcript = Transcript(valid_text(system))
    transcript.messages.append(UserMessage(valid_text(text)))
    completion, spend = await call_model(scene, transcript, purpose, _unseen)
    await store.commit(spend)
    return completion.text.strip()


def _unseen(_: Live) -> None:
    """A side call's words are not the conversation's."""
