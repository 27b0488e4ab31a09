"""Traces in Python alone. harness/tests/cli/test_compare.py checks them against the program."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from lockstep.errors import InputError
from lockstep.trace import Kernel, Node, Rows, Trace, read_trace, row_digests, write_trace

VALUES = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
TOKENS = Rows.of_sequence([7, 8, 9])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.safetensors"


def plain_digest(row):
    """The definition, in Python's own integers."""
    total = 0
    for index, bits in enumerate(row.view(np.uint32).tolist()):
        x = (index + 1) << 32 | bits
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        total += x ^ x >> 31
    return total % 2**64


def save_plainly(path, tensors=(), **metadata):
    rows = {f"tokens/{name}": column.astype(np.int32) for name, column in vars(TOKENS).items()}
    nodes = json.dumps([{"name": "x", "rows": "tokens"}])
    metadata = {"format": "lockstep-trace", "version": "1", "nodes": nodes, **metadata}
    safetensors.numpy.save_file({**rows, "values/x": VALUES, **dict(tensors)}, path, metadata)


def test_digests_follow_the_definition_across_blocks():
    values = np.random.default_rng(0).standard_normal((3, 100_000), np.float32)
    assert row_digests(values).tolist() == [plain_digest(row) for row in values]


def test_all_nans_are_one_value_and_the_zeros_are_two():
    bits = np.array([[0x7FC00000], [0xFF800001], [0], [0x80000000]], np.uint32)
    nan, other_nan, zero, negative_zero = row_digests(bits.view(np.float32))
    assert nan == other_nan
    assert zero != negative_zero


def test_a_trace_reads_back(path):
    kernels = (Kernel("wide"), Kernel("narrow", 2))
    nodes = [
        Node("q", VALUES.transpose(0, 2, 1), op="matmul", layer=0, kernels=kernels),
        Node("fused"),
        Node("keys", VALUES.astype(np.float16)),
        Node("logits", digests=np.array([2**64 - 1], np.uint64), rows="outputs"),
    ]
    write_trace(Trace(TOKENS, nodes, Rows.of_sequence([9], start=2), {"model": "é"}), path)

    trace = read_trace(path)
    q, fused, keys, logits = trace.nodes
    assert trace.facts == {"model": "é"}
    assert (q.op, q.layer, q.shape, q.kernels) == ("matmul", 0, (2, 2), kernels)
    assert np.array_equal(q.values, VALUES.transpose(0, 2, 1))
    assert (fused.layer, fused.values, fused.digests) == (None, None, None)
    assert np.array_equal(keys.digests, row_digests(VALUES))
    assert np.array_equal(safetensors.numpy.load_file(path)["digests/keys"], keys.digests)
    assert logits.digests.tolist() == [2**64 - 1]
    assert trace.rows_of(trace.node("logits")).position.tolist() == [2]


def test_a_name_and_rows_describe_a_node(path):
    save_plainly(path)
    assert read_trace(path).node("x").shape == (2, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nodes": [Node("x", VALUES.astype(np.float64))]}, "do not fit float32"),
        ({"nodes": [Node("x", VALUES[:2])]}, "expected float32[3, 2, 2], got float32[2, 2, 2]"),
        ({"nodes": [Node("x", VALUES[:, 0, 0])]}, "2 to 4 axes"),
        ({"nodes": [Node("x", VALUES, np.zeros(3, np.uint64))]}, "not those of its values"),
        ({"nodes": [Node("x", digests=np.zeros(3, np.int64))]}, "expected uint64[3]"),
        ({"nodes": [Node("x"), Node("x")]}, "node x appears twice"),
        ({"nodes": [Node("x", rows="outputs")]}, "none are listed"),
        ({"nodes": [Node("x", kernels=(Kernel("late", 4),))]}, "its kernels"),
        ({"tokens": replace(TOKENS, position=np.zeros(3, int))}, "position 0 appears twice"),
        ({"tokens": Rows.of_sequence([2**32])}, "tokens/id: expected a list of 32-bit integers"),
        ({"tokens": Rows.of_sequence([-1])}, "negative"),
        ({"outputs": Rows.of_sequence([1])}, "among the tokens"),
        ({"facts": {"batch": 8}}, "facts.batch: expected a string"),
    ],
)
def test_a_bad_trace_is_not_written(path, change, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        write_trace(replace(Trace(TOKENS, []), **change), path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "pt"}, "not a trace"),
        ({"version": "2"}, 'the version that this Lockstep reads, got "2"'),
        ({"nodes": "{}"}, "nodes: expected a list"),
        ({"nodes": '[{"name": "x"}]'}, "nodes[0].rows: missing"),
        ({"tensors": {"value/x": VALUES}}, "tensor value/x is not"),
        ({"tensors": {"tokens/id": np.arange(3)}}, "expected int32[3], got int64[3]"),
    ],
)
def test_a_bad_file_is_refused_by_name(path, change, cause):
    save_plainly(path, **change)
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: .*{re.escape(cause)}"):
        read_trace(path)


def test_a_missing_or_cut_file_is_refused(path):
    with pytest.raises(InputError, match=path.name):
        read_trace(path)
    save_plainly(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=path.name):
        read_trace(path)
