"""The completion scripts, each in its own shell."""

import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest

from support import fx

CASES = [
    ("fx mod", "model"),
    ("fx model agg", "aggregate"),
    ("fx -q plan di", "diff"),
    ("fx model save --str", "--strip-prefix"),
    ("fx model aggregate a --method geo", "geometric-median"),
    ("fx workspace create --template qu", "quantize"),
    ("fx completion z", "zsh"),
]


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def in_bash(line):
    call = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _fx_complete"
    return run("bash", "-c", f'. ./script; {call}; echo "${{COMPREPLY[*]}}"')


def in_fish(line):
    return run("fish", "--no-config", "-c", f"source script; complete -C {shlex.quote(line)}")


def in_zsh(line):
    """zsh completes only on a terminal. This has it list every match, and then leave."""
    Path("_fx").write_text(Path("script").read_text())
    Path(".zshrc").write_text(
        "fpath=($PWD $fpath); autoload compinit; compinit -uD; PS1=ready\n"
        "leave() { zle list-choices; exit }; zle -N leave; bindkey '^I' leave\n"
    )
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvpe("zsh", ["zsh", "-d"], {**os.environ, "ZDOTDIR": os.getcwd(), "TERM": "xterm"})
    screen = b""
    try:
        while b"ready" not in screen:
            screen += os.read(terminal, 4096)
        os.write(terminal, f"{line}\t".encode())
        while piece := os.read(terminal, 4096):
            screen += piece
    except OSError:
        pass
    os.close(terminal)
    os.waitpid(pid, 0)
    return screen.decode()


@pytest.mark.parametrize(("line", "offered"), CASES)
@pytest.mark.parametrize(
    ("shell", "complete"), [("bash", in_bash), ("zsh", in_zsh), ("fish", in_fish)]
)
def test_completion(shell, complete, line, offered):
    Path("script").write_text(fx("completion", shell).stdout)
    assert offered in complete(line)
