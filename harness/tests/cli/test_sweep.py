"""`sweep`: its rows, and its figures against `perplexity` and against numpy on `logits`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from program import (
    PROGRAM,
    distinct,
    lockstep,
    lockstep_json,
    logits,
    random_tokens,
    results_of,
    token_list,
)

CHUNK, CHUNKS = 48, 5
TOKENS = random_tokens(CHUNK * CHUNKS + 7)
MODEL = ("-m", "synth:tiny", "--type", "q4_0")
INPUT = (*MODEL, "--tokens", token_list(TOKENS), "-c", CHUNK)


def sweep(*flags):
    return lockstep_json("sweep", *INPUT, *flags)


def scored_logits(*flags):
    """The second half of each chunk, without the last token, which has nothing to predict."""
    chunks = np.reshape(TOKENS[: CHUNK * CHUNKS], (CHUNKS, CHUNK))
    rows = [logits("synth:tiny", chunk, "--type", "q4_0", *flags) for chunk in chunks]
    values = np.concatenate([chunk[CHUNK // 2 : -1] for chunk in rows]).astype(np.float64)
    return values, chunks[:, CHUNK // 2 + 1 :].ravel()


def log_softmax(values):
    return values - np.logaddexp.reduce(values, axis=1, keepdims=True)


def test_every_cpu_row_has_the_same_bits(info):
    report = sweep("-b", "1,3,48,100", "-t", "1,3", "--isa", ",".join(info["isas"]))
    assert len(report["results"]) == 4 * 2 * len(info["isas"])
    assert len(distinct(report["results"], "digest")) == 1
    for result in report["results"]:
        drift = result["drift"]
        assert drift["differing"] == drift["kl_max"] == drift["flips"] == 0
        assert drift["verdict"] == "identical"
        assert result["perplexity"] == report["results"][0]["perplexity"]


def test_a_batch_longer_than_a_chunk_packs_chunks(cblas):
    """This library's order follows the shape, so a batch capped at a chunk would show."""
    flags = ("--backend", "blas", "--blas-library", cblas("drifting"))
    report = sweep("-b", f"{CHUNK},{CHUNK + 1},{2 * CHUNK}", *flags)
    assert distinct(report["results"], "batch") == {CHUNK, CHUNK + 1, 2 * CHUNK}
    assert len(distinct(report["results"], "digest")) == 3
    assert not any("batch" in note for note in report["summary"]["notes"])


def test_a_batch_longer_than_the_text_is_reported():
    report = sweep("-b", "1000")
    assert distinct(report["results"], "batch") == {CHUNK * CHUNKS}
    assert any("1000" in note and "240" in note for note in report["summary"]["notes"])
    assert "batch 1000" in lockstep("sweep", *INPUT, "-b", "1000").stdout


def test_a_row_is_what_its_setup_gives_alone():
    for result in sweep("-b", "1,16,100,144", "--backend", "cpu,blas", "-t", 1)["results"]:
        flags = ("-b", result["setup"]["batch"], "--backend", result["setup"]["backend"], "-t", 1)
        alone = lockstep_json("perplexity", *INPUT, *flags)
        figures = result["perplexity"]
        assert figures["value"] == alone["ppl"]
        assert figures["standard_error"] == alone["standard_error"]
        assert [chunk["running"] for chunk in figures["chunks"]] == alone["chunks"]
        assert sweep(*flags)["results"][0]["digest"] == result["digest"]


def test_the_figures_agree_with_numpy(cblas):
    """This library's bits do not depend on the shape, so `logits` sees those of the sweep."""
    library = ("--blas-library", cblas("right"))
    report = sweep("-b", 16, "--backend", "cpu,blas", *library)
    (result,) = results_of(report, backend="blas")
    reference, targets = scored_logits("--backend", "cpu")
    values, _ = scored_logits("--backend", "blas", *library)

    log_p, log_q = log_softmax(reference), log_softmax(values)
    divergence = np.sum(np.exp(log_p) * (log_p - log_q), axis=1)
    flipped = values.argmax(axis=1) != reference.argmax(axis=1)
    second, best = np.sort(reference[flipped], axis=1)[:, -2:].T
    assert flipped.any(), "the input must flip a token for the count to be tested"
    expected = {
        "rows": len(values),
        "values": values.size,
        "differing": np.sum(values != reference),
        "max_absolute": np.max(np.abs(values - reference)),
        "relative": np.linalg.norm(values - reference) / np.linalg.norm(reference),
        "kl_mean": divergence.mean(),
        "kl_max": divergence.max(),
        "flips": flipped.sum(),
        "flip_margin": np.max(best - second),
    }
    assert {key: result["gap"][key] for key in expected} == pytest.approx(expected, rel=1e-6)

    rows = np.arange(len(targets))
    losses = -log_q[rows, targets]
    changes = losses + log_p[rows, targets]
    error = changes.std(ddof=1) / np.sqrt(len(changes))
    change = result["gap"]["loss_change"]
    assert change["mean"] == pytest.approx(changes.mean(), rel=1e-6)
    assert change["standard_error"] == pytest.approx(error, rel=1e-6)
    assert result["gap"]["verdict"] in {"rounding", "precision"}
    alone = [chunk["alone"] for chunk in result["perplexity"]["chunks"]]
    assert alone == pytest.approx(np.exp(losses.reshape(CHUNKS, -1).mean(axis=1)), rel=1e-9)


def test_drift_gap_and_accuracy_are_kept_apart(cblas):
    flags = ("--backend", "cpu,blas", "--blas-library", cblas("drifting"), "--kv-type", "f32")
    report = sweep("-b", "2,1", "--accuracy", *flags)
    (first,) = results_of(report, backend="blas", batch=1)
    (second,) = results_of(report, backend="blas", batch=2)
    assert first["gap"]["against"].startswith("backend=cpu,batch=1,")
    assert second["drift"]["against"].startswith("backend=blas,batch=1,")
    assert second["accuracy"]["against"] == "float64"
    assert len(second["drift"]["by_layer"]) == 3
    assert second["drift"]["by_position"]["positions"] == list(range(CHUNK // 2, CHUNK - 1))
    # Only cpu rounds activations to int8, which dwarfs the rounding of float32.
    assert 0 < second["drift"]["relative"] < 1e-5
    assert 0 < second["accuracy"]["relative"] < 1e-5
    assert first["gap"]["relative"] > 1e-3


def test_the_tables_show_each_row():
    flags = ("-b", "1,16", "--backend", "cpu,blas", "-t", 1)
    printed = lockstep("sweep", *INPUT, *flags).stdout
    rows = [line.split()[:3] for line in printed.splitlines()]
    for result in sweep(*flags)["results"]:
        figures = result["perplexity"]
        assert [
            str(result["setup"]["batch"]),
            result["digest"][:16],
            f"{figures['value']:.6f}",
        ] in rows
        assert all(f"{chunk['running']:.5f}" in printed for chunk in figures["chunks"])


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("-f", "valley.txt"), "valley.txt"),
        (("-p", "No two surveys agreed."), "a prompt"),
        (("--tokens", token_list(TOKENS)), "token ids"),
        ((), "s own text"),
    ],
)
def test_the_overview_names_the_input(flags, named):
    Path("valley.txt").write_text("The valley was measured three times.")
    lockstep("sweep", *MODEL, *flags, "-c", 8, "--chunks", 1, "-b", 4, "--out", "results")
    (line,) = re.findall(r"Input: (.*)</p>", Path("results/index.html").read_text())
    assert named in line


def peak_mebibytes(*words):
    """Measured from a small process, since a child starts from the peak of its parent."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", script, PROGRAM, *map(str, words)]
    return int(subprocess.check_output(command)) / 1024


@pytest.mark.parametrize("batches", ["32,128", "192,320,448"], ids=["nested", "coprime"])
def test_memory_does_not_grow_with_the_number_of_chunks(batches, tmp_path):
    """The further chunks have 6 MiB of logits and 9 MiB of layer outputs, for each setup."""
    text = tmp_path / "text.txt"
    text.write_text("0123456789" * 700)
    flags = ("sweep", *MODEL, "-f", text, "-c", 64, "-b", batches, "--backend", "cpu", "-t", 1)
    assert peak_mebibytes(*flags, "--chunks", 108) < peak_mebibytes(*flags, "--chunks", 14) + 4
