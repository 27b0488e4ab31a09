"""llama.cpp's own options and flags, its tokenizer, and its embedding models."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import rename_architecture, write_bert
from llama_adapter import LLAMA, flags_of, needs_adapter
from program import (
    CHECK_FAILED,
    axes_of,
    complaint,
    explain,
    lockstep,
    lockstep_json,
    logits,
    results_of,
    write_cases,
)

from lockstep.trace import read_trace

pytestmark = needs_adapter

TINY = ("-m", "synth:tiny", "--type", "f32", *flags_of(LLAMA))


@pytest.mark.parametrize(
    "side",
    ["kv-type=q8_0", "kv-type=q4_0", "engine.cache-type-k=q8_0", "engine.cache-type-v=q5_1"],
)
def test_a_quantised_cache_is_a_precision_of_the_first_attention(side):
    found = explain(*TINY, "-c", 40, "--a", "batch=40", "--b", side)
    assert (found["verdict"], found["cause"]["op"], found["cause"]["layer"]) == (
        "precision",
        "attention",
        0,
    )


def test_a_fault_on_a_quantised_cache_is_still_a_bug(faults):
    words = (*TINY, "-c", 32, "--kv-type", "q8_0", *flags_of(faults("heads")))
    found = explain(*words, "--a", "batch=1", "--b", "batch=32", status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["op"]) == ("bug", "attention")


def test_scenarios_play_on_a_quantised_cache_and_find_a_hole_in_it(faults):
    case = {"model": "synth:tiny", "prompt_tokens": 130, "new_tokens": 4, "repeat": False}
    cases = [case | {"scenario": kind, "every_node": False} for kind in ("restore", "prefix")]
    setups = LLAMA | {"batch": "all", "engine.cache-type-k": "q8_0", "engine.cache-type-v": "q8_0"}
    assert lockstep_json("run", write_cases(*cases, setups=setups))["summary"]["passed"] == 2
    lockstep("run", write_cases(cases[0], setups=setups | faults("restore")), status=CHECK_FAILED)


@pytest.mark.parametrize(
    ("flags", "axes"),
    [
        ("--n-gpu-layers 0 --ubatch-size 16 --batch-size 32", {"batch": "16"}),
        ("-b 8 -ub 16", {"batch": "8"}),
        ("--flash-attn off", {"flash-attention": "off"}),
        ("-fa 1", {"flash-attention": "on"}),
        ("-fa -t 1", {"flash-attention": "on"}),
        ("-ts 3,1", {"tensor-split": "3/1"}),
        ("--no-mmap --no-repack", {"engine.mmap": "off", "engine.repack": "off"}),
        ("-dev none", {"devices": "cpu"}),
        ("-nkvo -np 3", {"engine.kv-offload": "off", "engine.parallel": "3"}),
        ("-ctk q8_0 -ctv q8_0", {"engine.cache-type-k": "q8_0", "engine.cache-type-v": "q8_0"}),
        ("-ot ffn_up=CPU", {"override-tensor": "ffn_up=CPU"}),
    ],
)
def test_pasted_flags_reach_the_setup(flags, axes):
    words = ("-m", "synth:tiny", "--engine", "llama.cpp", "-c", 32, "--chunks", 1)
    setup = lockstep_json("perplexity", *words, *flags.split())["setup"]
    assert all(f"{axis}={value}" in setup.split(",") for axis, value in axes.items()), setup


def test_a_flag_without_a_meaning_here_is_named():
    words = ("perplexity", "-m", "synth:tiny", "-c", 32, "--chunks", 1)
    assert "--seed has no meaning here" in lockstep(*words, "--seed", 1).stderr
    assert "engine.cache-type-k=q8_0 has no effect" in lockstep(*words, "-ctk", "q8_0").stderr
    assert "changes what is computed" in complaint(*words, "--rope-freq-base", 100)


def test_bench_takes_lists_and_prints_markdown():
    printed = lockstep(
        "bench", *TINY, "-p", "4,8", "-n", 2, "-fa", "0,1", "-r", 1, "-o", "md"
    ).stdout
    rows = [[cell.strip() for cell in line.split("|")[2:4]] for line in printed.splitlines()[2:]]
    assert [(axes_of(setup)["flash-attention"], test) for setup, test in rows] == [
        (flash, test) for flash in ("off", "on") for test in ("pp4", "pp8", "tg2")
    ]


def test_logits_and_perplexity_come_from_the_engine():
    tokens = list(range(3, 40))
    flags = ("--type", "f32", "--kv-type", "f32", "-fa", "off")
    ours = logits("synth:tiny", tokens, *flags)
    theirs = logits("synth:tiny", tokens, *flags, *flags_of(LLAMA))
    assert 0 < np.abs(theirs - ours).max() < 1e-3
    words = ("perplexity", "-m", "synth:tiny", *flags, "-c", 64, "--chunks", 3)
    ours, theirs = lockstep_json(*words), lockstep_json(*words, *flags_of(LLAMA))
    assert theirs["chunks"] != ours["chunks"]
    assert theirs["chunks"] == pytest.approx(ours["chunks"], rel=1e-4)


def test_other_tokens_are_told_before_any_numbers():
    """llama.cpp does not normalise text, as Qwen's tokenizer does."""
    lockstep("convert", "-m", "synth:tiny-qwen2", "-o", "plain.gguf")
    rename_architecture("plain.gguf", "qwen.gguf", "qwen2", {"tokenizer.ggml.pre": "qwen2"})
    words = ("-m", "qwen.gguf", "-p", "the cafe\u0301 is near")
    ours = lockstep_json("tokenize", *words)["tokens"]
    theirs = lockstep_json("tokenize", *words, "--engine", "llama.cpp")["tokens"]
    assert len(theirs) > len(ours)
    done = lockstep("logits", *words, *flags_of(LLAMA))
    assert f"{len(theirs)} tokens where ours gives {len(ours)}" in done.stderr
    assert "tokenizer" not in lockstep("logits", *words[:3], "plain", *flags_of(LLAMA)).stderr


PROMPTS = ["1 2 3", " ".join(map(str, range(40))), "7", "9 8 7 6 5 4 3 2 1"]


@pytest.fixture
def bert():
    Path("prompts.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in PROMPTS))
    return ("-m", write_bert("bert.gguf"), "-f", "prompts.jsonl", *flags_of(LLAMA))


@pytest.mark.parametrize("pooling", [gguf.PoolingType.MEAN, gguf.PoolingType.CLS])
def test_the_embeddings_are_those_of_llama_embedding(bert, pooling, llama_prefix):
    write_bert("bert.gguf", pooling)
    lockstep("trace", *bert, "-b", 1, "--keep", "embeddings", "-o", "alone.st")
    (node,) = (node for node in read_trace("alone.st").nodes if node.name == "embeddings")
    command = [f"{llama_prefix}/bin/llama-embedding", "-m", "bert.gguf", "-p", PROMPTS[1]]
    command += ["--embd-output-format", "array"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (line,) = (line for line in printed.splitlines() if line.startswith("[["))
    np.testing.assert_allclose(node.values[1], json.loads(line)[0], atol=2e-3)


def test_whole_inputs_pass_alone_and_together_and_get_a_page(bert):
    report = lockstep_json("sweep", *bert, "--out", "results")
    alone, _, together = report["results"]
    assert (alone["setup"]["batch"], "perplexity" in alone) == (1, False)
    assert 0.9999 < together["drift"]["cosine"] < 1
    assert Path("results/llama-cpp.html").exists()
    lockstep("sweep", *bert, "-b", "1,43")  # The second input waits for a batch of its own.


def test_a_model_that_we_cannot_run_is_held_to_the_ceiling(bert):
    write_bert("bert.gguf", classifies=True)
    report = lockstep_json("sweep", *bert, "-b", "1,64")
    assert "ceiling" in {check["name"] for check in report["results"][1]["checks"]}


def test_a_reranker_has_one_score_for_each_input(bert):
    write_bert("bert.gguf", gguf.PoolingType.RANK, classifies=True)
    assert lockstep_json("embed", *bert)["shape"] == [len(PROMPTS), 1]
    lockstep("sweep", *bert, "-b", "1,64")


def test_constant_embeddings_fail_though_the_first_and_last_inputs_are_equal(bert, faults):
    write_bert("bert.gguf", classifies=True)
    Path("prompts.jsonl").write_text('"1 2"\n"3"\n"1 2"\n')
    report = lockstep_json("sweep", *bert, *flags_of(faults("constant")), status=CHECK_FAILED)
    checks = results_of(report, status="failed")[0]["checks"]
    assert any("they are constant" in json.dumps(check) for check in checks)


def test_an_embedding_model_has_no_perplexity(bert):
    assert "is an embedding model" in complaint("perplexity", *bert)


def test_wrong_pooling_is_a_bug_at_any_batch_size(bert, faults):
    report = lockstep_json("sweep", *bert, *flags_of(faults("pooling")), status=CHECK_FAILED)
    assert results_of(report, status="failed")[0]["reason"].startswith("bound: embeddings")
