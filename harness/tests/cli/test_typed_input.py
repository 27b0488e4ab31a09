"""Forms that people type do what they plainly mean."""

import shutil
from pathlib import Path

import pytest
from program import (
    MODEL,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    logits_digest,
    write_cases,
)

SWEEP = ("sweep", "-m", "synth:tiny", "-c", 16, "--chunks", 1)


def test_a_tilde_is_the_home_folder_in_flags_setups_and_case_files(
    cblas, monkeypatch, without_pages
):
    Path("home").mkdir()
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    shutil.copy(cblas("right"), "home/libmine.so")
    lockstep("convert", "-m", "synth:tiny", "--output=~/tiny.gguf")
    lockstep(*SWEEP, "--setup", "backend=blas,blas-library=~/libmine.so", "--out=~/results")
    setups = {"backend": "blas", "blas-library": "~/libmine.so", "batch": 4}
    lockstep("run", write_cases(MODEL | {"model": "~/tiny.gguf"}, setups=setups))
    assert Path("home/results/results.json").exists()
    assert not Path("~").exists()


def test_a_tilde_in_a_prompt_stays():
    assert len(lockstep_json("tokenize", "-m", "synth:tiny", "-p", "~/")["tokens"]) <= 3


@pytest.mark.parametrize("tokens", ["[1, 2, 3]", "1 2 3", " 1 ,2, 3\n"])
def test_token_ids(tokens):
    printed = lockstep_json("logits", "-m", "synth:tiny", "--tokens", tokens)
    assert printed["digest"] == logits_digest("synth:tiny", [1, 2, 3])


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        *((typed, {1, 16}) for typed in ("1, 16", "[1, 16]", "1 16", "1,16,")),
        *((typed, {1, 2, 3, 4, 9}) for typed in ("1-4,9", "1 - 4, 9")),
    ],
)
def test_batch_sizes(batches, expected):
    assert distinct(lockstep_json(*SWEEP, "-b", batches)["results"], "batch") == expected


def test_a_range_that_runs_backwards_is_refused():
    assert "at least 4" in complaint(*SWEEP, "-b", "4-1")


@pytest.mark.parametrize("command", ["sweep", "perplexity"])
def test_a_short_prompt_is_one_chunk_unless_a_size_is_given(command):
    words = (command, "-m", "synth:tiny", "--tokens", "1,2,3,4,5,6,7,8,9,10")
    printed = lockstep_json(*words)
    assert (printed["results"][0]["perplexity"] if command == "sweep" else printed)[
        "predictions"
    ] == 4
    assert "too few" in complaint(*words, "-c", 16)


def test_a_folder_of_gguf_files_is_answered_with_their_names():
    Path("models").mkdir()
    lockstep("convert", "-m", "synth:tiny", "-o", "models/tiny.gguf")
    assert complaint("logits", "-m", "models", "--tokens", 1).endswith("name one of tiny.gguf")
