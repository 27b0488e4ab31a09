"""Converted files and perplexity against llama.cpp. `pytest -sv` prints the figures."""

from pathlib import Path

import pytest
from llama_cpp_tools import llama, llama_perplexity
from program import ROOT, lockstep, lockstep_json

pytestmark = pytest.mark.slow

LICENCE = Path("/usr/share/common-licenses/GPL-3")


def check_perplexity(model, weight_type, text, chunks, tolerance, backend="cpu", their_batch=512):
    file = Path("model.gguf")
    flags = ("-m", file, "-f", text, "--chunks", chunks)
    lockstep("convert", "-m", model, "--type", weight_type, "-o", file)
    try:
        theirs, their_error = llama_perplexity(*flags, "-ub", their_batch)
        ours = lockstep_json("perplexity", *flags, "--backend", backend)
    finally:
        file.unlink()
    print(
        f"\n{weight_type} on {backend}: {ours['ppl']:.4f} +/- {ours['standard_error']:.5f}, "
        f"llama.cpp {theirs:.4f} +/- {their_error:.5f}, {ours['ppl'] / theirs - 1:+.4%}"
    )
    assert len(ours["chunks"]) == chunks
    assert ours["ppl"] == pytest.approx(theirs, rel=tolerance)
    assert ours["standard_error"] == pytest.approx(their_error, rel=2 * tolerance)


NEEDS_LICENCE = pytest.mark.skipif(not LICENCE.exists(), reason=f"{LICENCE} is missing")
TOLERANCES = pytest.mark.parametrize(("weight_type", "tolerance"), [("q8_0", 5e-3), ("f32", 5e-4)])


@TOLERANCES
@NEEDS_LICENCE
def test_perplexity_of_real_models_agrees(real_model, weight_type, tolerance, request):
    if (
        "gpt2" in str(real_model)
        and weight_type == "q8_0"
        and "BLAS" in llama("perplexity", "--list-devices")
    ):
        reason = (
            "with BLAS, llama.cpp leaves activations unrounded at batch 512, and rounding them "
            "before GPT-2's output matrix costs 2%; the next two tests compare like with like"
        )
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    check_perplexity(real_model, weight_type, LICENCE, 12, tolerance)


@NEEDS_LICENCE
def test_cpu_agrees_with_their_int8_kernels(real_model):
    """At this batch llama.cpp rounds activations to int8, as cpu does, even if it has BLAS."""
    check_perplexity(real_model, "q8_0", LICENCE, 12, 5e-3, their_batch=16)


@NEEDS_LICENCE
def test_blas_agrees_with_their_blas(real_model):
    """Neither side rounds activations, so a quantised file is held to the tolerance of F32."""
    if "BLAS" not in llama("perplexity", "--list-devices"):
        pytest.skip("this llama.cpp was built without BLAS")
    check_perplexity(real_model, "q8_0", LICENCE, 12, 5e-4, backend="blas")


@TOLERANCES
@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_synthetic_models_load_and_agree(model, weight_type, tolerance):
    check_perplexity(model, weight_type, ROOT / "cases" / "default.txt", 4, tolerance)
