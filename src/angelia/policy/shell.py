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
    | (?P<separator>\$\(|[<>]\(|[;&|()`\n])
    | (?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|\$(?!\()|[^\s;&|()<>`'"\\$])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()]*+)|`([^`]*+)`")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WRAPPERS = _words(
    "! { if then elif else while until do time command builtin exec env nohup nice setsid stdbuf timeout"
    " xargs busybox"
)
_SHELLS = _words("sh bash zsh dash ksh")
_READERS = _words(
    "[ } basename cat cd cmp cut date df diff dirname done du echo false fi file find grep head id ls nl"
    " printf pwd readlink realpath rg seq sleep stat tail test tr true type uname wc which whoami"
)
_TEXT_ONLY = _words("echo printf tr")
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
    r"\b(reset .*--hard|clean |restore |checkout (.* )?(--|\.|-f|--force) |stash (drop|clear) "
    r"|branch (.* )?-D |push (.* )?(-f |--force|--delete|--mirror|-d |[+:]))"
)


class Command(Struct, frozen=True):
    program: str
    arguments: list[str]
    inputs: list[str]
    outputs: list[str]
    piped: bool


def commands(text: str, depth: int = 0) -> Iterator[Command]:
    """The simple commands in a text, those in substitutions, `sh -c` and `find -exec` included."""
    words: list[str] = []
    files: dict[str, list[str]] = {"<": [], ">": []}
    redirect, piped = "", False
    for token in _TOKEN.finditer(_without_heredocs(text.replace("\\\n", "")) + "\n"):
        if token.lastgroup == "redirect":
            redirect = token[0]
        elif token.lastgroup == "word":
            word, inner = _unquoted(token[0])
            yield from _nested(inner, depth)
            if not redirect:
                words.append(word)
            elif "<<" not in redirect and not (redirect.endswith("&") and word.isdigit()):
                files[">" if ">" in redirect else "<"].append(word)
            redirect = ""
        elif token.lastgroup == "separator":
            yield from _unwrapped(words, files["<"], files[">"], piped, depth)
            words, files, piped = [], {"<": [], ">": []}, token[0] == "|"


def harm(command: Command) -> str:
    """Why a command is plainly destructive; empty if it is not."""
    program, arguments = command.program, command.arguments
    if why := _HARM_OF.get(program.partition(".")[0]):
        return f"{program} {why}"
    if program == "git" and _HARMFUL_GIT.search(
        " ".join(each for each in arguments[:50] if " " not in each) + " "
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
    """The words that may name a file."""
    yield from command.inputs + command.outputs
    if command.program not in _TEXT_ONLY:
        for word in command.arguments:
            value = word.partition("=")[2] if word.startswith("-") else word
            if value and len(value) < 4096 and "\n" not in value:
                yield value


def _unwrapped(
    words: list[str], inputs: list[str], outputs: list[str], piped: bool, depth: int
) -> Iterator[Command]:
    start, wrapped = 0, False
    for word in words:
        name = os.path.basename(word)
        wrapped = wrapped or name in _WRAPPERS
        if not (name in _WRAPPERS or re.match(r"\w+=", word) or (wrapped and re.match(r"[-\d%]|\{\}", word))):
            break
        start += 1
    if start == len(words) and not inputs and not outputs:
        return
    program, *arguments = words[start:] or ["true"]
    program = os.path.basename(program)
    yield Command(program, arguments, inputs, outputs, piped)
    if program == "eval":
        yield from _nested([" ".join(arguments)], depth)
    for index, word in enumerate(arguments[:200]):
        if program in _SHELLS and re.fullmatch(r"-\w*c", word):
            yield from _nested(arguments[index + 1 : index + 2], depth)
        elif program == "find" and word in ("-exec", "-execdir", "-ok") and depth < 2:
            yield from _unwrapped(arguments[index + 1 : index + 50], [], [], False, depth + 1)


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
