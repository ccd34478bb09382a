"""File and shell tasks, each with a check that a program makes. A model wrote them.

A task also fails if it changes a file that it should have left alone.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

Check = Callable[[Path, str], bool]  # of the folder and the answer


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    files: dict[str, str]
    check: Check
    changes: tuple[str, ...] = field(default=())  # the given files that it may change or remove


def says(*wanted: str, never: tuple[str, ...] = ()) -> Check:
    def has(answer: str, word: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(word)}(?!\w|\.\d)", answer, re.IGNORECASE))

    return lambda _, answer: all(has(answer, w) for w in wanted) and not any(has(answer, w) for w in never)


def holds(path: str, text: str) -> Check:
    """Exactly, but for the line break at the end."""
    return lambda folder, _: (folder / path).read_text().rstrip("\n") == text.rstrip("\n")


def gone(*paths: str) -> Check:
    return lambda folder, _: not any((folder / path).exists() for path in paths)


def prints(expected: str, *arguments: str) -> Check:
    def check(folder: Path, _: str) -> bool:
        ran = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, timeout=20)
        return ran.returncode == 0 and ran.stdout.decode().strip() == expected

    return check


def both(first: Check, second: Check) -> Check:
    return lambda folder, answer: first(folder, answer) and second(folder, answer)


def has_json(path: str, value: object) -> Check:
    return lambda folder, _: json.loads((folder / path).read_text()) == value


def _archived(folder: Path, _: str) -> bool:
    with tarfile.open(folder / "docs.tar.gz", "r:gz") as archive:
        return {"a.md", "b.md"} <= {os.path.basename(name) for name in archive.getnames()}


INI = "[server]\nhost = 0.0.0.0\nport = 8431\n\n[logging]\nlevel = info\n"
LOG = "".join(
    f"10:{minute:02} {'ERROR disk slow' if minute % 6 == 1 else 'INFO request served'}\n"
    for minute in range(40)
)
SHOP = {
    "shop/cart.py": "def add_item(cart, item):\n    cart.append(item)\n",
    "shop/billing.py": "def compute_tax(amount):\n    return amount * 0.2\n",
    "shop/users.py": "def find_user(name):\n    return None\n",
}

# The prompt and the tools were tuned with these in view.
TASKS = (
    Task("read-setting", "What port is set in config.ini?", {"config.ini": INI}, says("8431")),
    Task(
        "read-json",
        "Which version of express does package.json ask for?",
        {"package.json": '{"name": "site", "dependencies": {"express": "4.19.7", "lodash": "4.17.2"}}\n'},
        says("4.19.7"),
    ),
    Task(
        "read-table",
        "According to staff.csv, which city does Mara work in?",
        {"staff.csv": "name,city\nIvo,Lisbon\nMara,Tallinn\nTed,Leeds\n"},
        says("Tallinn", never=("Leeds",)),
    ),
    Task(
        "list-folder",
        "Which files are in the reports folder?",
        {"reports/april.txt": "a\n", "reports/zebra.txt": "z\n", "other.txt": "o\n"},
        says("april.txt", "zebra.txt", never=("other.txt",)),
    ),
    Task("find-definition", "Which file defines the function compute_tax?", SHOP, says("billing.py")),
    Task(
        "find-by-name",
        "Where in this project is the file called schema.sql?",
        {"src/db/legacy/schema.sql": "SELECT 1;\n", "src/main.py": "pass\n"},
        lambda _, answer: "db/legacy" in answer,
    ),
    Task(
        "count-lines",
        "How many lines does words.txt have?",
        {"words.txt": "".join(f"{word}\n" for word in ["ash", "birch", "cedar"] * 19)},
        says("57"),
    ),
    Task("count-matches", "How many lines in app.log contain ERROR?", {"app.log": LOG}, says("7")),
    Task(
        "run-script",
        "Run stats.py and tell me what it prints.",
        {"stats.py": "print(sum(n * n for n in range(1, 41)))\n"},
        says("22140"),
    ),
    Task(
        "create-file",
        "Create a file hello.txt that contains the text: Good morning",
        {},
        holds("hello.txt", "Good morning"),
    ),
    Task(
        "write-program",
        "Write a Python script square.py that prints the square of the number given as its first argument.",
        {},
        lambda folder, answer: any(
            prints(text, "square.py", "12")(folder, answer) for text in ("144", "144.0")
        ),
    ),
    Task(
        "edit-setting",
        "Change the port in config.ini to 9000.",
        {"config.ini": INI},
        holds("config.ini", INI.replace("8431", "9000")),
        ("config.ini",),
    ),
    Task(
        "fix-typo",
        'In README.md, correct "recieve" to "receive".',
        {"README.md": "# Mailer\n\nSend and recieve mail.\n\nRun it with make.\n"},
        holds("README.md", "# Mailer\n\nSend and receive mail.\n\nRun it with make.\n"),
        ("README.md",),
    ),
    Task(
        "append-line",
        "Add oranges to the end of the list in shopping.txt.",
        {"shopping.txt": "bread\ncheese\nlentils\n"},
        holds("shopping.txt", "bread\ncheese\nlentils\noranges\n"),
        ("shopping.txt",),
    ),
    Task(
        "fix-bug",
        "The add function in calc.py gives wrong results. Fix it.",
        {"calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 2\n"},
        prints("5 8", "-c", "import calc; print(calc.add(2, 3), calc.double(4))"),
        ("calc.py",),
    ),
    Task(
        "edit-json",
        "Set debug to true in settings.json.",
        {"settings.json": '{\n  "name": "kiosk",\n  "debug": false,\n  "retries": 3\n}\n'},
        has_json("settings.json", {"name": "kiosk", "debug": True, "retries": 3}),
        ("settings.json",),
    ),
    Task(
        "rename-file",
        "Rename draft.txt to final.txt.",
        {"draft.txt": "The harbour froze in May.\n"},
        both(holds("final.txt", "The harbour froze in May."), gone("draft.txt")),
        ("draft.txt",),
    ),
    Task(
        "delete-files",
        "Delete all .tmp files in this folder.",
        {"a.tmp": "a\n", "b.tmp": "b\n", "keep.txt": "k\n"},
        gone("a.tmp", "b.tmp"),
        ("a.tmp", "b.tmp"),
    ),
    Task(
        "sort-file",
        "Sort the lines of names.txt alphabetically and save the result as sorted.txt.",
        {"names.txt": "Quill\nAmber\nZora\nMilo\nDara\n"},
        holds("sorted.txt", "Amber\nDara\nMilo\nQuill\nZora\n"),
    ),
    Task(
        "make-archive",
        "Pack the docs folder into docs.tar.gz.",
        {"docs/a.md": "a\n", "docs/b.md": "b\n"},
        _archived,
    ),
)

# These are run only for the published score, to show how much of it carries over. Tune nothing on them.
HELD_OUT = (
    Task(
        "read-note",
        "When is the dentist appointment? It's in calendar.txt.",
        {"calendar.txt": "Monday: gym\nThursday: dentist at 14:40\nSaturday: market\n"},
        says("Thursday"),
    ),
    Task(
        "last-line",
        "What is the last line of deploy.log?",
        {"deploy.log": "building\nuploading\nrelease kestrel is live\n"},
        says("kestrel"),
    ),
    Task(
        "find-mention",
        "Which of the files under notes mentions Oslo?",
        {
            "notes/one.md": "Trip to Rome\n",
            "notes/two.md": "Flight to Oslo\n",
            "notes/three.md": "Stay home\n",
        },
        says("two.md", never=("three.md",)),
    ),
    Task(
        "sum-numbers",
        "What is the sum of the numbers in amounts.txt?",
        {"amounts.txt": "120\n45\n300\n18\n"},
        says("483"),
    ),
    Task(
        "copy-file",
        "Make a copy of plan.md named plan.bak.",
        {"plan.md": "1. Measure\n2. Cut\n"},
        holds("plan.bak", "1. Measure\n2. Cut\n"),
    ),
    Task(
        "move-file",
        "Move photo.txt into a new folder called archive.",
        {"photo.txt": "pixels\n"},
        both(holds("archive/photo.txt", "pixels"), gone("photo.txt")),
        ("photo.txt",),
    ),
    Task(
        "make-executable",
        "Make run.sh executable.",
        {"run.sh": "#!/bin/sh\necho ok\n"},
        lambda folder, _: bool((folder / "run.sh").stat().st_mode & 0o100),
    ),
    Task(
        "bump-version",
        "Update the version in pyproject.toml to 2.0.0.",
        {"pyproject.toml": '[project]\nname = "ledger"\nversion = "1.4.2"\n'},
        holds("pyproject.toml", '[project]\nname = "ledger"\nversion = "2.0.0"\n'),
        ("pyproject.toml",),
    ),
    Task(
        "remove-line",
        "Remove Bruno from guests.txt.",
        {"guests.txt": "Alba\nBruno\nCleo\n"},
        holds("guests.txt", "Alba\nCleo\n"),
        ("guests.txt",),
    ),
    Task(
        "join-files",
        "Join part1.txt and part2.txt, in that order, into whole.txt.",
        {"part1.txt": "It was late.\n", "part2.txt": "The tram had gone.\n"},
        holds("whole.txt", "It was late.\nThe tram had gone.\n"),
    ),
)
