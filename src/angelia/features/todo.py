"""A task list that the model keeps for itself during long work."""

from typing import Annotated, Literal

from msgspec import Struct

from angelia.sdk import Collection, Context, Plugin, ToolError, Use, tool

MAX_TASKS = 200
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}


class Task(Struct, frozen=True):
    id: str | int
    content: str = ""
    status: Literal["pending", "in_progress", "completed", "cancelled"] | None = None


_TASKS = Collection("tasks", list[Task])


@tool(effects=[Use("todo")], after_crash="repeat")
async def todo(
    ctx: Context,
    todos: Annotated[list[Task] | None, "Leave out to read the list."] = None,
    merge: Annotated[bool, "Update these tasks by id and keep the others."] = False,
) -> str:
    """Plan and track work of many steps."""
    stored = await ctx.storage.get(_TASKS) or []
    if todos is None:
        return _listed(stored)
    tasks = {str(task.id): task for task in stored} if merge else {}
    for change in todos:
        key = str(change.id)
        old = tasks.get(key, Task(key, "", "pending"))
        tasks[key] = Task(key, change.content or old.content, change.status or old.status)
        if not tasks[key].content:
            raise ToolError(
                f"Task {key} needs content. To update a listed task by its id, set merge to true."
            )
    if len(tasks) > MAX_TASKS:
        raise ToolError(f"The list holds {MAX_TASKS} tasks at most. Drop the finished ones.")
    ctx.storage.put(_TASKS, "", list(tasks.values()))
    return _listed(list(tasks.values()))


async def _show(ctx: Context, _: str) -> str:
    return _listed(await ctx.storage.get(_TASKS) or [])


def _listed(tasks: list[Task]) -> str:
    lines = [f"{_MARKS[task.status or 'pending']} {task.id}: {task.content}" for task in tasks]
    return "\n".join(lines) or "The task list is empty."


def register(plugin: Plugin) -> None:
    plugin.tools(todo)
    plugin.command("todos", "Show the agent's task list.", _show)
