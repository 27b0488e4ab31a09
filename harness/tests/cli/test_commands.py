"""The everyday commands: what they print, and that it means what it says."""

from pathlib import Path

import numpy as np
import pytest
from program import (
    ROOT,
    TINY_VOCABULARY,
    lockstep,
    lockstep_json,
    logits,
    logits_digest,
    random_tokens,
    token_list,
)

TINY = ("-m", "synth:tiny")
TOKENS = random_tokens(70)


def test_tokenize_gives_the_same_tokens_for_a_prompt_and_a_file():
    text = "the tea is hot\n"
    Path("text.txt").write_text(text)
    tokens = lockstep_json("tokenize", *TINY, "-p", text)["tokens"]
    assert 1 < len(tokens) < len(text)
    assert all(type(token) is int for token in tokens)
    assert lockstep_json("tokenize", *TINY, "-f", "text.txt")["tokens"] == tokens


def test_token_ids_are_used_as_given():
    assert lockstep_json("tokenize", *TINY, "--tokens", "514,0,7,7")["tokens"] == [514, 0, 7, 7]


def test_logits_are_a_row_of_float32_for_each_token():
    values = logits("synth:tiny", TOKENS)
    assert values.dtype == np.float32
    assert values.shape == (len(TOKENS), TINY_VOCABULARY)
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(logits("synth:tiny", TOKENS[:5]), values[:5])


@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
@pytest.mark.parametrize("weight_type", ["f32", "q4_0"])
def test_no_setup_changes_the_bits_of_cpu(model, weight_type, info):
    setups = [("-b", 1), ("-b", 9, "-t", 3), ("--reuse", "off"), ("--poison", "on")]
    setups += [("--isa", isa) for isa in info["isas"]]
    expected = logits(model, TOKENS, "--type", weight_type).tobytes()
    for setup in setups:
        assert logits(model, TOKENS, "--type", weight_type, *setup).tobytes() == expected, setup


def test_the_digest_follows_the_logits():
    digest = logits_digest("synth:tiny", TOKENS)
    assert len(bytes.fromhex(digest)) == 16
    assert logits_digest("synth:tiny", TOKENS, "-b", 3, "--kv-type", "f16") == digest
    assert logits_digest("synth:tiny", TOKENS, "--kv-type", "f32") != digest
    assert logits_digest("synth:tiny", [*TOKENS[:-1], TOKENS[-1] ^ 1]) != digest


def test_the_setup_in_effect_is_reported():
    def setup(*flags):
        printed = lockstep_json("logits", *TINY, "--tokens", token_list(TOKENS), *flags)
        return dict(choice.split("=") for choice in printed["setup"].split(","))

    assert setup().items() >= {"backend": "cpu", "batch": "70"}.items()
    assert setup("-b", 16, "-ub", 4, "-t", 3).items() >= {"batch": "4", "threads": "3"}.items()


def test_perplexity_scores_the_last_255_predictions_of_each_512_tokens():
    tokens = random_tokens(2 * 512 + 100)
    losses = []
    for chunk in (tokens[:512], tokens[512:1024]):
        values = logits("synth:tiny", chunk).astype(np.float64)[256:-1]
        losses.append(np.logaddexp.reduce(values, axis=1) - values[np.arange(255), chunk[257:]])
    printed = lockstep_json("perplexity", *TINY, "--tokens", token_list(tokens))
    running = [np.exp(np.mean(losses[:count])) for count in (1, 2)]
    assert printed["predictions"] == 510
    assert printed["ppl"] == pytest.approx(running[-1], rel=1e-9)
    assert printed["chunks"] == pytest.approx(running, rel=1e-9)
    error = running[-1] * np.std(losses, ddof=1) / np.sqrt(510)
    assert printed["standard_error"] == pytest.approx(error, rel=1e-9)


def test_perplexity_prints_its_running_values_and_has_a_text_of_its_own():
    flags = ("perplexity", *TINY, "-c", 32, "--chunks", 3)
    running = lockstep_json(*flags, "-f", ROOT / "cases" / "default.txt")["chunks"]
    assert len(running) == 3
    expected = [f"[{index}] {value:.4f}" for index, value in enumerate(running, 1)]
    assert lockstep(*flags).stdout.splitlines()[:3] == expected


def test_generate_is_greedy():
    prompt = TOKENS[:60]  # The continuation crosses into a second block of the cache.
    flags = ("generate", *TINY, "--tokens", token_list(prompt), "-n", 12, "--ignore-eos")
    printed = lockstep_json(*flags)
    choices = logits("synth:tiny", prompt + printed["tokens"]).argmax(axis=1)
    assert len(printed["tokens"]) == 12
    assert printed["tokens"] == choices[len(prompt) - 1 : -1].tolist()
    assert lockstep(*flags).stdout.splitlines() == printed["text"].splitlines()


def generated(*flags):
    prompt = ("--tokens", token_list(TOKENS[:60]))
    return lockstep_json("generate", *TINY, *prompt, "--ignore-eos", *flags)["tokens"]


def test_a_seed_gives_one_text_in_every_setup():
    flags = ("-n", 20, "--temp", 0.8, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.05)
    first = generated(*flags, "--seed", 1)
    assert generated(*flags, "-s", 1, "-b", 7, "--isa", "scalar", "--devices", "cpu/cpu") == first
    assert generated(*flags, "--seed", 2) != first


@pytest.mark.parametrize("tightest", [("--top-k", 1), ("--top-p", 0), ("--min-p", 1)])
def test_each_filter_can_make_sampling_greedy(tightest):
    greedy = generated("-n", 12)
    assert generated("-n", 12, "--temp", 1) != greedy
    assert generated("-n", 12, "--temp", 1, *tightest) == greedy
    assert "no effect" in lockstep("generate", *TINY, "-p", "a", "-n", 1, *tightest).stderr


def test_generate_goes_past_its_context_with_shifts():
    flags = ("-n", 200, "--temp", 1)
    plain = generated(*flags)
    shifts = (*flags, "-c", 80, "--context-shift")
    shifted = generated(*shifts)
    assert len(shifted) == 200
    assert shifted[:21] == plain[:21]  # 60 + 20 tokens fit.
    assert shifted != plain
    assert generated(*shifts, "--keep", -1) == generated(*shifts, "--keep", 60) != shifted


def test_bench_gives_tokens_a_second():
    printed = lockstep_json("bench", *TINY, "-p", 16, "-n", 4, "-r", 1)
    assert printed["pp"] > 0
    assert printed["tg"] > 0


def test_info_lists_the_backends(info):
    backends = {backend["name"]: backend for backend in info["backends"]}
    for backend in backends.values():
        assert type(backend["built"]) is type(backend["available"]) is bool
        assert backend["built"] or not backend["available"]
    for name, promise in (("cpu", "exact"), ("blas", "bounded")):
        assert backends[name]["available"]
        assert backends[name]["promise"] == promise


def test_info_describes_a_model():
    model = lockstep_json("info", "-m", "synth:135m")["model"]
    smollm2 = {"layers": 30, "width": 576, "heads": 9, "kv_heads": 3, "vocabulary": 49152}
    assert model.items() >= smollm2.items()


def test_info_describes_types_windows_scaling_and_experts():
    def described(name, *flags):
        return lockstep_json("info", "-m", f"synth:{name}", *flags)["model"]

    plain = described("tiny", "--type", "q4_0")
    assert sum(plain["types"].values()) == plain["parameters"]
    assert max(plain["types"], key=plain["types"].get) == "q4_0"
    assert plain["rope"]["scaling"] == "none"
    assert not {"window", "experts"} & plain.keys()
    assert "rope" not in described("tiny-gpt2")
    assert described("tiny-mistral")["window"] > 0
    assert described("tiny-llama3")["rope"]["divisors"]
    assert described("tiny-yarn")["rope"]["scaling"] == "yarn"
    experts = described("tiny-mixtral")["experts"]
    assert experts == {"count": 5, "chosen": 2, "width": 96, "normalised": True}


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        (("--temp", 0, "--top-k", 5), "--top-k has no effect"),
        (("-c", 10**6), "cut to the model's context"),
        (("--devices", "cpu", "-ncmoe", 1), "the model has no experts"),
    ],
)
def test_a_flag_that_does_nothing_gets_a_note(flags, note):
    words = ("generate", "-m", "synth:tiny", "--tokens", "1,2", "-n", 1)
    assert note in lockstep(*words, *flags).stderr
    assert note not in lockstep(*words).stderr


def test_convert_says_when_llama_cpp_will_compute_another_model():
    def note(name):
        return lockstep("convert", "-m", f"synth:{name}", "-o", "out.gguf").stderr

    assert "ignores the sliding window" in note("tiny-mistral")
    assert "another model" not in note("tiny-mixtral")
