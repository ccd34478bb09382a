"""Who the agent is: `SOUL.md` in the home, or else a stock identity."""

from angelia.sdk import Context, Plugin, decode_text, head_and_tail

STOCK = "You are Angelia, a personal agent on the user's computer."
MAX_CHARACTERS = 20_000


async def _persona(ctx: Context) -> str:
    try:
        with (ctx.home / "SOUL.md").open("rb") as file:
            text = decode_text(file.read(2**20)).strip()
    except FileNotFoundError:
        return STOCK
    return head_and_tail(text, min(MAX_CHARACTERS, ctx.model.window // 4)) or STOCK


def register(plugin: Plugin) -> None:
    plugin.section("persona", "stable", _persona)
