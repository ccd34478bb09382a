"""A rough reading of a shell command: enough to see what it plainly does."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

MAX_LENGTH = 1_000_000
_MAX_NESTING = 8

_HEREDOC = re.compile(r"(?<!<)<<-?\s*(['\"]?)(\w+)\1")
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    | (?P<redirect>\d*(?:>&|<&|&>>?|>>|>\||>|<<<|<<-?|<)(?!\())
    | (?P<separator>\$\(|[<>]\(|\|[|&]|[;&|()`\n])
    | (?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|\$(?!\()|[^\s;&|()<>`'"\\$])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_WORKING_FOLDER = re.compile(r"\$\(pwd\)|`pwd`|\$PWD\b|\$\{PWD\}")
_SUBSTITUTED = "_"  # stands for a subshell's output
_SUBSTITUTION = re.compile(r"\$\(([^()]*+)|`([^`]*+)`")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WRAPPERS = _words(
    "! { if then elif else while until do time command builtin exec env nohup nice setsid stdbuf timeout"
    " xargs busybox"
)
_SHELLS = _words("sh bash zsh dash ksh")
_READERS = _words(
    "[ } _ basename cat cd cmp cut date df diff dirname done du echo false fi file find grep head id ls nl"
    " printf pwd readlink realpath rg seq sleep stat tail test tr true type uname wc which whoami"
)
_TEXT_ONLY = _words("echo expr printf tr which")
_PATTERN_FIRST = _words("awk egrep grep rg sed")
_TEXT_OPTIONS = {"awk": "-F", "cut": "-d", "sort": "-t", "grep": "-e", "rg": "-e", "sed": "-e"}
_WRAPPER_OPTIONS = _words("-C -E -I -L -P -a -d -k -n -s -u")  # each takes a value
_HARM = {
    "deletes files": "rm rmdir shred unlink truncate",
    "overwrites disks or files": "dd mkfs fdisk parted wipefs diskutil",
    "runs as another user": "sudo su doas pkexec",
    "ends other processes": "kill pkill killall",
    "changes the system": "shutdown reboot halt poweroff systemctl launchctl crontab mount umount",
    "installs or removes programs": "apt apt-get dnf pacman",
    "reaches another machine": "ssh scp",
}
_HARM_OF = {program: harm for harm, programs in _HARM.items() for program in programs.split()}
_HARMFUL_GIT = re.compile(
    r"(-[Cc] \S+ |-\S+ )*+"
    r"(reset .*--hard|clean |restore |checkout (.* )?(--|\.|-f|--force) |stash (drop|clear) "
    r"|branch (.* )?-D |push (.* )?(-f |--force|--delete|--mirror|-d |[+:]))"
)


class Command(Struct, frozen=True):
    program: str
    arguments: list[str]
    inputs: list[str]
    outputs: list[str]
    piped: bool


ENTER, LEAVE = Command("(", [], [], [], False), Command(")", [], [], [], False)


class _Draft(Struct):
    """A simple command, as far as it has been read."""

    piped: bool = False
    words: list[str] = []
    inputs: list[str] = []
    outputs: list[str] = []
    redirect: str = ""

    def add(self, word: str) -> None:
        if not self.redirect:
            self.words.append(word)
        elif "<<" not in self.redirect and not (self.redirect.endswith("&") and word.isdigit()):
            (self.outputs if ">" in self.redirect else self.inputs).append(word)
        self.redirect = ""


def commands(text: str, depth: int = 0) -> Iterator[Command]:
    """The simple commands in a text, those in substitutions, `sh -c` and `find -exec` included.

    `ENTER` and `LEAVE` stand around those of a subshell.
    """
    draft = _Draft()
    outer: list[tuple[str, _Draft]] = []  # what closes each open subshell, and the command that it is in
    text = _WORKING_FOLDER.sub(".", _without_heredocs(text.replace("\\\n", "")))
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "redirect":
            draft.redirect = token[0]
        elif token.lastgroup == "word":
            word, inner = _unquoted(token[0])
            yield from _nested(inner, depth)
            draft.add(word)
        elif outer and token[0] == outer[-1][0]:
            yield from (*_unwrapped(draft, depth), LEAVE)
            draft = outer.pop()[1]
            draft.add(_SUBSTITUTED)
        elif token[0] in ("(", "$(", "<(", ">(", "`"):
            outer.append(("`" if token[0] == "`" else ")", draft))
            draft = _Draft()
            yield ENTER
        elif token.lastgroup == "separator":
            yield from _unwrapped(draft, depth)
            draft = _Draft(piped=token[0] in ("|", "|&"))
    for unfinished in (draft, *(each for _, each in outer)):
        yield from _unwrapped(unfinished, depth)


def harm(command: Command) -> str:
    """Why a command is plainly destructive; empty if it is not."""
    program, arguments = command.program, command.arguments
    if why := _HARM_OF.get(program.partition(".")[0]):
        return f"{program} {why}"
    if program == "git" and _HARMFUL_GIT.match(
        " ".join(each.replace(" ", "_") for each in arguments[:50]) + " "
    ):
        return "this git command discards work"
    if program in ("find", "rsync") and any(each.lstrip("-").startswith("delete") for each in arguments):
        return f"this {program} command deletes files"
    if program in _SHELLS and command.piped and not any(each[:1] != "-" for each in arguments):
        return "it pipes text into a shell"
    return ""


def only_reads(command: Command) -> bool:
    writes = any(each != "/dev/null" for each in command.outputs)
    return (
        command.program in _READERS
        and not writes
        and not any("-fprint" in each for each in command.arguments)
    )


def paths(command: Command) -> Iterator[str]:
    """The words that may name a file, but for those that output is sent to."""
    yield from command.inputs
    if command.program in _TEXT_ONLY:
        return
    pattern_due = command.program in _PATTERN_FIRST and {"-e", "-f"}.isdisjoint(command.arguments)
    for before, word in zip(["", *command.arguments], command.arguments, strict=False):
        value = word.partition("=")[2] if word.startswith("-") else word
        if before == _TEXT_OPTIONS.get(command.program):
            continue
        if pattern_due and not word.startswith("-"):
            pattern_due = False
        elif value and len(value) < 4096 and "\n" not in value:
            yield value


def _unwrapped(draft: _Draft, depth: int) -> Iterator[Command]:
    words, start, wrapped = draft.words, 0, False
    if words[:2] in (["command", "-v"], ["command", "-V"]):
        words = ["which", *words[2:]]
    for word in words:
        name = os.path.basename(word)
        is_option = wrapped and (re.match(r"[-\d%]|\{\}", word) or words[start - 1] in _WRAPPER_OPTIONS)
        if not (name in _WRAPPERS or re.match(r"\w+=", word) or is_option):
            break
        start, wrapped = start + 1, wrapped or name in _WRAPPERS
    if start == len(words) and not draft.inputs and not draft.outputs:
        return
    program, *arguments = words[start:] or ["true"]
    program = os.path.basename(program)
    yield Command(program, arguments, draft.inputs, draft.outputs, draft.piped)
    if program == "eval":
        yield from _nested([" ".join(arguments)], depth)
    for index, word in enumerate(arguments[:200]):
        if program in _SHELLS and re.fullmatch(r"-\w*c", word):
            yield from _nested(arguments[index + 1 : index + 2], depth)
        elif program == "find" and word in ("-exec", "-execdir", "-ok") and depth < 2:
            yield from _unwrapped(_Draft(words=arguments[index + 1 : index + 50]), depth + 1)


def _nested(texts: list[str], depth: int) -> Iterator[Command]:
    if depth < _MAX_NESTING:
        for text in texts:
            yield from commands(text, depth + 1)


def _unquoted(word: str) -> tuple[str, list[str]]:
    """The word's value, and the commands substituted inside its double quotes."""
    quoted = [part[2] for part in _QUOTING.finditer(word) if part[2]]
    inner = [found[1] or found[2] or "" for text in quoted for found in _SUBSTITUTION.finditer(text)]
    return _QUOTING.sub(lambda part: part[1] or part[2] or part[3] or "", word), inner


def _without_heredocs(text: str) -> str:
    """A heredoc's body is data, unless a shell reads it."""
    kept, ending = [], None
    for line in text.split("\n"):
        if ending is None:
            kept.append(line)
            if (opening := _HEREDOC.search(line)) and _SHELLS.isdisjoint(line.split()):
                ending = opening[2]
        elif line.strip() == ending:
            ending = None
    return "\n".join(kept) if ending is None else text
