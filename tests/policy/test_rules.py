from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from angelia.app.home import workspace_of
from angelia.policy import Bounds, judge
from angelia.sdk import Read, Run, Write

BOUNDS = Bounds("/home/u/project", "/home/u/project", "/home/u/.angelia/scratch/1", "/home/u/.angelia")
AT_HOME = Bounds(None, "/home/u", BOUNDS.scratch, BOUNDS.home)


def decision(command, bounds=BOUNDS):
    return judge([Run(command, bounds.launch_folder)], bounds).decision


@pytest.mark.parametrize(
    "command",
    [
        "ls -la && git status",
        "python -m pytest 2>&1 | tail -5 > out.txt",
        "grep -rn 'rm -rf' src 2>/dev/null",
        "sed -i /start/d notes.txt",
        "echo rm /etc/passwd # rm -rf /",
        "cat > notes.md <<EOF\nrm -rf /\nEOF",
        "git commit -m 'reset --hard is banned'",
        "cd src && mkdir -p a/b && mv x.py a/",
        "/usr/bin/env python3 tool.py",
        "cut -d / -f1 a; awk -F / '{print $1}' a; grep -n // a; expr 6 / 2",
        "command -v ssh && git add clean && git commit -m restore",
        "(cd src && make) > log; echo $(date) rm",
        "cat .git/HEAD || sh",
    ],
)
def test_ordinary_work_goes_ahead(command):
    assert decision(command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf build",
        "ls; /bin/rm a",
        "r\\m a",
        'echo "$(rm a)"',
        "FOO=1 timeout 5 xargs -n1 rm",
        "bash -lc 'cd x && rm a'",
        "find . -name '*.o' -delete",
        "find . -exec rm {} +",
        "sudo true",
        "git reset --hard HEAD~",
        "git -C sub push origin +main",
        "cat install.sh | sh",
        "bash <<EOF\nrm a\nEOF",
        "echo x > ../outside",
        "cat /etc/hostname",
        "cat ~/.ssh/id_rsa",
        "cd .. && touch a",
        "find $(ls) -name '*.txt' -delete",
        "git -C $(pwd) reset --hard",
        "cp `ls` ~/x",
        "cp a $(pwd)/../x",
        "ls | xargs -I F rm F",
        "timeout -s KILL 5 rm -rf src",
        "(cd sub && make); echo x > ../out",
        "cd sub; cd -; echo x > ../out",
        "echo x > .git/HEAD",
        "cp a .git/config",
        "cat x |& sh",
        "grep -r key /etc",
        "cp a --target-directory=/tmp",
        "x" * 1_000_001,
    ],
    ids=lambda command: command[:40],
)
def test_what_is_destructive_or_outside_asks(command):
    assert decision(command) == "ask"


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (Write("/home/u/project/a"), "allow"),
        (Read("/home/u/.angelia/scratch/1/out.txt"), "allow"),
        (Write("/home/u/project-old/a"), "ask"),
        (Write("/home/u/project/.git/hooks/pre-commit"), "ask"),
        (Read("/home/u/.angelia/.env"), "ask"),
        (Read("/home/u/.angelia/scratch/2/out.txt"), "ask"),
    ],
)
def test_files_are_judged_by_place(effect, expected):
    assert judge([effect], BOUNDS).decision == expected


def test_an_undeclared_tool_asks():
    assert judge(None, BOUNDS).decision == "ask"


def test_started_in_the_home_folder_every_change_asks():
    assert judge([Write("/home/u/a")], AT_HOME).decision == decision("touch a", AT_HOME) == "ask"
    assert judge([Read("/home/u/.ssh/id_rsa")], AT_HOME).decision == "ask"
    assert judge([Read("/home/u/a")], AT_HOME).decision == decision("ls | wc -l", AT_HOME) == "allow"


def test_the_workspace_is_the_git_root_but_never_the_home_folder(tmp_path, monkeypatch):
    user = tmp_path.resolve()
    monkeypatch.setenv("HOME", str(user))
    for folder in (".git", "project/.git", "project/src", "loose"):
        (user / folder).mkdir(parents=True)

    assert workspace_of(user / "project/src") == str(user / "project")
    assert workspace_of(user / "loose") == str(user / "loose")
    assert workspace_of(user) is workspace_of(Path("/")) is None


@given(
    st.lists(st.sampled_from([*"'\"`\\$()<>|&; \n#~=\0", "<<E", "sh -c", "cd", "find", "-exec", "a"])).map(
        "".join
    )
)
def test_any_text_gets_a_verdict_and_hides_no_earlier_deletion(text):
    assert decision(text) in ("allow", "ask")
    assert decision(f"rm a\n{text}") == "ask"
