import os

import pytest


async def test_folders_are_made_and_own_files_can_be_written_again(use, workdir):
    assert (await use("write_file", path="a/b/c.txt", content="one\n")).text == "Wrote a/b/c.txt (1 line)."
    result = await use("write_file", path="a/b/c.txt", content="two\n")
    assert (workdir / "a/b/c.txt").read_text() == "two\n"
    assert result.details["diff"].endswith("@@ -1,1 +1,1 @@\n-one\n+two")


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
async def test_encoding_and_line_endings_are_kept(use, workdir, codec):
    (workdir / "a.txt").write_bytes("café\r\n".encode(codec))
    await use("read_file", path="a.txt")
    await use("write_file", path="a.txt", content="thé\nau lait\n")
    assert (workdir / "a.txt").read_bytes() == "thé\r\nau lait\r\n".encode(codec)


async def test_a_short_unread_file_is_shown_and_then_counts_as_read(use, workdir):
    (workdir / "a.txt").write_text("precious\n")
    result = await use("write_file", path="a.txt", content="new\n")
    assert result.status != "ok"
    assert "1│precious" in result.text
    assert (workdir / "a.txt").read_text() == "precious\n"
    assert (await use("write_file", path="a.txt", content="precious\nnew\n")).status == "ok"


async def test_a_long_unread_file_must_be_read_first(use, workdir):
    (workdir / "a.txt").write_text("precious\n" * 1000)
    for content in ("new", "newer"):
        assert "Read it first" in (await use("write_file", path="a.txt", content=content)).text


async def test_a_change_since_the_read_is_not_overwritten_but_a_touch_is_no_change(use, workdir):
    file = workdir / "a.txt"
    file.write_text("one\n")
    await use("read_file", path="a.txt")
    os.utime(file, (1, 1))
    assert (await use("write_file", path="a.txt", content="two\n")).status == "ok"
    file.write_text("owt\n")
    assert "changed since you read it" in (await use("write_file", path="a.txt", content="three\n")).text
    assert file.read_text() == "owt\n"


async def test_a_change_to_a_large_file_is_noticed(use, workdir):
    file = workdir / "a.txt"
    file.write_text("line\n" * 300_000)
    await use("read_file", path="a.txt", limit=1)
    file.write_text("line\n" * 300_001)
    assert "changed since" in (await use("write_file", path="a.txt", content="x")).text
    await use("read_file", path="a.txt", limit=2)
    assert (await use("write_file", path="a.txt", content="y")).status == "ok"


async def test_copied_line_numbers_are_left_out_but_tables_are_not_touched(use, workdir):
    await use("write_file", path="a.py", content="1│if x:\n2│    y()\n[2 lines]")
    await use("write_file", path="b.txt", content="1|Ann\n2|Bob\n")
    assert (workdir / "a.py").read_text() == "if x:\n    y()\n"
    assert (workdir / "b.txt").read_text() == "1|Ann\n2|Bob\n"


async def test_a_clipped_line_is_not_written_back(use, workdir):
    (workdir / "a.txt").write_text("x" * 5000)
    seen = await use("read_file", path="a.txt")
    assert (await use("write_file", path="a.txt", content=seen.text)).status != "ok"
    assert (workdir / "a.txt").read_text() == "x" * 5000


async def test_a_binary_file_is_not_overwritten(use, workdir):
    (workdir / "a.docx").write_bytes(b"PK\3\4\0\0")
    assert "binary" in (await use("write_file", path="a.docx", content="text")).text


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.py", "x = '\\d'\n", "x = 1\ndef f(:\n"),
        ("a.json", "{}", '{\n"a": }'),
        ("a.yaml", "a: !Ref b\n---\nc: 1\n", "a: 1\nb: c: d\n"),
        ("a.toml", "a = 1\n", "a = 1\nb = = 2\n"),
        ("a.xml", '<?xml version="1.0" encoding="UTF-16"?><a/>', "<a>\n</b>"),
    ],
)
async def test_only_the_write_that_breaks_the_syntax_warns(use, workdir, name, good, bad):
    assert "Warning" not in (await use("write_file", path=name, content=good)).text
    result = await use("write_file", path=name, content=bad)
    assert result.status == "ok"
    assert "line 2" in result.text.partition("Warning")[2]
    assert "Warning" not in (await use("write_file", path=name, content=bad + "\n")).text


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", "[" * 5000), ("a.xml", '<!DOCTYPE a [<!ENTITY e "&e;">]><a>&e;</a>')],
    ids=["deep nesting", "entities"],
)
async def test_content_beyond_the_checker_is_still_written(use, workdir, name, content):
    assert (await use("write_file", path=name, content=content)).status == "ok"
    assert (workdir / name).read_text() == content
