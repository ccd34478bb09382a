import contextlib
import difflib
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from angelia.environments.local.files import LocalFiles
from angelia.features.files import matching, v4a
from angelia.features.files.patch import patch
from angelia.sdk import ToolError, Write

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
texts = st.text("ab \t\n", max_size=20)
endings = st.sampled_from(["\n", "\r\n"])

TWINS = "class A:\n  def run(self):\n    return 1\nclass B:\n  def run(self):\n    return 1\n"


def patched(text, *lines):
    (operation,) = v4a.parse("\n".join(["*** Begin Patch", "*** Update File: a", *lines, "*** End Patch"]))
    return v4a.apply_hunks(text, operation.hunks)


@seeded
@given(texts, texts, texts)
def test_an_edit_needs_the_same_text_apart_from_white_space(text, old, new):
    with contextlib.suppress(ToolError):
        matching.replace(text, old, new)
        assert " ".join(old.split()) in " ".join(text.split())


@seeded
@given(texts, texts, texts)
def test_exact_matches_are_replaced_exactly(text, old, new):
    assume(old and old != new)
    text += old
    assert matching.replace(text, old, new, everywhere=True) == (text.replace(old, new), text.count(old))


@seeded
@given(st.lists(endings, min_size=3, max_size=8), st.booleans(), st.sampled_from(["", "  ", "\t"]), st.data())
def test_only_the_edited_line_changes(line_ends, unended, indent, data):
    line_ends[-1] = "" if unended else line_ends[-1]
    text = "".join(f"{indent}<{number}> {end}" for number, end in enumerate(line_ends))
    at = data.draw(st.integers(1, len(line_ends) - 1))
    expected = text.replace(f"<{at}> ", "new")
    assert matching.replace(text, f"<{at - 1}>\n<{at}>", f"<{at - 1}>\nnew")[0] == expected
    assert patched(text, f" <{at - 1}>", f"-<{at}>", "+new") == expected


@seeded
@given(*[st.lists(st.integers(0, 30), unique=True, min_size=1)] * 2, endings)
def test_a_diff_of_two_texts_turns_one_into_the_other(old, new, ending):
    assume(old != new)
    old, new = ([f"line {number}" for number in numbers] for numbers in (old, new))
    hunks = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    assert patched(ending.join(old) + ending, *hunks) == ending.join(new) + ending


@seeded
@given(
    st.lists(
        st.sampled_from(
            ["@@", "@@ a", "@@ b @@", " a", "-a", "- b", "+b", "+", "", " ", "*** End of File", "x"]
        )
    ),
    texts,
)
def test_any_patch_applies_or_is_refused_plainly(lines, text):
    with contextlib.suppress(ToolError):
        patched(text, *lines)


@pytest.mark.parametrize(
    "anchors", [["@@ class B:"], ["@@ class B"], ["@@ class B:", "@@   def run(self):"], ["@@ class B @@"]]
)
def test_anchors_pick_one_of_two_equal_places(anchors):
    assert patched(TWINS, *anchors, "-    return 1", "+    return 2") == TWINS[:-2] + "2\n"


def test_end_of_file_picks_the_last_place():
    assert patched(TWINS, "-    return 1", "+    return 2", "*** End of File") == TWINS[:-2] + "2\n"


def test_added_lines_go_after_the_anchor_or_at_the_end():
    assert patched("a\nb\n", "@@ a", "+x", "@@", "+y") == "a\nx\nb\ny\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["-    return 1", "+x"], "lines 3, 6"),
        (["@@ def run(self):", "-    return 1", "+x"], "lines 3, 6"),
        (["@@ class C:", "-    return 1", "+x"], "not in the file"),
        (["@@ class B:", "-class A:", "+x"], "at line 1, not after"),
        (["-class A:", "+x", "@@", "-class A:", "+y"], "Two hunks"),
        ([" class A:"], "changes nothing"),
    ],
)
def test_a_doubtful_hunk_is_refused(lines, message):
    with pytest.raises(ToolError, match=message):
        patched(TWINS, *lines)


def test_a_patch_that_was_cut_short_is_refused():
    with pytest.raises(ToolError, match="cut short"):
        v4a.parse("*** Begin Patch\n*** Add File: a\n+half")


async def test_a_patch_declares_every_path_that_it_touches(tmp_path):
    folder = tmp_path.resolve()
    (folder / "edited").symlink_to("../target")
    (folder / "deleted").symlink_to("../kept")
    text = "*** Update File: edited\n+x\n*** Delete File: deleted\n*** Update File: a\n*** Move to: ../b"
    call = await patch.bind(SimpleNamespace(env=LocalFiles(), folder=str(folder)), {"patch": text})
    paths = [folder.parent / "target", folder / "deleted", folder / "a", folder.parent / "b"]
    assert await patch.effects(call) == [Write(str(path)) for path in paths]


def test_endlessly_repeated_lines_are_refused_without_comparing_them_all():
    with pytest.raises(ToolError, match="too often"):
        matching.replace("a\n" * 50_000, " a\n" * 100, "b")
