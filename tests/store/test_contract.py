"""What every store must do. Nothing here knows SQL, so another store only has to join `connect`."""

import asyncio
import hashlib

import pytest
from msgspec.structs import replace

from angelia.core.commands import Say, Stop
from angelia.core.entries import Reply, UserMessage
from angelia.core.errors import LeaseLostError, StorageError
from angelia.core.messages import Spent, Usage
from angelia.core.owners import APART, Chat, ConversationInfo, Owner, Person
from angelia.store import changes as c
from angelia.store.base import Queued, writer_lease

NOTES = c.Shelf("notes")


async def begin(store, name, *texts, fork_at=None, **info):
    await store.commit(c.Create(ConversationInfo(id=name, **info), fork_at))
    lease = await store.acquire(writer_lease(name), 60)
    return lease, await store.commit(lease, *(c.Append(name, UserMessage(text)) for text in texts))


async def texts(store, name):
    return [entry.text for entry in await store.branch(name)]


async def test_entries_come_back_numbered_and_in_order(store, connect):
    _, appended = await begin(store, "a", "one", "two", "x" * 100_000)

    assert await connect().branch("a") == appended
    assert [entry.seq for entry in appended] == sorted({entry.seq for entry in appended})
    assert await store.entries("a", after=appended[0].seq) == appended[1:]


async def test_an_entry_can_keep_an_earlier_time(store):
    lease, _ = await begin(store, "a")

    await store.commit(lease, c.Append("a", UserMessage("long ago"), time=1000.5))

    assert ((await store.branch("a"))[0].time, (await store.conversation("a")).updated) == (1000.5, 1000.5)


async def test_a_commit_is_all_or_nothing(store):
    lease, _ = await begin(store, "a", "one")

    with pytest.raises(StorageError, match="Nothing was saved"):
        await store.commit(
            lease,
            c.Append("a", Reply("two")),
            c.Put(NOTES, "k", b"1", Owner()),
            c.Post("local", "key", "text", "no such conversation"),
        )

    assert await texts(store, "a") == ["one"]
    assert await store.record(NOTES, "k") is None


async def test_appending_after_an_earlier_entry_moves_the_head_and_keeps_the_rest(store):
    lease, (first, _) = await begin(store, "a", "one", "two")

    await store.commit(lease, c.Append("a", UserMessage("instead"), after=first.seq))

    assert await texts(store, "a") == ["one", "instead"]
    assert len(await store.entries("a", after=0)) == 3


async def test_a_fork_shares_the_past_and_keeps_it_when_its_origin_is_erased(store):
    _, (first, _) = await begin(store, "a", "shared " * 1000, "only in a")
    await begin(store, "b", "only in b", fork_at=first.seq)

    await store.erase_conversation("a")

    assert await texts(store, "b") == ["shared " * 1000, "only in b"]


async def test_appending_needs_the_conversations_own_lease(store):
    other, _ = await begin(store, "b")
    await begin(store, "a")

    with pytest.raises(LeaseLostError):
        await store.commit(other, c.Append("a", Reply("x")))


async def test_one_of_many_gets_a_lease(connect):
    leases = await asyncio.gather(*(connect().acquire("job", 60) for _ in range(8)))

    assert len(list(filter(None, leases))) == 1


async def test_a_holder_whose_lease_passed_on_is_fenced_out(store, connect):
    await store.commit(c.Create(ConversationInfo(id="a")))
    old = await store.acquire(writer_lease("a"), 0)
    new = await connect().acquire(writer_lease("a"), 60)

    with pytest.raises(LeaseLostError):
        await store.commit(old, c.Append("a", Reply("late")))
    assert not await store.renew(old, 60)
    await store.release(old)

    assert new.fence > old.fence
    assert await store.held("conversation:") == [writer_lease("a")]


async def test_a_renewed_lease_holds_and_a_released_one_is_free(store, connect):
    lease, other = await store.acquire("job", 0), connect()

    assert await store.renew(lease, 60)
    assert await other.acquire("job", 60) is None
    await store.release(lease)
    assert await other.acquire("job", 60)


async def test_the_inbox_keeps_order_and_knows_a_key_even_once_it_is_consumed(store):
    await begin(store, "a")
    await store.commit(c.Enqueue("a", "1", Say("one")), c.Enqueue("a", "2", Stop()))
    await store.commit(c.Enqueue("a", "1", Say("again")))
    assert await store.inbox("a") == [Queued("1", Say("one")), Queued("2", Stop())]
    assert await store.backlog() == ["a"]

    await store.commit(c.Consume("a", "1"), c.Consume("a", "2"), c.Enqueue("a", "1", Say("late")))

    assert await store.inbox("a") == []
    assert await store.backlog() == []


async def test_the_outbox_holds_a_post_once_and_until_it_is_delivered(store):
    await begin(store, "a")
    here, there = c.Post("local", "1", "here", "a"), c.Post("phone", "1", "there", "a")
    await store.commit(c.SaveChat(Chat("phone", "sms")), here, there, here)
    assert await store.outbox() == [here, there]
    assert await store.outbox("phone") == [there]

    await store.commit(c.Delivered("local", "1"), here)

    assert await store.outbox() == [there]


async def test_a_blob_lasts_as_long_as_some_conversation_has_it(store):
    name = hashlib.sha256(b"picture").hexdigest()
    for conversation in "ab":
        await begin(store, conversation)
        await store.commit(c.PutBlob(conversation, b"picture"))

    await store.erase_conversation("a")
    assert await store.blob(name) == b"picture"
    await store.erase_conversation("b")
    assert await store.blob(name) is None


async def test_records_are_paged_by_key_and_kept_apart_by_shelf(store):
    mine = c.Shelf("notes", person="owner")
    await store.commit(*(c.Put(NOTES, key, key.encode(), Owner()) for key in "cab"))
    await store.commit(c.Put(mine, "a", b"mine", Owner()), c.Delete(NOTES, "b"))

    assert await store.records(NOTES, limit=1) == [("a", b"a")]
    assert await store.records(NOTES, after="a") == [("c", b"c")]
    assert await store.record(mine, "a") == b"mine"


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("running", ["run"]),
        ("cafe", ["run"]),
        ("桂林", ["trip"]),
        ("api", ["trip"]),
        ('"NEAR( AND * runs', ["run"]),
        ("stale", []),
        ("?!", []),
    ],
)
async def test_search_takes_plain_words(store, query, found):
    await store.commit(
        c.Put(NOTES, "run", b"1", Owner(), "stale"),
        c.Put(NOTES, "run", b"1", Owner(), "She runs to the café"),
        c.Put(NOTES, "trip", b"2", Owner(), "去桂林修改api服务"),
        c.Put(c.Shelf("other"), "hidden", b"3", Owner(), "running api"),
    )

    assert [key for key, _ in await store.search(NOTES, query)] == found


async def test_clearing_a_timer_spares_one_that_was_set_anew(store):
    await begin(store, "a")
    await store.commit(c.Timer("cron", "job", 10, "a"), c.Timer("cron", "job", 20, "a"))

    await store.commit(c.ClearTimer("a", "cron", "job", due=10))

    assert await store.timers(19) == []
    assert await store.timers(20) == [c.Timer("cron", "job", 20, "a")]


async def test_the_ledger_adds_up_by_group_time_turn_and_family_and_outlasts_erasure(store):
    await begin(store, "a")
    await begin(store, "child", parent="a")
    line = c.Spend(time=1, conversation="a", person="owner", purpose="turn", model="m", usage=Usage(10, 2, 1))
    later = replace(line, time=5, conversation="child", turn="7", purpose="title", usd=0.5)
    await store.commit(line, later, replace(line, conversation="erased", usd=0.25))

    assert await store.spent("purpose", conversation="a") == {
        "turn": Spent(1, 10, 2, 1, 0, 0.0, 1),
        "title": Spent(1, 10, 2, 1, 0, 0.5, 0),
    }
    assert await store.spent(since=5) == await store.spent(turn="7") == {"": Spent(1, 10, 2, 1, 0, 0.5, 0)}
    ((number, unpriced),) = (await store.unpriced()).items()
    await store.commit(c.Priced(number, None))
    await store.erase_conversation("a")
    assert (unpriced, await store.unpriced()) == (line, {})
    assert await store.spent("conversation") == {"": Spent(3, 30, 6, 3, 0, 0.75, 1)}


async def test_conversations_are_listed_by_activity_and_without_children(store):
    await store.commit(c.SavePerson(Person("guest")))
    lease, _ = await begin(store, "a1", "x", folder="/one")
    await begin(store, "a2", "x", owner=Owner("guest"), state="running")
    await begin(store, "child", "x", parent="a1")
    await store.commit(lease, c.Append("a1", Reply("latest")))

    async def listed(**filters):
        return [info.id for info in await store.conversations(**filters)]

    assert await listed() == await listed(id_prefix="a") == ["a1", "a2"]
    assert await listed(folder="/one") == await listed(limit=1) == ["a1"]
    assert await listed(person="guest") == await listed(states=["running"]) == ["a2"]
    assert await listed(id_prefix="%") == []


async def test_nothing_is_stored_without_a_known_owner(store):
    with pytest.raises(StorageError):
        await store.commit(c.Create(ConversationInfo(id="a", owner=Owner("nobody"))))
    with pytest.raises(StorageError):
        await store.commit(c.Put(NOTES, "k", b"1", Owner(chat="nowhere")))


async def test_erasing_a_conversation_reaches_all_that_hangs_on_it(store):
    lease, (entry,) = await begin(store, "a", "secret")
    await begin(store, "child", "x", parent="a")
    await store.commit(
        c.Put(NOTES, "derived", b"1", Owner(), "secret", source=entry.seq),
        c.Put(NOTES, "unrelated", b"2", Owner()),
        c.Enqueue("a", "1", Say("secret")),
        c.Post("local", "1", "secret", "a"),
        c.Timer("cron", "job", 1, "a"),
    )

    assert await store.erase_conversation("a") == ["a", "child"]

    assert await store.records(NOTES) == [("unrelated", b"2")]
    assert await store.search(NOTES, "secret") == await store.outbox() == await store.timers(9) == []
    assert await store.backlog() == await store.branch("child") == []
    with pytest.raises(LeaseLostError):
        await store.commit(lease, c.Append("a", Reply("late")))


async def test_erasing_a_person_leaves_the_others_alone(store):
    await store.commit(c.SavePerson(Person("guest", "Guest")))
    for name, owner in (("mine", Owner()), ("theirs", Owner("guest"))):
        await begin(store, name, "x", owner=owner)
        await store.commit(c.Put(NOTES, name, b"1", owner))

    assert await store.erase_person("guest") == ["theirs"]

    assert await store.person("guest") is None
    assert await store.records(NOTES) == [("mine", b"1")]
    assert await texts(store, "mine") == ["x"]


async def test_two_conversations_can_use_one_key(store):
    for name in "ab":
        await begin(store, name)
        await store.commit(c.Enqueue(name, "42", Say(name)), c.Timer("cron", "job", 1, name))

    await store.commit(c.Consume("a", "42"), c.ClearTimer("a", "cron", "job"))

    assert await store.inbox("b") == [Queued("42", Say("b"))]
    assert await store.timers(1) == [c.Timer("cron", "job", 1, "b")]


async def test_a_write_goes_through_though_its_caller_is_cancelled(store):
    writes = [asyncio.create_task(store.commit(c.Put(NOTES, key, b"1", Owner()))) for key in "abc"]
    await asyncio.sleep(0)

    for write in writes:
        write.cancel()

    assert len(await store.records(NOTES)) == 3


async def test_the_end_of_a_branch_can_be_read_alone(store):
    lease, _ = await begin(store, "a", "one")
    assert await store.latest("a", Reply) is None
    *_, reply, last = await store.commit(
        lease, *(c.Append("a", each) for each in (Reply("x"), Reply("y"), UserMessage("z")))
    )

    assert await store.latest("a", Reply) == reply
    assert await store.branch("a", since=reply.seq) == [reply, last]


async def test_a_title_can_be_set_only_in_place_of_a_known_one(store):
    await begin(store, "a", title="first")

    await store.commit(c.Update("a", title="second", instead_of="first"))
    await store.commit(c.Update("a", "stopped", title="third", instead_of="first"))

    assert [(each.id, each.state) for each in await store.conversations(title="second")] == [("a", "stopped")]


async def test_a_family_is_copied_out_and_in_whole_or_not_at_all(store):
    _, (first, _) = await begin(store, "a", "one", "x" * 100_000, door="chat")
    await begin(store, "child", "two", parent="a", fork_at=first.seq)
    before, pieces = (await store.family("a"), await texts(store, "a")), []
    await store.copy_out("a", pieces.append)
    await store.erase_conversation("a")

    with pytest.raises(ZeroDivisionError):
        await store.copy_in(each if each is not pieces[-1] else 1 / 0 for each in pieces)
    assert await store.family("a") == []

    await store.copy_in(pieces)
    assert (await store.family("a"), await texts(store, "a")) == before
    assert (await texts(store, "child"), await store.entry_counts()) == (
        ["one", "two"],
        {"chat": {"user": 2}},
    )


async def test_postponing_does_not_bring_back_a_timer(store):
    await begin(store, "a")
    await store.commit(c.Timer("p", "kept", 1, "a", b"7"))

    await store.commit(c.Postpone("a", "p", "kept", 5), c.Postpone("a", "p", "cleared", 5))
    await store.commit(c.Postpone("a", "p", "kept", 8, was=1))

    assert await store.timers(9) == [c.Timer("p", "kept", 5, "a", b"7")]


async def test_only_old_anchors_that_hold_nothing_are_dropped(store):
    holding = {
        "child": c.Create(ConversationInfo(id="run", parent="child")),
        "timer": c.Timer("plugin", "key", 5, "timer", b"null"),
        "post": c.Post("local", "key", "text", "post"),
        "message": c.Enqueue("message", "key", Say("text")),
        "blob": c.PutBlob("blob", b"data"),
        "record": c.Put(c.Shelf("notes", conversation="record"), "key", b"1", Owner()),
    }
    names = [*holding, "kept", "new", "empty"]
    for name in names:
        info = ConversationInfo(id=name, door=APART, created=200 if name == "new" else 1)
        await store.commit(c.Create(info), c.Put(c.Shelf(c.RIGHTS, conversation=name), "", b"{}", Owner()))
    await store.commit(*holding.values(), c.Create(ConversationInfo(id="chat", created=1)))

    await store.drop_anchors(100, keep=["kept"])

    assert [name for name in ["chat", *names] if not await store.conversation(name)] == ["empty"]


async def test_the_leases_of_the_dead_are_dropped_and_a_sleepers_is_kept(connect):
    store, beside, away, dead = (connect() for _ in range(4))
    away._host = "another machine"
    long_asleep = [await each.acquire(f"here {id(each)}", -31 * 86_400) for each in (store, beside)]
    asleep, forgotten = await away.acquire("asleep", -86_400), await away.acquire("gone", -31 * 86_400)
    killed = await dead.acquire("killed", 60)
    await dead.close()

    await store.drop_dead_leases()

    assert [await store.renew(each, 60) for each in (asleep, forgotten, killed)] == [True, False, False]
    assert [await store.renew(each, 60) for each in long_asleep] == [True, True]
