import re
import shutil
import subprocess

import pytest

from angelia.features.files import searcher


@pytest.fixture(autouse=True, params=["ripgrep", "grep"])
def program(request, tmp_path_factory, monkeypatch):
    if request.param == "grep":
        folder = tmp_path_factory.mktemp("bin")
        for name in ("sh", "env", "find", "grep", "git"):
            (folder / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(folder))
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")


@pytest.fixture
def make(workdir):
    def make(files):
        for name, content in files.items():
            (workdir / name).parent.mkdir(parents=True, exist_ok=True)
            (workdir / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return make


@pytest.fixture
def search(use):
    async def search(pattern, **options):
        return (await use("search_files", pattern=pattern, **options)).text.split("\n")

    return search


async def test_matches_come_in_path_order(make, search):
    make({"b.txt": "x\nhit\r\n", "a.txt": b"hit caf\xe9\n", "a/z:1.txt": "hit", ".hidden": "hit"})
    assert await search("hit") == [".hidden:1:hit", "a/z:1.txt:1:hit", "a.txt:1:hit caf\ufffd", "b.txt:2:hit"]


async def test_binary_ignored_and_vendored_files_are_skipped(make, search, workdir):
    subprocess.run(["git", "init", "-q", workdir], check=True)
    make(dict.fromkeys(["a.py", "gen.py", "out/a.py", "web/node_modules/a.py", ".git/a.py"], "needle"))
    make({".gitignore": "out/\ngen.py\n", "a.bin": b"\0needle"})
    assert await search("needle") == ["a.py:1:needle"]
    assert await search("needle", file_glob="*.py") == ["a.py:1:needle"]
    assert await search("*.py", target="files") == ["a.py"]
    assert await search("needle", path="out") == ["out/a.py:1:needle"]
    assert await search("needle", path="gen.py") == ["gen.py:1:needle"]
    assert await search("needle", path="web/node_modules") == ["web/node_modules/a.py:1:needle"]


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d{2}",
        r"^def \w+\(",
        r"(?:foo|bar)_\d+",
        r"[\w\-]+_[\d.]+",
        r"\bfoo.*?\):$",
        r"[[:alpha:]]_4",
        r"f\sf",
    ],
)
async def test_ordinary_patterns_mean_the_same_to_both_programs(make, search, pattern):
    make({"a.py": "dd\r\ndef foo_42():\r\n"})
    assert await search(pattern) == ["a.py:2:def foo_42():"]


async def test_patterns_and_paths_are_only_data(make, search):
    make({"-v dir/--help": "--version $(id) 'x'\n"})
    assert await search("--version", path="-v dir/--help") == ["-v dir/--help:1:--version $(id) 'x'"]
    assert (await search("$(id) 'x"))[-1] == "-v dir/--help:1:--version $(id) 'x'"


async def test_looser_readings_are_tried_and_named(make, search):
    make({"notes.md": "Beta(2)\n"})
    assert await search("Beta(") == ["[Matched as plain text.]", "notes.md:1:Beta(2)"]
    assert await search("beta") == ["[Matched ignoring case.]", "notes.md:1:Beta(2)"]
    assert await search("beta(2)") == ["[Matched as plain text, ignoring case.]", "notes.md:1:Beta(2)"]
    assert await search("*.md") == ["[No text matches, but these file names do.]", "notes.md"]
    assert await search("gamma") == ["No matches in ."]


async def test_files_are_found_by_glob_or_part_of_the_name(make, search):
    make(dict.fromkeys(["README.md", "src/a.py", "src/b.ts", "src/deep/c.py"], ""))
    assert await search("*.{py,ts}", target="files") == ["src/a.py", "src/b.ts", "src/deep/c.py"]
    assert await search("src/*.py", target="files") == ["src/a.py"]
    assert await search("src/**/*.py", target="files") == ["src/a.py", "src/deep/c.py"]
    assert await search("readme", target="files") == ["[Matched ignoring case.]", "README.md"]


async def test_files_only_and_count(make, search):
    make({"a": "x\nx\n", "b": "y\n", "c": "x\n"})
    assert await search("x", output_mode="files_only") == ["a", "c"]
    assert await search("x", output_mode="count") == ["a: 2", "c: 1"]
    assert await search("x", output_mode="count", limit=1) == ["a: 2", "[For more, use offset=1.]"]


async def test_pages_count_matches_and_keep_their_context(make, search):
    make({"a": "1\nx\n3\n4\n5\nx\n7\n"})
    assert await search("x", context=1, limit=1) == ["a-1-1", "a:2:x", "a-3-3", "[For more, use offset=1.]"]
    assert await search("x", context=1, offset=1) == ["a-5-5", "a:6:x", "a-7-7"]
    assert "past the last" in (await search("x", offset=5))[0]


async def test_a_flood_of_long_matches_is_clipped_and_paged(make, search):
    make({"a": "x" * 3_000_000 + "\n" + ("x" * 300 + "\n") * 5000})
    *lines, footer = await search("x", limit=100_000)
    assert all(re.fullmatch(r"a:\d+:x{240}…\[line clipped\]", line) for line in lines)
    assert footer == f"[For more, use offset={len(lines)}.]"


async def test_a_search_that_runs_out_of_time_says_so(make, search, workdir, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    (folder / "rg").write_text("#!/bin/sh\nexec /bin/sleep 60\n")
    (folder / "rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setattr(searcher, "TIMEOUT", 0.2)
    assert "stopped after" in (await search("x"))[-1]
