"""Each command's --help, and the example in it."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from program import PROGRAM, ROOT, lockstep

from lockstep.trace import Node, Rows, Trace, write_trace

COMMANDS = [
    "adapter",
    "bench",
    "compare",
    "convert",
    "diff",
    "embed",
    "explain",
    "generate",
    "golden diff",
    "golden update",
    "gradients",
    "info",
    "logits",
    "merge",
    "nightly",
    "perplexity",
    "probe",
    "report",
    "run",
    "serve",
    "sweep",
    "tokenize",
    "trace",
]


def commands_under(*words):
    _, _, listing = lockstep(*words, "--help").stdout.partition("Subcommands:\n")
    names = re.findall(r"^  (\S+)", listing.partition("\n\n")[0], re.MULTILINE)
    return [command for name in names for command in commands_under(*words, name)] or [words]


@pytest.fixture
def short_home(tmp_path, monkeypatch):
    """A home whose quick suite keeps only its first case and its last, and their goldens."""
    home = tmp_path / "home"
    (home / "cases").mkdir(parents=True)
    for path in ("harness", "engine", "reports", "reference", "cases/default.txt"):
        (home / path).symlink_to(ROOT / path)
    quick = json.loads((ROOT / "cases" / "quick.json").read_text())
    quick["cases"] = [quick["cases"][0], quick["cases"][-1]]
    quick["setups"] = {"backend": ["cpu", "blas"], "batch": [1, "all"], "threads": 2}
    (home / "cases" / "quick.json").write_text(json.dumps(quick))
    monkeypatch.setenv("LOCKSTEP_HOME", str(home))


def test_no_command_is_left_out():
    assert sorted(" ".join(words) for words in commands_under()) == COMMANDS


@pytest.mark.usefixtures("short_home")
@pytest.mark.parametrize("command", COMMANDS)
def test_the_example_runs_as_written(command, request):
    example = lockstep(*command.split(), "--help").stdout.partition("Example:\n")[2].strip()
    assert example.startswith(f"lockstep {command}")
    words = shlex.split(example)[1:]
    if command == "report":
        lockstep("run", "--filter", "matmul/f32", "--out", words[-1])
        Path(words[-1], "index.html").unlink()
    if command == "adapter":
        Path(words[1]).symlink_to(request.getfixturevalue("llama_prefix"))
        request.addfinalizer(PROGRAM.with_name(f"lockstep-llama.cpp-{words[-1]}").unlink)
    if command == "diff":
        for folder in words[1:3]:
            lockstep("run", "--filter", "matmul/f32", "--out", folder)
    if command == "merge":
        for index in (1, 2):
            lockstep("run", "--shard", f"{index}/2", "--out", words[index])
    if command == "compare":
        for path in words[1:]:
            write_trace(Trace(Rows.of_sequence([1]), [Node("x", np.ones((1, 4), "f"))]), path)

    assert lockstep(*words).stdout.strip()
    for flag in {"-o", "--out", "--golden", "--history"} & set(words):
        assert Path(words[words.index(flag) + 1]).exists()
    if command == "report":
        assert Path(words[-1], "index.html").exists()


def test_the_version_is_the_one_that_results_record(info):
    assert lockstep("--version").stdout == f"lockstep {info['lockstep']}\n"
