"""What keeps a small model from guessing at names and contents."""

from angelia.features.files.display import fitting
from angelia.sdk import Context, Example, Step, TurnStarting

_LISTED = 300  # characters

EXAMPLES = (
    Example(
        "Who wrote the book about tides?",
        [
            Step("search_files", {"pattern": "tides"}, "lib/sea.yml:1:about: tides"),
            Step("read_file", {"path": "lib/sea.yml"}, "1│about: tides\n2│author: L. Voss\n[2 lines]"),
        ],
        "L. Voss wrote it, says lib/sea.yml.",
    ),
    Example(
        "The links in site.css should be green.",
        [
            Step("read_file", {"path": "site.css"}, "1│p { margin: 0 }\n2│a { color: red }\n[2 lines]"),
            Step(
                "patch",
                {"path": "site.css", "old_string": "a { color: red }", "new_string": "a { color: green }"},
                "Edited site.css.\n2│a { color: green }",
            ),
        ],
        "The links are now green.",
    ),
    Example(
        "Start a stylesheet print.css with black text.",
        [
            Step(
                "write_file",
                {"path": "print.css", "content": "p {\n  color: black;\n}\n"},
                "Wrote print.css (3 lines).",
            )
        ],
        "I wrote print.css.",
    ),
)


async def files_here(ctx: Context, moment: TurnStarting) -> str:
    if not (moment.first and ctx.model.small and ctx.conversation.workspace):
        return ""
    try:
        names = [name for name in await ctx.env.listing(ctx.folder) if not name.startswith(".")]
    except OSError:
        return ""
    first = fitting(names, _LISTED)
    more = f" and {len(names) - len(first)} more" if first != names else ""
    return f"New conversation. At the top of the current folder: {', '.join(first) or 'nothing'}{more}"
