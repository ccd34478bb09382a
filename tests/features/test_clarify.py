from angelia import Door
from angelia.sdk import Asked
from tests.model_server import call, say


async def test_the_persons_answer_becomes_the_result(agent, model, workdir):
    model.script(call("clarify", question="Which colour?", choices=["red", "blue"]), say("Blue, then."))
    chat = agent.start(folder=workdir, door=Door(attended=True, yolo=True))

    async def watch(event):
        if isinstance(event, Asked):
            await chat.answer(event.id, event.choices[1])

    await chat.ask("Paint it.", watch=watch)

    assert model.requests[-1].last == "The user answered: blue"


async def test_with_nobody_there_the_turn_goes_on(use):
    assert "Nobody is there" in (await use("clarify", question="Which colour?")).text
