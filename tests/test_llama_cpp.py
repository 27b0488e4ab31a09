"""Converted files and perplexity against llama.cpp. `pytest -s` prints the figures."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from program import ROOT, lockstep, lockstep_json

pytestmark = pytest.mark.slow

LICENCE = Path("/usr/share/common-licenses/GPL-3")
LLAMA_PERPLEXITY = shutil.which(os.environ.get("LLAMA_PERPLEXITY", "llama-perplexity"))


def llama_perplexity(model, text, chunks):
    if LLAMA_PERPLEXITY is None:
        pytest.skip("llama-perplexity is neither on PATH nor at $LLAMA_PERPLEXITY")
    flags = ["-m", model, "-f", text, "-c", "512", "-b", "512", "--chunks", str(chunks)]
    done = subprocess.run(
        [LLAMA_PERPLEXITY, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == 0, done.stdout
    assert f"[{chunks}]" in done.stdout
    value, error = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", done.stdout).groups()
    return float(value), float(error)


def check_perplexity(label, model, weight_type, text, chunks, tolerance):
    file = Path("model.gguf")
    lockstep("convert", "-m", model, "--type", weight_type, "-o", file)
    try:
        theirs, their_error = llama_perplexity(file, text, chunks)
        ours = lockstep_json("perplexity", "-m", file, "-f", text, "--chunks", chunks)
    finally:
        file.unlink()
    print(
        f"\n{label} {weight_type}: {ours['ppl']:.4f} +/- {ours['standard_error']:.5f}, "
        f"llama.cpp {theirs:.4f} +/- {their_error:.5f}, {ours['ppl'] / theirs - 1:+.4%}"
    )
    assert len(ours["chunks"]) == chunks
    assert ours["ppl"] == pytest.approx(theirs, rel=tolerance)
    assert ours["standard_error"] == pytest.approx(their_error, rel=2 * tolerance)


TOLERANCES = pytest.mark.parametrize(("weight_type", "tolerance"), [("q8_0", 5e-3), ("f32", 5e-4)])


@TOLERANCES
@pytest.mark.skipif(not LICENCE.exists(), reason=f"{LICENCE} is missing")
def test_perplexity_of_real_models_agrees(real_model, weight_type, tolerance):
    check_perplexity(real_model.parent.parent.name, real_model, weight_type, LICENCE, 12, tolerance)


@TOLERANCES
@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_synthetic_models_load_and_agree(model, weight_type, tolerance):
    check_perplexity(model, model, weight_type, ROOT / "cases" / "default.txt", 4, tolerance)
