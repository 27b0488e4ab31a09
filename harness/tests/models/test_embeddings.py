"""BERT as an embedding model: against `transformers`, and in each command."""

import json
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from llama_adapter import ADAPTER, LLAMA, flags_of, needs_adapter
from program import (
    CHECK_FAILED,
    ROOT,
    complaint,
    explain,
    lockstep,
    lockstep_json,
    random_tokens,
    results_of,
    write_cases,
)

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import BERT, VOCABULARY

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = [random_tokens(count, VOCABULARY) for count in (1, 5, 64, 65, 512, 2)]
POOLINGS = {
    "mean_tokens": lambda states: states.mean(axis=0),
    "cls_token": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def write_inputs(inputs):
    Path("inputs.jsonl").write_text("".join(json.dumps({"tokens": ids}) + "\n" for ids in inputs))
    return ("-f", "inputs.jsonl")


def embeddings(model, *flags):
    lockstep("embed", "-m", model, "-o", "embeddings.npy", *flags)
    return np.load("embeddings.npy")


def sentence_transformer(pooling, *more):
    folder = write_checkpoint(Path("model"), BERT)
    modules = [
        {"path": f"{index}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for index, kind in enumerate(("Transformer", "Pooling", *more))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("more", [(), ("Normalize",)], ids=["plain", "normalised"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_random_model_agrees_with_float64(pooling, more, info):
    float64 = pytest.importorskip("outside.float64")
    folder = sentence_transformer(
        {f"pooling_mode_{name}": name == pooling for name in POOLINGS}, *more
    )
    expected = np.array([*map(POOLINGS[pooling], float64.reference_states(folder, INPUTS))])
    expected = unit(expected) if more else expected
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    for backend in (one["name"] for one in info["backends"] if one["available"]):
        for model in (folder, "model.gguf"):
            found = embeddings(model, *write_inputs(INPUTS), "--backend", backend)
            assert np.abs(found - expected).max() < 2e-6 * np.abs(expected).max()


def test_older_names_of_tensors_give_the_same_bits():
    def older(name):
        name = name.replace("LayerNorm.weight", "LayerNorm.gamma")
        return "bert." + name.replace("LayerNorm.bias", "LayerNorm.beta")

    weights = {older(name): values for name, values in random_weights(BERT).items()}
    weights["cls.predictions.bias"] = np.zeros(VOCABULARY, np.float32)
    folders = (write_checkpoint(Path("old"), BERT, weights), write_checkpoint(Path("new"), BERT))
    old, new = (embeddings(folder, "--tokens", "1,2,3") for folder in folders)
    assert old.tobytes() == new.tobytes()


@pytest.mark.parametrize(
    ("pooling", "more", "cause"),
    [
        ({"pooling_mode_max_tokens": True}, (), "got max_tokens"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, (), "got cls_token, "),
        ({"pooling_mode": "mean"}, ("Dense",), "got Transformer, Pooling, Dense"),
    ],
)
def test_what_would_give_other_embeddings_is_refused(pooling, more, cause):
    assert cause in complaint("embed", "-m", sentence_transformer(pooling, *more), "--tokens", 1)


def test_no_batch_changes_a_bit():
    words = ("embed", "-m", "synth:tiny-bert", *write_inputs(INPUTS * 50))
    reports = [lockstep_json(*words, "-b", batch) for batch in (1, 70, 4096)]
    assert len({report["digest"] for report in reports}) == 1
    assert reports[0]["shape"] == [300, 128]


def test_each_line_of_a_text_is_an_input():
    Path("lines.txt").write_bytes(b"\xef\xbb\xbfone line\r\n\r\n  \r\nand another\r\n")
    alone = [embeddings("synth:tiny-bert", "-p", line)[0] for line in ("one line", "and another")]
    assert np.array_equal(embeddings("synth:tiny-bert", "-f", "lines.txt"), alone)


@pytest.mark.parametrize("command", ["logits", "perplexity", "generate", "gradients"])
def test_a_command_that_needs_logits_says_so(command):
    assert "is an embedding model" in complaint(
        command, "-m", "synth:tiny-bert", "--tokens", "1,2,3"
    )


def test_a_decoder_has_no_embedding():
    assert "is not an embedding model" in complaint("embed", "-m", "synth:tiny", "-p", "tea")


def test_a_sweep_gives_the_cosine_and_checks_every_layer():
    report = lockstep_json("sweep", "-m", "synth:tiny-bert", "--backend", "cpu,blas", "--chunks", 4)
    for result in report["results"]:
        assert "perplexity" not in result
        assert "layer" in {check["name"] for check in result["checks"]}
    (widest,) = results_of(report, backend="blas", batch=512)
    assert 0.999999 < widest["drift"]["cosine"] <= 1


def test_a_sweep_in_which_no_inputs_share_a_batch_is_refused():
    words = ("sweep", "-m", "synth:tiny-bert", *write_inputs([INPUTS[4][:300]] * 2))
    assert "add a size of 600" in complaint(*words)
    assert len(lockstep_json(*words, "-b", "1,600")["results"]) == 2


def test_a_cut_input_keeps_its_closing_token():
    def digests(inputs, *flags):
        words = ("sweep", "-m", "synth:tiny-bert", *write_inputs(inputs), "-b", 4, *flags)
        return [result["digest"] for result in lockstep_json(*words)["results"]]

    assert digests([[1, 2, 3, 4, 5]], "-c", 3) == digests([[1, 2, 5]])


def test_the_ops_of_an_embedding_model_become_cases():
    report = lockstep_json("run", "--ops-of", "synth:tiny-bert", "--backend", "cpu", "-b", 2)
    assert {"matmul", "layer_norm"} <= {one["case"].split("/")[0] for one in report["results"]}


@pytest.mark.parametrize(
    ("file", "settings", "words"),
    [
        ("tokenizer_config.json", {"truncation_side": "left"}, "at its start"),
        ("config_sentence_transformers.json", {"truncate_dim": 16}, "first 16 values"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "lower case"),
    ],
)
def test_what_sentence_transformers_does_around_the_model_is_named(file, settings, words):
    folder = sentence_transformer({"pooling_mode": "mean"})
    (folder / file).write_text(json.dumps(settings))
    assert words in lockstep("embed", "-m", folder, "--tokens", 1).stderr


def test_settings_that_override_the_folders_are_refused():
    folder = sentence_transformer({"pooling_mode": "mean"})
    settings = {"tokenizer_args": {"model_max_length": 16}}
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
    assert "tokenizer_args" in complaint("embed", "-m", folder, "--tokens", 1)


def test_a_classifier_is_refused_as_one():
    weights = random_weights(BERT) | {"classifier.bias": np.zeros(2, np.float32)}
    folder = write_checkpoint(Path("model"), BERT, weights)
    assert "a task's head" in complaint("embed", "-m", folder, "--tokens", 1)


SWAPPING_ENGINE = """#!{python}
import json, subprocess, sys
with subprocess.Popen(["{adapter}"], stdin=subprocess.PIPE, text=True) as engine:
    for request in map(json.loads, sys.stdin):
        if request["request"] == "load":
            request["model"] = "{model}"
        print(json.dumps(request), file=engine.stdin, flush=True)
"""


@needs_adapter
@pytest.mark.parametrize(("token", "status"), [(7, CHECK_FAILED), (8, 0)])
def test_one_wrong_embedding_late_in_the_input_is_found(token, status):
    weights = random_weights(BERT)
    lockstep("convert", "-m", write_checkpoint(Path("right"), BERT, weights), "-o", "right.gguf")
    weights["embeddings.word_embeddings.weight"][7] *= -1
    lockstep("convert", "-m", write_checkpoint(Path("wrong"), BERT, weights), "-o", "wrong.gguf")
    engine = Path("engine.py").resolve()
    model = Path("wrong.gguf").resolve()
    engine.write_text(SWAPPING_ENGINE.format(python=sys.executable, adapter=ADAPTER, model=model))
    engine.chmod(0o755)
    inputs = write_inputs([[1, 2, 3, 4]] * 9 + [[1, token, 4]])
    words = ("sweep", "-m", "right.gguf", *inputs, "--engine", f"exec:{engine}", "-b", "1,8")
    lockstep(*words, "-t", 1, status=status)


def test_explain_finds_a_library_that_is_wrong_in_a_batch(cblas):
    words = ("-m", "synth:tiny-bert", *write_inputs(INPUTS[1:3]), "--backend", "blas")
    words += ("--a", "batch=1", "--b", "batch=69")
    found = explain(*words, "--blas-library", cblas("drifting"))
    assert (found["verdict"], found["embeddings"]["cosine"] > 0.999999) == ("rounding", True)


def test_a_golden_notices_other_pooling():
    folder = sentence_transformer({"pooling_mode": "mean"})
    write_cases({"name": "bert", "model": str(folder), "sequences": [9, 5]})
    lockstep("golden", "update", "cases.json", "--golden", "golden")
    report = lockstep_json("run", "cases.json", "--golden", "golden")
    assert {result["golden"]["state"] for result in report["results"]} == {"matched"}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "cls"}))
    lockstep("run", "cases.json", "--golden", "golden", status=CHECK_FAILED)


@pytest.fixture(scope="module")
def minilm():
    try:
        huggingface_hub.hf_hub_download(MINILM, "config.json")
    # Transport errors share no base class: each version of the hub has another HTTP client.
    except Exception as error:
        pytest.skip(f"cannot download {MINILM}: {error}")
    return f"hf:{MINILM}"


def test_the_real_model_gives_what_sentence_transformers_does(minilm):
    """That library cuts at 256 tokens, takes the mean, and normalises."""
    float64 = pytest.importorskip("outside.float64")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(MINILM)
    text = (ROOT / "cases" / "default.txt").read_text()
    texts = ["This is an example sentence", "Déjà vu in 東京!", text.replace("\n", " ")]
    Path("texts.txt").write_text("\n".join(texts))
    done = lockstep("embed", "-m", minilm, "-f", "texts.txt", "-o", "found.npy")
    assert done.stderr == f"{minilm} takes 256 tokens of an input, so longer ones are cut.\n"
    inputs = tokenizer(texts, truncation=True, max_length=256)["input_ids"]
    expected = unit(
        np.array([rows.mean(axis=0) for rows in float64.reference_states(MINILM, inputs)])
    )
    assert np.abs(np.load("found.npy") - expected).max() < 1e-6


@needs_adapter
def test_the_real_model_passes_in_llama_cpp(minilm):
    report = lockstep_json("sweep", "-m", minilm, *flags_of(LLAMA), "-b", "1,512", "--chunks", 3)
    for result in report["results"]:
        assert {"layer", "envelope"} <= {check["name"] for check in result["checks"]}
