"""Neither a full disk, a folder that cannot be written nor --out harms anything that was there."""

import ctypes
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from program import (
    BAD_INPUT,
    EVEN,
    MATMUL,
    NORM,
    PROGRAM,
    complaint,
    lockstep,
    snapshot,
    write_cases,
)

RUN = ("run", "cases.json")
EXPLAIN = ("explain", "-m", "synth:tiny", "-c", 4, "--a", "batch=1", "--b", "batch=4")


def on_a_full_disk(room, *words):
    """No file can grow past `room` bytes."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, preexec_fn=limit)
    assert done.returncode == BAD_INPUT, done.stderr
    assert "cannot write" in done.stderr


@pytest.mark.parametrize("room", [0, 100])
def test_goldens_survive_a_full_disk(room):
    update = ("golden", "update", "cases.json", "--golden", "goldens")
    write_cases(MATMUL)
    lockstep(*update)
    before = snapshot("goldens")
    write_cases(MATMUL, EVEN | {"name": "new"})
    on_a_full_disk(room, *update)
    assert snapshot("goldens") == before


@pytest.mark.parametrize("room", [0, 300, 2500])
def test_earlier_results_survive_a_full_disk(room):
    write_cases(MATMUL, NORM)
    lockstep(*RUN, "--out", "out")
    before = snapshot("out")
    on_a_full_disk(room, *RUN, "--out", "out")
    assert snapshot("out").items() >= before.items()


def test_earlier_pages_stay_until_the_new_results_have_found_room():
    sweep = ("sweep", "-m", "synth:tiny", "-c", "8", "--chunks", "1", "-b", "1,8", "--out", "out")
    lockstep(*sweep)
    before = snapshot("out")
    on_a_full_disk(Path("out/results.json").stat().st_size - 200, *sweep)
    assert snapshot("out").items() >= before.items()


@pytest.mark.parametrize("room", [0, 300, 2500])
def test_a_history_survives_a_full_disk(room):
    night = ("nightly", "cases.json", "--golden", "goldens", "--history", "history")
    write_cases(MATMUL, NORM)
    lockstep("golden", "update", "cases.json", "--golden", "goldens")
    lockstep(*night)
    before = snapshot("history")
    on_a_full_disk(room, *night, "--keep", "1")
    assert snapshot("history").items() >= before.items()
    lockstep(*night)
    assert len(list(Path("history").glob("*Z*/changes.json"))) == 2


def bound_by_permissions():
    """Root gives up its right to write anywhere, which no one else has."""
    pr_capbset_drop, cap_dac_override = 24, 1
    ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override)


@pytest.mark.parametrize(
    "words",
    [
        ("golden", "update", "cases.json", "--golden"),
        ("nightly", "cases.json", "--golden", "goldens", "--history"),
        (*RUN, "--out"),
        (*EXPLAIN, "--repeats", "2", "--out"),
    ],
    ids=lambda words: words[0],
)
def test_a_folder_that_cannot_be_written_is_named_and_left_alone(words):
    write_cases(MATMUL)
    lockstep("golden", "update", "cases.json", "--golden", "goldens")
    lockstep(*words, "kept")
    before = snapshot("kept")
    write_cases(MATMUL, NORM)
    for path in [Path("kept"), *Path("kept").rglob("*")]:
        path.chmod(0o555)
    command = [str(word) for word in (PROGRAM, *words, "kept")]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=bound_by_permissions)
    assert done.returncode == BAD_INPUT, done.stderr
    assert re.match(r"error: (--\w+: )?kept.*Permission denied", done.stderr.splitlines()[-1])
    assert snapshot("kept") == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        *((RUN, name) for name in ("index.html", "results.json", "results.csv", "summary.md")),
        (EXPLAIN, "index.html"),
        (EXPLAIN, "explanation.txt"),
        (("report", "earlier"), "index.html"),
    ],
)
def test_out_replaces_no_file_of_someone_elses(words, name):
    write_cases(MATMUL)
    if words[0] == "report":
        lockstep(*RUN, "--out", "earlier")
    Path("site").mkdir()
    Path("site", name).write_text('{"format": 1, "mine": true}')
    before = snapshot("site")
    assert f"site/{name} is not Lockstep's" in complaint(*words, "--out", "site")
    assert snapshot("site") == before


@pytest.mark.parametrize(
    "command",
    [
        "convert --type q4_0 -o model.gguf",
        "logits --tokens 1 -o ./model.gguf",
        "logits -f text.txt -o text.txt",
        "trace -f text.txt -o text.txt",
        "gradients -f text.txt -o model.gguf",
    ],
)
def test_an_output_never_replaces_an_input(command):
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    Path("text.txt").write_text("Some words.")
    before = snapshot(".")
    assert "is an input of this command" in complaint(*command.split(), "-m", "model.gguf")
    assert snapshot(".") == before


def test_out_is_used_again_and_leaves_other_files_alone():
    write_cases(MATMUL)
    lockstep(*RUN, "--out", "out")
    Path("out/figures").mkdir(exist_ok=True)
    mine = [Path("out", name) for name in ("notes.txt", "mine.html", "figures/mine.png")]
    for path in mine:
        path.write_text("mine")
    lockstep(*RUN, "--out", "out")
    assert [path.read_text() for path in mine] == ["mine"] * 3
