"""Offload, several devices, the plan's switches and the dequantised-weight cache, as flags."""

import pytest
from program import (
    complaint,
    distinct,
    explain,
    finding,
    lockstep,
    lockstep_json,
    logits_digest,
    random_tokens,
)

TOKENS = random_tokens(70)
BENCH = ("bench", "-p", "32", "-n", "0", "-r", "1")


@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_llama_cpp_spellings_change_no_bit(model):
    expected = logits_digest(model, TOKENS, "--fusion", "off")
    for flags in (
        "-dev cpu -ngl 1 -b 1",
        "-dev cpu,cpu -ngl 99 -ts 3,1",
        "-dev cpu/cpu/cpu -sm row -ts 0/0.3/0.7 -mg 2 -b 3",
        "-dev cpu/cpu -sm none -mg 1 -ngl -1",
    ):
        assert logits_digest(model, TOKENS, *flags.split()) == expected, flags


def test_a_sweep_records_what_was_in_effect():
    words = ["sweep", "-m", "synth:tiny", "-c", "32", "--chunks", "1", "-b", "4"]
    report = lockstep_json(*words, "--backend", "cpu", "--devices", "cpu/cpu", "-ngl", "0,1,2,3")
    assert [result["setup"]["gpu-layers"] for result in report["results"]] == [0, 1, 2, 3]
    assert {result["setup"]["tensor-split"] for result in report["results"]} == {"1/1"}
    assert len(distinct(report["results"], "digest")) == 1

    report = lockstep_json(*words, "--backend", "cpu", "--streams", "on,off")
    assert len(report["results"]) == 1
    assert any("streams=off had no effect" in note for note in report["summary"]["notes"])


def test_bench_shows_where_the_model_lies():
    plan = lockstep_json(*BENCH, "-m", "synth:tiny", "-dev", "cpu/cpu", "-ngl", "2")["plan"]
    layers = {name: device["layers"] for name, device in plan["devices"].items()}
    assert layers == {"cpu": [0], "cpu#1": [1], "cpu#2": [2]}
    assert plan["transfers"] == 7

    plan = lockstep_json(*BENCH, "-m", "synth:tiny", "--backend", "blas")["plan"]
    assert "rms_norm" in plan["fallbacks"]["blas"]
    assert "matmul" not in plan["fallbacks"]["blas"]


def test_experts_are_cached_too_and_keep_their_bits():
    model = ("-m", "synth:tiny-lfm2moe", "--type", "q8_0", "--backend", "blas")
    cache = ("--dequant-cache", "1G")
    planned = lockstep_json(*BENCH, *model, *cache)["plan"]["devices"]["cpu"]
    assert planned["dequantised"] > 3 * planned["weights"]
    logits = ("logits", *model, "--tokens", "1,2,3,4,5")
    assert lockstep_json(*logits, *cache)["digest"] == lockstep_json(*logits)["digest"]


def test_the_cache_keeps_to_its_budget_and_never_copies_f32():
    def bench(model, weights, budget):
        words = ["-m", model, "--type", weights, "--backend", "blas", "--dequant-cache", budget]
        return lockstep_json(*BENCH, *words)

    mebibyte = 1 << 20
    without, cached = (bench("synth:135m", "q8_0", budget) for budget in ("0", "64M"))
    assert 63 * mebibyte < cached["plan"]["devices"]["cpu"]["dequantised"] <= 64 * mebibyte
    assert 60 * mebibyte < cached["resident"] - without["resident"] < 68 * mebibyte
    assert bench("synth:tiny", "f32", "1G")["plan"]["devices"]["cpu"]["dequantised"] == 0


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--devices gpu", "expected cpu or cuda:N"),
        ("--devices cpu/cuda:0", "of one kind"),
        ("--devices cpu/cpu -ts 1/2/3", "has 3 shares"),
        ("--devices cpu/cpu -ts 0/0", "every share is zero"),
        ("--devices cpu/cpu -ts 1/nan", "a share for each device"),
        ("--devices cpu/cpu -mg 2", "main-gpu: expected 0 to 1"),
        ("--devices cpu -ngl -2", "--gpu-layers"),
        ("-sm rows", 'did you mean "row"'),
        ("--dequant-cache 1.5G", "a size such as"),
    ],
)
def test_slips_are_named(flags, expected):
    assert expected in complaint("logits", "-m", "synth:tiny", "--tokens", "1", *flags.split())


def test_gpu_layers_ask_for_a_gpu_unless_a_backend_is_named(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    words = ["logits", "-m", "synth:tiny", "--tokens", "1"]
    lockstep(*words, "-ngl", "2", status=3)
    lockstep(*words, "-ngl", "0")
    lockstep("explain", *words[1:], "--a", "batch=1", "--b", "devices=cuda:0", status=3)
    lockstep("sweep", "-m", "synth:tiny", "-c", "32", "-ngl", "0,1,2", status=3)
    assert "gpu-layers=2 has no effect" in lockstep(*words, "-ngl", "2", "--backend", "cpu").stderr


def test_explain_follows_a_library_into_its_shares_of_rows():
    words = ["-m", "synth:tiny", "-c", "24", "--backend", "blas", "-dev", "cpu/cpu", "-sm", "row"]
    found = explain(*words, "--a", "fusion=on", "--b", "fusion=off")
    assert found["verdict"] == "identical"
    assert "alone" not in finding(found, "Note")
