"""A library runs in our process, and must not be able to spoil a command's output or status."""

import subprocess
from pathlib import Path

import pytest
from program import BAD_INPUT, CHECK_FAILED, PROGRAM, complaint, lockstep, strict_json

TINY = ("-m", "synth:tiny")
COMMANDS = {
    "explain": (*TINY, "-c", 8, "--a", "batch=1", "--b", "batch=8", "--repeats", 2),
    "probe": ("--shape", "64x64", "-b", "1,16"),
    "logits": (*TINY, "--tokens", "1,2", "-o", "logits.npy"),
    "trace": (*TINY, "--tokens", "1,2", "-o", "trace.st"),
    "perplexity": (*TINY, "-c", 8, "--chunks", 1),
    "gradients": (*TINY, "--tokens", "1,2,3"),
    "generate": (*TINY, "--tokens", "1,2", "-n", 2),
    "bench": (*TINY, "-p", 4, "-n", 1, "-r", 1),
}
CASES = {"sweep": (*TINY, "-c", 8, "--chunks", 1), "run": ("quick", "--case", "matmul/f32")}


def on(library, command):
    return (command, *(COMMANDS | CASES)[command], "--backend", "blas", "--blas-library", library)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ("exits", "ended the program"),
        ("vanishes", "ended the program"),
        ("crash", "crashed"),
        ("pipe", "crashed"),
    ],
)
def test_its_end_is_status_1_and_one_line_and_leaves_no_file(cblas, command, behaviour, words):
    assert words in complaint(*on(cblas(behaviour), command), status=CHECK_FAILED)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_so_is_a_hang(cblas, command):
    assert "hung" in complaint(*on(cblas("hang"), command), "--timeout", 1, status=CHECK_FAILED)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", [*COMMANDS, *CASES])
def test_what_it_prints_goes_to_stderr(cblas, command):
    done = lockstep(*on(cblas("chatty"), command), "--json")
    assert isinstance(strict_json(done.stdout), dict)
    assert "sgemm" in done.stderr


@pytest.mark.parametrize("command", [("info",), ("run", *CASES["run"], "--json")])
def test_a_full_disk_is_status_2(command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([PROGRAM, *command], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == BAD_INPUT
    assert done.stderr.endswith("error: cannot write to standard output\n")
