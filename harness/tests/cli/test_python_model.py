"""lockstep.Model, against the commands that it stands for."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from program import ROOT, lockstep_json, random_tokens, token_list

import lockstep

BERT = "synth:tiny-bert"


def saved(*words):
    lockstep_json(*words, "-o", "out.npy")
    return np.load("out.npy")


@pytest.mark.parametrize("name", ["synth:tiny", "synth:tiny-qwen35", "synth:tiny-gemma3"])
def test_logits_have_the_commands_bits_whatever_came_before(name):
    ids = random_tokens(200)
    expected = saved("logits", "-m", name, "--type", "q8_0", "--tokens", token_list(ids))
    with lockstep.Model(name, type="q8_0", batch=48) as model:
        results = [model.logits(ids[:length]) for length in (1, 70, 200, 3, 129)]
    for result in results:
        assert result.dtype == np.float32
        assert result.tobytes() == expected[: len(result)].tobytes()
    assert [len(result) for result in results] == [1, 70, 200, 3, 129]


def test_logprobs_are_the_log_softmax_at_each_next_token():
    model = lockstep.Model("synth:tiny", batch=7)
    text = "the tea is hot, and Déjà vu 🍵 \n" * 2
    ids = model.tokenize(text)
    assert ids.tolist() == lockstep_json("tokenize", "-m", "synth:tiny", "-p", text)["tokens"]
    logits = model.logits(ids).astype(np.float64)[:-1]
    expected = logits[np.arange(len(logits)), ids[1:]] - np.log(np.exp(logits).sum(axis=1))
    np.testing.assert_allclose(model.logprobs(ids), expected, rtol=0, atol=1e-10)
    assert model.logprobs(ids[:1]).shape == (0,)


def test_embeddings_have_the_commands_bits_alone_and_together():
    texts = [f"the tea is hot {'and cold ' * (count % 5)}{count}" for count in range(300)]
    Path("texts.txt").write_text("\n".join(texts))
    expected = saved("embed", "-m", BERT, "-f", "texts.txt")
    model = lockstep.Model(BERT)
    assert model.embed(texts[4:5]).tobytes() == expected[4].tobytes()
    assert model.embed(texts).tobytes() == expected.tobytes()
    assert model.embed([model.tokenize(texts[9])]).tobytes() == expected[9].tobytes()
    assert model.embed([]).shape == (0, expected.shape[1])
    with pytest.warns(UserWarning, match="cut"):
        model.embed(["tea " * 5000])


def test_a_librarys_embeddings_do_not_follow_earlier_calls():
    model = lockstep.Model(BERT, backend="blas", batch=8)
    inputs = [[5 + index] * (1 + index % 7) for index in range(30)]
    before = model.embed(inputs)
    model.embed([[5] * 512])
    assert model.embed(inputs).tobytes() == before.tobytes()


def test_closed_standard_streams_and_a_fork_do_no_harm():
    script = """
import os, numpy, lockstep
for stream in range(3):
    os.close(stream)
model = lockstep.Model("synth:tiny")
if os.fork() == 0:
    try:
        model.logits([1])
    except RuntimeError:
        model.close()
        os._exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
numpy.save("own.npy", model.logits([1, 2]))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert np.array_equal(
        np.load("own.npy"), saved("logits", "-m", "synth:tiny", "--tokens", "1,2")
    )


def test_threads_get_their_own_answers():
    model = lockstep.Model("synth:tiny")
    inputs = [[token] * (token + 1) for token in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.logits, inputs))
    assert all(np.array_equal(a, model.logits(ids)) for a, ids in zip(results, inputs, strict=True))


@pytest.mark.parametrize(
    ("method", "argument", "error", "words"),
    [
        ("logits", "text", TypeError, "tokenize"),
        ("logits", [[1, 2]], TypeError, "one sequence of integer"),
        ("logits", [1.0], TypeError, "integer token ids"),
        ("logits", np.ones((2, 1), int), TypeError, r"shape \(2, 1\)"),
        ("logits", [True], TypeError, "bools"),
        ("embed", {"input_ids": [[1]]}, TypeError, "got dict"),
        ("logits", [], ValueError, "no tokens"),
        ("logits", [-1], ValueError, "a token id"),
        ("logprobs", [1, 515], ValueError, "outside the vocabulary"),
        ("logprobs", [1] * 100_000, ValueError, "passes the context"),
        ("tokenize", b"bytes", TypeError, "expected a string"),
        ("tokenize", "\ud800", ValueError, "surrogate"),
        ("embed", "text", TypeError, "a list of texts"),
        ("embed", ["text"], ValueError, "not an embedding model"),
    ],
    ids=range(14),
)
def test_a_wrong_argument_says_what_was_expected_and_leaves_the_model_whole(
    method, argument, error, words
):
    model = lockstep.Model("synth:tiny")
    before = model.logits([1, 2])
    with pytest.raises(error, match=words):
        getattr(model, method)(argument)
    assert np.array_equal(model.logits([1, 2]), before)


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("missing.gguf", {}, ValueError, "missing.gguf"),
        ("synth:tiny", {"thread": 2}, ValueError, "--threads"),
        ("synth:tiny", {"threads": [2]}, TypeError, "threads: expected"),
        ("synth:tiny", {"model": BERT}, TypeError, "no option"),
        ("synth:tiny", {"engine": "llama.cpp"}, ValueError, "engine"),
        ("synth:tiny", {"backend": "cuda"}, RuntimeError, "NVIDIA|CUDA|GPU"),
    ],
)
def test_a_model_that_cannot_start_says_why(name, options, error, words, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(error, match=words):
        lockstep.Model(name, **options)


def test_an_engine_that_dies_is_an_error_and_nothing_is_left_open():
    descriptors = set(Path("/proc/self/fd").iterdir())
    model = lockstep.Model("synth:tiny")
    os.kill(model._process.pid, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="status -9"):
        model.logits([1])
    with pytest.raises(RuntimeError, match="closed"):
        model.logits([1])
    assert lockstep.Model("synth:tiny").vocabulary == 515
    assert set(Path("/proc/self/fd").iterdir()) == descriptors


def test_the_manuals_example_runs_and_dir_lists_its_names(capsys):
    manual = (ROOT / "docs" / "reference" / "python.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert ", 515) -" in capsys.readouterr().out
    assert {"Model", "record", "sweep"} <= set(dir(lockstep))
