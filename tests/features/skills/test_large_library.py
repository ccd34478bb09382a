"""A turn does not wait for the whole of a large library to be gone through."""

import os
import shutil
import time

import pytest

from angelia.features.skills import index, library, stock
from tests.features.skills.writing import skill_text, write_skill
from tests.model_server import say

ALMANAC = ("Keep the almanac.", "tags: almanac")


@pytest.fixture
def fill(home, monkeypatch):
    """`fill(count)` adds skills, of which skill-0 is the oldest."""
    monkeypatch.setattr(index, "SETTLING_SECONDS", 0.02)
    monkeypatch.setattr(library, "FURTHER_SECONDS", 0)

    def fill(*span):
        for number in range(*span):
            write_skill(home / "skills", f"group-{number % 5}/skill-{number}", f"About topic{number}.")
            time.sleep(0.05 * (number == 0))
        time.sleep(0.05)

    return fill


def edit(home, number):
    path = home / f"skills/group-{number % 5}/skill-{number}/SKILL.md"
    path.write_text(skill_text(f"skill-{number}", *ALMANAC))


async def test_the_work_before_a_request_does_not_grow(fill, home, make_agent, model, workdir, monkeypatch):
    before_request = []

    def count(owner, name, is_counted):
        real = getattr(owner, name)

        def counting(*given, **named):
            if len(model.requests) == sent and is_counted(*given):
                before_request.append(name)
            return real(*given, **named)

        monkeypatch.setattr(owner, name, counting)

    async def launch():
        nonlocal sent
        before_request.clear()
        sent = len(model.requests)
        model.script(say("Done."))
        await make_agent().start(folder=workdir).ask("Use skill-7 for topic7")
        assert "- skill-7: About topic7." in model.requests[-1].user_texts[-1]
        return sorted(before_request)

    sent = 0
    count(os, "stat", lambda path, *_: f"{home}/skills/" in str(path))
    count(stock.Stock, "skill", lambda *_: True)
    fill(200)
    _, usual = await launch(), await launch()
    fill(200, 800)
    _, large = await launch(), await launch()

    assert large == usual
    assert usual.count("stat") == index.MAX_GLANCE


@pytest.mark.parametrize(
    "change",
    [lambda home: write_skill(home / "skills", "group-3/fresh", *ALMANAC), lambda home: edit(home, 299)],
    ids=["a new skill", "an edit to a recent one"],
)
async def test_what_counts_at_once(fill, home, chat, told, change):
    fill(300)
    await told(chat, "Hi")
    change(home)
    assert "Keep the almanac." in await told(chat, "Look in the almanac")


async def test_a_removal_counts_at_once(fill, home, chat, told):
    fill(300)
    await told(chat, "Hi")
    shutil.rmtree(home / "skills/group-0/skill-0")
    assert "skill-0" not in await told(chat, "Use skill-0 for topic0")


async def test_an_old_skills_new_words_count_once_a_turn_has_ended(fill, home, make_agent, workdir, told):
    fill(300)
    await told(make_agent().start(folder=workdir), "Hi")
    edit(home, 0)
    await told(make_agent().start(folder=workdir), "Hi")
    assert "skill-0: Keep the almanac." in await told(make_agent().start(folder=workdir), "The almanac")


async def test_a_turn_that_soon_follows_another_takes_one_glance_in_all(fill, home, chat, told, monkeypatch):
    fill(300)
    await told(chat, "Hi")
    looked, stat = [], os.stat
    monkeypatch.setattr(library, "FURTHER_SECONDS", 3600)
    monkeypatch.setattr(os, "stat", lambda path, **named: looked.append(str(path)) or stat(path, **named))

    await told(chat, "Hi again")

    assert looked.count(f"{home}/skills/group-4/skill-299/SKILL.md") == 1


async def test_commands_and_views_never_lag(fill, home, chat, told, use):
    fill(300)
    await told(chat, "Hi")
    (home / "skills/group-0/skill-0/SKILL.md").write_text("---\ndescription: Reworded.\n---\nA new step.")
    assert "A new step." in (await use("skill_view", name="skill-0")).text
    assert "Reworded." in await chat.command("/skills list")

    (home / "skills/group-1/skill-1/SKILL.md").unlink()
    assert "There is no skill 'skill-1'" in (await use("skill_view", name="skill-1")).text


async def test_a_skill_that_is_made_in_two_steps_counts_at_once(fill, home, chat, told):
    (home / "skills/fresh").mkdir(parents=True)
    fill(300)
    await told(chat, "Hi")
    write_skill(home / "skills", "fresh", *ALMANAC)
    assert "Keep the almanac." in await told(chat, "Look in the almanac")
