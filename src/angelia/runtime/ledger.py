"""What model calls have cost, and the caps on it. The store holds the sums, so they span processes."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from angelia.core.errors import BudgetError
from angelia.core.messages import Spent, Usage
from angelia.core.owners import Owner
from angelia.core.resuming import RESUME
from angelia.core.settings import RoleSettings
from angelia.models import prices
from angelia.models.base import Endpoint
from angelia.runtime.parts import Runtime, Scene
from angelia.sdk.context import Bill
from angelia.store.base import Grouping, Store
from angelia.store.changes import Priced, Put, Shelf, Spend

WARN_AT = 0.8
SETTLE_SECONDS = 300  # a line that is stored later than this after its time may be missed for as long
DAILY_TOKENS = {"member": 2_000_000, "guest": 200_000}

_PAST_DAYS = Shelf("angelia/spent")
_UNCAPPED = (None, None)


class _Period(Struct, frozen=True):
    name: str  # as in the settings
    since: float = 0.0
    turn: str | None = None
    job: str = ""
    person: str | None = None
    section: str = "budget"


def line(scene: Scene, endpoint: Endpoint, purpose: str, usage: Usage, usd: float | None = None) -> Spend:
    """`usd` is what the server said that it charged."""
    if endpoint.price:
        usd = prices.at_price(usage, endpoint.price)
    return Spend(
        time=scene.runtime.clock().timestamp(),
        conversation=scene.info.id,
        person=scene.payer,
        job=scene.door.job,
        turn=scene.paying_turn,
        purpose=purpose,
        model=endpoint.model,
        address=endpoint.address,
        usage=usage,
        usd=usd,
    )


@contextlib.asynccontextmanager
async def metered(scene: Scene, purpose: str, model: str, address: str) -> AsyncIterator[Bill]:
    await check_caps(scene)
    bill = Bill()

    async def enter() -> None:
        endpoint = Endpoint(model=model, base_url=address, window=0, first_token_timeout=0, stall_timeout=0)
        usage = Usage(bill.input_tokens, bill.output_tokens)
        await scene.runtime.store.commit(line(scene, endpoint, purpose, usage, bill.usd))

    try:
        yield bill
    except asyncio.CancelledError:  # the service does not know of it, and charges all the same
        await enter()
        raise
    await enter()


async def spending(
    store: Store, by: Grouping | None = None, *, since: float = 0, conversation: str | None = None
) -> dict[str, Spent]:
    await _look_up_prices(store)
    return await store.spent(by, since=since, conversation=conversation)


async def check_caps(scene: Scene) -> None:
    """Before each call. Raises `BudgetError` once a cap has been reached."""
    runtime = scene.runtime
    for period, tokens, usd in await _caps(scene):
        if is_priced := usd is not None:
            await _look_up_prices(runtime.store)
        spent = await _spent_in(runtime, period, is_priced=is_priced)
        for unit, used, cap in (("tokens", spent.input + spent.output, tokens), ("usd", spent.usd, usd)):
            if cap is not None:
                _check(scene, period, unit, used, cap)
        if is_priced and spent.unpriced and not period.job:  # a job has a cap in tokens too
            advice = "Set model.price, or a cap in tokens."
            scene.notify(f"Some calls have no known price, so no cap in dollars counts them. {advice}")


def dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def cost(spent: Spent) -> str:
    if not spent.unpriced:
        return dollars(spent.usd)
    return "unknown" if spent.unpriced == spent.calls else f"{dollars(spent.usd)} + unknown"


def day_and_month(now: datetime) -> tuple[float, float]:
    """When each began."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return midnight.timestamp(), midnight.replace(day=1).timestamp()


async def _spent_in(runtime: Runtime, period: _Period, *, is_priced: bool) -> Spent:
    """Only the last minutes are summed for each call, or a step would cost more as the month goes on."""
    by: Grouping | None = "job" if period.job else None
    sums = functools.partial(runtime.store.spent, by, turn=period.turn, person=period.person)
    now = runtime.clock()
    cut = (now.timestamp() // SETTLE_SECONDS - 1) * SETTLE_SECONDS
    if period.turn or cut <= period.since:
        return (await sums(since=period.since)).get(period.job, Spent())
    midnight = day_and_month(datetime.fromtimestamp(cut, now.tzinfo))[0]
    if period.name == "monthly" and period.since < midnight:
        past = await _past_days(runtime.store, period.since, midnight, is_priced=is_priced)
        return _total(past, await _spent_in(runtime, _Period("daily", midnight), is_priced=is_priced))
    settled, key = runtime.settled.get(cut, {}), (by, period.since, period.person, is_priced)
    runtime.settled = {cut: settled}
    if key not in settled:
        settled[key] = await sums(since=period.since, until=cut)
    return _total(*(each.get(period.job, Spent()) for each in (settled[key], await sums(since=cut))))


async def _past_days(store: Store, since: float, until: float, *, is_priced: bool) -> Spent:
    """Summed once a day for all processes, or a launch would cost more as the month goes on.

    So a line that is stored late, and across midnight, may be missed for that day.
    """
    kept = msgspec.json.decode(await store.record(_PAST_DAYS, "") or b"{}", type=dict[str, Spent])
    if (key := f"{since} {until} {is_priced}") not in kept:
        kept = {key: _total(*(await store.spent(since=since, until=until)).values())}
        await store.commit(Put(_PAST_DAYS, "", msgspec.json.encode(kept), Owner()), synced=False)
    return kept[key]


def _total(*parts: Spent) -> Spent:
    return Spent(*map(sum, zip(*map(astuple, parts), strict=True)))


async def _caps(scene: Scene) -> list[tuple[_Period, float | None, float | None]]:
    """The periods that have a cap, each with those in tokens and in dollars."""
    settings, run, found = scene.runtime.settings, scene.door.caps, []
    for name in ("monthly", "daily", "job", "turn"):
        caps = getattr(settings.budget, f"{name}_tokens"), getattr(settings.budget, f"{name}_usd")
        if caps != _UNCAPPED and (period := _period(scene, name)):
            found.append((period, *caps))
    if scene.paying_turn and (run.tokens, run.usd) != _UNCAPPED:
        found.append((_Period("run", turn=scene.paying_turn), run.tokens, run.usd))
    if scene.payer != Owner().person and (person := await scene.runtime.store.person(scene.payer)):
        role = "guest" if person.role == "guest" else "member"
        own: RoleSettings = getattr(settings.roles, role)
        tokens = DAILY_TOKENS[role] if own.daily_tokens is None else own.daily_tokens
        day = day_and_month(scene.runtime.clock())[0]
        found.append(
            (_Period("daily", day, person=person.id, section=f"roles.{role}"), tokens, own.daily_usd)
        )
    return found


def _period(scene: Scene, name: str) -> _Period | None:
    if name == "turn":
        return _Period(name, turn=scene.paying_turn) if scene.paying_turn else None
    day, month = day_and_month(scene.runtime.clock())
    if name == "job":
        return _Period(name, day, job=scene.door.job) if scene.door.job else None
    return _Period(name, month if name == "monthly" else day)


def _check(scene: Scene, period: _Period, unit: str, used: float, cap: float) -> None:
    setting = "the budget of this run" if period.name == "run" else f"{period.section}.{period.name}_{unit}"
    amounts = f"{dollars(used)} of {dollars(cap)}" if unit == "usd" else f"{used:,.0f} of {cap:,.0f} tokens"
    if used >= cap - 1e-9:  # sums of cents are not exact
        wait = {"turn": "", "run": "", "monthly": " or wait for next month"}.get(
            period.name, " or wait for tomorrow"
        )
        resumable = scene.paying_turn and scene.door.rehearsal is None and not scene.info.parent
        then = f"; {RESUME} then goes on" if resumable else ""
        text = f"Stopped by {setting}: {amounts} used. Raise it{wait}{then}."
        if (
            period.person is None
            and period.name != "run"
            and (scene.payer != Owner().person or scene.info.group)
        ):
            scene.notify(text, about=(setting, period, "reached"))  # the figures are for the owner alone
            text = "Stopped by a cap on spending. The owner has been told."
        raise BudgetError(text)
    if used >= WARN_AT * cap:
        scene.notify(f"Nearing {setting}: {amounts} used.", about=(setting, period))


async def _look_up_prices(store: Store) -> None:
    """Once for each line, in whichever process first needs dollars."""

    def look_up(lines: dict[int, Spend]) -> list[Priced]:
        return [
            # With no tokens it was a picture or a sound, which the price list would take to be free.
            Priced(
                key,
                prices.listed(each.usage, each.model, each.address, each.time) if each.usage.input else None,
            )
            for key, each in lines.items()
        ]

    while lines := await store.unpriced():
        await store.commit(*await asyncio.to_thread(look_up, lines), synced=False)
