async def test_the_list_is_kept_and_merged_by_id(use):
    await use("todo", todos=[{"id": "1", "content": "Read"}, {"id": 2, "content": "Write"}])
    await use("todo", todos=[{"id": "2", "status": "completed"}], merge=True)

    assert (await use("todo")).text == "[ ] 1: Read\n[x] 2: Write"
    assert await use.conversation.command("/todos") == "[ ] 1: Read\n[x] 2: Write"


async def test_a_bad_update_leaves_the_list_alone(use):
    await use("todo", todos=[{"id": "1", "content": "Read"}])

    result = await use("todo", todos=[{"id": "1", "status": "completed"}])

    assert result.status == "error"
    assert "merge" in result.text
    assert (await use("todo")).text == "[ ] 1: Read"


async def test_each_conversation_has_its_own_list(use, chat):
    await use("todo", todos=[{"id": "1", "content": "Read"}])

    assert await chat.command("/todos") == "The task list is empty."
