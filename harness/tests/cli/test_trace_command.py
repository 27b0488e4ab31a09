"""`trace`, read back with safetensors, with lockstep.trace and with `compare`."""

import json
from pathlib import Path

import numpy as np
import pytest
from program import (
    CHECK_FAILED,
    TINY_VOCABULARY,
    axes_of,
    complaint,
    lockstep,
    lockstep_json,
    logits,
    random_tokens,
    token_list,
)
from safetensors import safe_open
from safetensors.numpy import load_file

from lockstep.trace import read_trace, row_digests

TOKENS = random_tokens(11)
INPUT = ("-m", "synth:tiny", "--tokens", token_list(TOKENS))
FILE = "run.safetensors"


def trace(*flags, path=FILE):
    lockstep("trace", *INPUT, *flags, "-o", path)
    return read_trace(path)


def kept(recorded):
    return {node.name for node in recorded.nodes if node.values is not None}


def test_the_file_opens_with_safetensors_alone():
    printed = lockstep_json("trace", *INPUT, "-b", 4, "--keep", "logits", "-o", FILE)
    with safe_open(FILE, "numpy") as file:
        metadata = file.metadata()
    assert (metadata["format"], metadata["version"]) == ("lockstep-trace", "1")
    facts = json.loads(metadata["facts"])
    assert (facts["model"], facts["type"], facts["promise"]) == ("synth:tiny", "f32", "exact")
    assert axes_of(facts["setup"])["batch"] == "4"
    names = [node["name"] for node in json.loads(metadata["nodes"])]
    # Fusion elides seven nodes of each layer, and the last norm.
    counts = {"tokens": 11, "nodes": len(names), "kept": 1, "absent": 3 * 7 + 1}
    assert printed == counts | {"setup": facts["setup"]}

    tensors = load_file(FILE)
    assert tensors["tokens/id"].tolist() == TOKENS
    assert tensors["tokens/position"].tolist() == list(range(11))
    assert tensors["tokens/sequence"].tolist() == [0] * 11
    present = [name for name in names if f"digests/{name}" in tensors]
    assert len(present) == len(names) - printed["absent"]
    for name in present:
        digests = tensors[f"digests/{name}"]
        assert (digests.dtype, digests.shape) == (np.uint64, (11,))
    assert [name for name in tensors if name.startswith("values/")] == ["values/logits"]
    assert tensors["values/logits"].shape == (11, TINY_VOCABULARY)


@pytest.mark.parametrize("backend", ["cpu", "blas"])
def test_kept_logits_are_those_of_an_untraced_run(cblas, backend):
    flags = ("--backend", backend, "--blas-library", cblas("threshold"), "-b", 3)
    values = trace(*flags, "--keep", "logits").node("logits").values
    assert values.tobytes() == logits("synth:tiny", TOKENS, *flags).tobytes()


@pytest.mark.parametrize("kv_type", ["f16", "f32"])
def test_digests_are_those_of_the_values_whether_kept_or_not(kv_type):
    bare = trace("--kv-type", kv_type, "-b", 4, "--fusion", "off")
    full = trace("--kv-type", kv_type, "-b", 4, "--keep", "*")
    assert kept(bare) == set()
    assert kept(full) == {node.name for node in bare.nodes}
    for node in bare.nodes:
        assert node.digests.tolist() == row_digests(full.node(node.name).values).tolist(), node.name


@pytest.mark.parametrize(
    ("patterns", "wanted"),
    [
        (["matmul"], lambda node: node.op == "matmul"),
        (["ffn_up"], lambda node: node.name.endswith(".ffn_up")),
        (["blk.1.*"], lambda node: node.layer == 1),
        (["blk.2.attn_q", "rope"], lambda node: node.name == "blk.2.attn_q" or node.op == "rope"),
    ],
    ids=["op", "role", "glob", "several"],
)
def test_keep_selects(patterns, wanted):
    recorded = trace(*(word for pattern in patterns for word in ("--keep", pattern)))
    assert kept(recorded) == {node.name for node in recorded.nodes if wanted(node)} != set()


def test_a_pattern_that_matches_nothing_is_refused_and_nothing_is_written():
    line = complaint("trace", *INPUT, "--keep", "logits", "--keep", "blk.3.*", "-o", FILE)
    assert '"blk.3.*" matches no node' in line
    assert list(Path().iterdir()) == []


def test_a_file_that_cannot_be_written_is_refused():
    Path(FILE).mkdir()
    assert "--output" in complaint("trace", *INPUT, "-o", FILE)


def test_the_context_size_takes_the_first_tokens():
    whole, start = trace(), trace("-c", 5)
    assert start.tokens.id.tolist() == TOKENS[:5]
    assert start.node("logits").digests.tolist() == whole.node("logits").digests[:5].tolist()
    assert len(trace("-c", 100).tokens) == 11


def test_cpu_compares_identical_at_any_batch_size():
    trace("-b", 1, "-t", 1, "--isa", "scalar", path="a")
    nodes = sum(node.digests is not None for node in trace("-b", 8, "-t", 3, path="b").nodes)
    compared = lockstep_json("compare", "a", "b")
    assert (compared["verdict"], compared["first"]) == ("identical", None)
    assert [node["rows"] for node in compared["nodes"]] == [11] * nodes


def test_a_drifting_library_compares_different_at_its_first_node_and_row(cblas):
    flags = ("--place", "ffn_up@1:blas", "--blas-library", cblas("threshold"))
    # At batch 3, only the two rows left over at the end are summed in another order.
    assert trace(*flags, "-b", 3, path="a").facts["promise"] == "bounded"
    trace(*flags, "-b", 11, path="b")
    compared = lockstep_json("compare", "a", "b", status=CHECK_FAILED)
    assert compared["verdict"] == "different"
    assert compared["first"] == {
        "node": "blk.1.ffn_up",
        "op": "matmul",
        "layer": 1,
        "sequence": 0,
        "position": 9,
        "kernels": {"a": "blas.matmul", "b": "blas.matmul"},
    }


def test_bench_times_a_traced_run():
    printed = lockstep_json("bench", "-m", "synth:tiny", "-p", 16, "-n", 4, "-r", 1, "--trace")
    assert printed["pp"] > 0
    assert printed["tg"] > 0
