"""Presses Tab in real shells, on a terminal."""

import os
import pty
import select
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import click
import pytest

from benchmarks.harness import FLOCKTUNE, wait_until
from flocktune.orchestrator.cli.main import main

SHELLS = {
    "bash": ("--norc", 'eval "$(flocktune completion bash)"'),
    "zsh": ("--no-rcs", 'autoload compinit; compinit -u -D; eval "$(flocktune completion zsh)"'),
    "fish": ("--no-config", "flocktune completion fish | source"),
}
TYPED = {
    "flocktune sea\tmy\t--set search.max_ev\t9": "search|my config.yaml|--set|search.max_evaluations=9",
    "flocktune search --set search.strategy=gr\t--set data.table=fe\tmy\t": (
        "search|--set|search.strategy=grey-wolf|--set|data.table=features.parquet|my config.yaml"
    ),
}


@contextmanager
def terminal(shell, folder):
    ours, theirs = pty.openpty()
    path = f"{Path(FLOCKTUNE).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder), "TERM": "dumb"}
    command = ["setsid", "--ctty", shell, SHELLS[shell][0], "-i"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=environment) as process:

        def enter(keys, written):
            def is_done():
                while select.select([ours], [], [], 0)[0]:
                    os.read(ours, 1 << 16)
                return written.exists() and written.read_text()

            os.write(ours, f"{keys} > {written.name}\n".encode())
            return wait_until(is_done, 100)

        try:
            yield enter
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_files_keys_and_values(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for name in ("my config.yaml", "features.parquet"):
        (tmp_path / name).touch()
    with terminal(shell, tmp_path) as enter:
        enter(f"{SHELLS[shell][1]}; echo ready", tmp_path / "ready")
        for number, (keys, expected) in enumerate(TYPED.items()):
            # Ctrl-A goes back to put printf before the completed line, and Ctrl-E to its end.
            words = enter(f"{keys}\x01printf '%s|' \x05", tmp_path / f"words{number}")
            assert words == f"flocktune|{expected}|"


def test_a_resume_is_offered_what_it_may_change_and_nothing_heavy_is_loaded():
    typed = {
        "_FLOCKTUNE_COMPLETE": "bash_complete",
        "COMP_WORDS": "flocktune resume d --set search.",
        "COMP_CWORD": "4",
    }
    command = [sys.executable, "-X", "importtime", FLOCKTUNE]
    result = subprocess.run(command, env=os.environ | typed, capture_output=True, text=True, check=True)
    assert "plain,search.max_time=" in result.stdout.split()
    assert "plain,search.folds=" not in result.stdout.split()
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pydantic", "pyarrow", "torch", "ray", "mlflow"}


def test_every_argument_that_names_a_file_completes_to_one():
    names = {"config", "run_dir", "table", "file", "files", "folder", "manifest", "out", "sources"}
    plain = [
        f"{command.name} {parameter.name}"
        for command in main.commands.values()
        for parameter in command.params
        if parameter.name in names and not isinstance(parameter.type, click.Path)
    ]
    assert plain == []
