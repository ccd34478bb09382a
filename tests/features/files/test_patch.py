import pytest


async def edit(use, workdir, before, old, new, **options):
    (workdir / "a.txt").write_bytes(before)
    result = await use("patch", path="a.txt", old_string=old, new_string=new, **options)
    return result, (workdir / "a.txt").read_bytes()


def v4a(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


async def test_the_result_shows_the_changed_lines(use, workdir):
    result, after = await edit(use, workdir, b"a\nb\nc\n", "b", "B")
    assert after == b"a\nB\nc\n"
    assert result.text == "Edited a.txt.\n2│B"
    assert result.details["diff"] == "--- a.txt\n+++ a.txt\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
        (b"\xef\xbb\xbfa\nb", "a", "x", b"\xef\xbb\xbfx\nb"),
        (b"caf\xe9 \x81\nb\n", "b", "é", b"caf\xe9 \x81\n\xe9\n"),
        (b"\xfe\xff\0a\0\r\0\n", "a", "b\nc", b"\xfe\xff\0b\0\r\0\n\0c\0\r\0\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\nd"),
        (b"a  \nb\n", "a\nb", "a\nc", b"a  \nc\n"),
        (b"a\nb", "b\n", "c\n", b"a\nc"),
        (b"  if a:\n    b\n", "if a:\n  b", "if a:\n  c\n\n  d", b"  if a:\n    c\n\n    d\n"),
        (b"a\n  b\n", "    a\n      b", "    a\n      c", b"a\n  c\n"),
        (b"a\nb\n", "1│a\n2│b", "1│a\nx\n2│b", b"a\nx\nb\n"),
    ],
)
async def test_all_other_bytes_survive(use, workdir, before, old, new, after):
    assert (await edit(use, workdir, before, old, new))[1] == after


@pytest.mark.parametrize(
    ("before", "old", "new", "message"),
    [
        (b"alpha(1)\nbeta(2)\n", "beta(9)", "beta(3)", "2│beta(2)"),
        (b"alpha(1)\nbeta(2)\ngamma\n", "alpha(1)\nbeta(9)\ngamma", "x", "2│beta(2)"),
        (b"say('a  b')\n", "say('a b')", "x", "1│say('a  b')"),
        (b"if a:\n  b\nc\n", "if a:\n  b\n  c", "x", "spaces differ"),
        (b"if a:\n\tb\n", "if a:\n    b", "x", "spaces differ"),
        (b"a\nb\n", "  a\n  b", "  a\nc", "indentation"),
        (b"x\ny\nx\n", "x", "z", "lines 1, 3"),
        (b"x\nx\nx\n", "x\nx", "z", "lines 1, 2"),
        (b"size = 20\n", "size = 10", "size = 20", "already applied"),
        (b"import os\nimport re\n", "import os", "import os\nimport re", "already applied"),
        (b"caf\xe9\n", "caf", "日本", "cannot hold '日'"),
        (b"\xff\xfea\0b", "a", "c", "damaged"),
        (b"a\0b", "a", "c", "binary"),
        (b"a\n", "", "c", "empty"),
    ],
)
async def test_a_doubtful_edit_fails_and_says_why(use, workdir, before, old, new, message):
    result, after = await edit(use, workdir, before, old, new)
    assert result.status != "ok"
    assert message in result.text
    assert after == before


async def test_the_near_match_is_found_in_a_big_file(use, workdir):
    before = "".join(f"value_{number} = compute({number})\n" for number in range(50_000)).encode()
    result, _ = await edit(use, workdir, before, "value_43210 = compute(9)", "x")
    assert "43211│value_43210 = compute(43210)" in result.text


async def test_replace_all_replaces_each_and_reports_briefly(use, workdir):
    result, after = await edit(use, workdir, b"x\r\ny\n" * 5000, "x", "z", replace_all=True)
    assert after == b"z\r\ny\n" * 5000
    assert "5000 places" in result.text
    assert len(result.text) < 1000


async def test_a_missing_new_string_deletes_nothing(use, workdir):
    (workdir / "a.txt").write_text("a\n")
    assert "new_string" in (await use("patch", path="a.txt", old_string="a")).text
    assert (workdir / "a.txt").read_text() == "a\n"


async def test_a_file_past_the_limit_is_refused(use, workdir):
    with open(workdir / "big", "wb") as file:
        file.truncate(3 * 10**9)
    assert (
        "limit for editing is 10.0 MB"
        in (await use("patch", path="big", old_string="a", new_string="b")).text
    )


async def test_a_link_and_the_mode_survive(use, workdir):
    (workdir / "real").write_text("a\n")
    (workdir / "real").chmod(0o750)
    (workdir / "link").symlink_to("real")
    await use("patch", path="link", old_string="a", new_string="b")
    await use("patch", patch=v4a("*** Update File: link", "-b", "+c"))
    assert (workdir / "link").is_symlink()
    assert (workdir / "real").read_text() == "c\n"
    assert (workdir / "real").stat().st_mode & 0o777 == 0o750


async def test_others_changes_survive_a_patch_and_stay_unseen(use, workdir):
    file = workdir / "a.txt"
    await use("write_file", path="a.txt", content="a\n")
    await use("patch", path="a.txt", old_string="a", new_string="b")
    assert (await use("write_file", path="a.txt", content="c\n")).status == "ok"
    file.write_text("c\ntheirs\n")
    await use("patch", path="a.txt", old_string="c", new_string="d")
    assert "changed since" in (await use("write_file", path="a.txt", content="e\n")).text
    assert file.read_text() == "d\ntheirs\n"


async def test_one_patch_adds_updates_moves_and_deletes(use, workdir):
    (workdir / "run.sh").write_bytes(b"a\r\nb")
    (workdir / "run.sh").chmod(0o755)
    (workdir / "old.bin").write_bytes(b"\0")
    result = await use(
        "patch",
        patch=v4a(
            *("*** Add File: new/a.json", "+{", "*** Update File: new/a.json", " {", "+}"),
            *("*** Update File: run.sh", "*** Move to: bin/run", "@@", " a", "-b", "+c"),
            "*** Delete File: old.bin",
        ),
    )
    assert result.text == "Wrote new/a.json (2 lines).\nMoved run.sh to bin/run.\n2│c\nDeleted old.bin."
    assert (workdir / "bin/run").read_bytes() == b"a\r\nc"
    assert (workdir / "bin/run").stat().st_mode & 0o777 == 0o755
    assert not (workdir / "run.sh").exists()
    assert not (workdir / "old.bin").exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["*** Update File: b.py", "-beta(9)", "+beta(3)"], "1│beta(2)"),
        (["*** Add File: b.py", "+x"], "already exists"),
        (["*** Update File: a.py", "*** Move to: b.py"], "already exists"),
        (["*** Delete File: c.py"], "does not exist"),
        (["*** Update File: b.py", "beta(2)"], "bad line"),
        (["*** Add File: b.py/inside", "+x"], "Could not change b.py/inside"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(use, workdir, lines, message):
    (workdir / "a.py").write_text("alpha(1)\n")
    (workdir / "b.py").write_text("beta(2)\n")
    first = ["*** Update File: a.py", "-alpha(1)", "+alpha(2)", "*** Add File: new.py", "+x"]
    result = await use("patch", patch=v4a(*first, *lines))
    assert result.status != "ok"
    assert message in result.text
    assert {file.name: file.read_text() for file in workdir.glob("*.py")} == {
        "a.py": "alpha(1)\n",
        "b.py": "beta(2)\n",
    }


async def test_deleting_a_link_leaves_its_target(use, workdir):
    (workdir / "real").write_text("a\n")
    (workdir / "link").symlink_to("real")
    (workdir / "dangling").symlink_to("nowhere")
    await use("patch", patch=v4a("*** Delete File: link", "*** Delete File: dangling"))
    assert not (workdir / "link").is_symlink()
    assert not (workdir / "dangling").is_symlink()
    assert (workdir / "real").read_text() == "a\n"


async def test_a_file_that_changed_since_it_was_read_is_not_deleted(use, workdir):
    await use("write_file", path="a.txt", content="mine\n")
    (workdir / "a.txt").write_text("theirs\n")
    assert "changed since" in (await use("patch", patch=v4a("*** Delete File: a.txt"))).text
    assert (workdir / "a.txt").exists()


async def test_a_utf_8_file_with_a_stray_byte_takes_no_latin_1(use, workdir):
    (workdir / "a").write_bytes(b"h\xc3\xa9llo\n\xff\nb\n")

    assert "stray bytes" in (await use("patch", path="a", old_string="b", new_string="é")).text
    await use("patch", path="a", old_string="b", new_string="c")
    assert (workdir / "a").read_bytes() == b"h\xc3\xa9llo\n\xff\nc\n"
