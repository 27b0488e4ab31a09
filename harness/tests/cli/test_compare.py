"""`lockstep compare`, on traces that are written as an outside engine would write them."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from program import CHECK_FAILED, complaint, lockstep, lockstep_json

from lockstep.trace import Kernel, Node, Rows, Trace, row_digests, write_trace

IDS = [5, 6, 7, 8]
LAYERS = 20
FACTS = {"model": "toy", "type": "f32", "kv_type": "f16", "promise": "exact"}


def toy_trace(kernel="plain", wrong_from=LAYERS, order=(0, 1, 2, 3), **facts):
    """From layer `wrong_from` on, one value at each of positions 2 and 3 is off."""
    order = list(order)
    nodes = []
    for layer in range(LAYERS):
        values = np.random.default_rng(layer).standard_normal((len(IDS), 2, 4), np.float32)
        values[2:, 1, 3] += 2.0 ** (layer - 20) * (layer >= wrong_from)
        kernels = (Kernel(kernel),)
        nodes.append(
            Node(f"blk.{layer}.out", values[order], op="add", layer=layer, kernels=kernels)
        )
    tokens = Rows(np.zeros(len(order), int), np.array(order), np.array(IDS)[order])
    return Trace(tokens, nodes, facts={**FACTS, "setup": f"backend={kernel}", **facts})


def compare(a, b, **options):
    """The text and the JSON."""
    write_trace(a, "a")
    write_trace(b, "b")
    text = lockstep("compare", "a", "b", **options).stdout
    return text, lockstep_json("compare", "a", "b", **options)


def test_the_order_of_rows_does_not_matter():
    text, printed = compare(toy_trace(), toy_trace(order=(3, 1, 0, 2)))
    assert text.startswith("Identical\n")
    assert (printed["verdict"], printed["first"]) == ("identical", None)
    assert [node["rows"] for node in printed["nodes"]] == [len(IDS)] * LAYERS


def test_the_first_difference_leads():
    a, b = toy_trace(), toy_trace("fast", wrong_from=3, order=(3, 2, 1, 0))
    b.nodes[3].kernels = (Kernel("fast"), Kernel("tail", 2))
    text, printed = compare(a, b, status=CHECK_FAILED)

    assert text.splitlines()[:3] == [
        "Different: first at blk.3.out (add, layer 3), sequence 0, position 2",
        "  a: kernel plain, shape [2, 4]",
        "  b: kernel fast, shape [2, 4]",
    ]
    for part in ("backend=fast", "17 of 20 nodes, 34 of 80 rows", "blk.19.out", "lockstep explain"):
        assert part in text
    assert len(text.splitlines()) <= 24

    assert printed["verdict"] == "different"
    assert printed["first"] == {
        "node": "blk.3.out",
        "op": "add",
        "layer": 3,
        "sequence": 0,
        "position": 2,
        "kernels": {"a": "plain", "b": "fast"},
    }
    assert (printed["a"], printed["b"]) == (a.facts, b.facts)
    reference = a.nodes[-1].values.astype(np.float64)
    error = b.nodes[-1].values[::-1] - reference
    last = printed["nodes"][-1]["values"]
    assert (last["differing"], last["max_absolute"]) == (2, np.abs(error).max())
    assert last["relative"] == pytest.approx(np.linalg.norm(error) / np.linalg.norm(reference))


def test_python_digests_are_the_programs():
    bits = np.random.default_rng(0).integers(2**32, size=(len(IDS), 1000), dtype=np.uint32)
    bits[0, :5] = [0, 0x80000000, 0x7F800000, 0xFF800000, 0xFF800001]
    values = bits.view(np.float32)
    tokens = Rows.of_sequence(IDS)
    a = Trace(tokens, [Node("x", values)])
    b = Trace(tokens, [Node("x", digests=row_digests(values))])
    assert compare(a, b)[1]["verdict"] == "identical"


def test_bare_traces_and_a_nan_still_give_json():
    a, b = (
        Trace(Rows.of_sequence([1]), [Node("x", np.array([[value]], np.float32))])
        for value in (1, np.nan)
    )
    text, printed = compare(a, b, status=CHECK_FAILED)
    assert text.startswith("Different: first at x, sequence 0, position 0\n")
    assert (printed["first"]["op"], printed["first"]["layer"]) == (None, None)
    assert printed["nodes"][0]["values"]["relative"] is None


def test_it_says_what_it_could_not_compare():
    b = toy_trace(wrong_from=0, order=(0, 1))
    b.nodes = [Node("blk.0.out"), *b.nodes[2:]]
    text, printed = compare(toy_trace(), b)
    assert text.startswith("Identical in what both traces have\n")
    assert "1 node only in a, 1 node absent from a side, 2 tokens only in a" in text
    assert printed["coverage"]["tokens"] == {"shared": 2, "only_in_a": 2, "only_in_b": 0}


def test_it_says_when_the_cause_may_lie_elsewhere():
    b = toy_trace(wrong_from=0, type="q4_0")
    b.nodes = [Node(node.name, digests=row_digests(node.values)) for node in b.nodes[2:]]
    text, _ = compare(toy_trace(), b, status=CHECK_FAILED)
    for part in ("2 nodes before it could not be compared", "their setup: type.", "--keep"):
        assert part in text


@pytest.mark.parametrize(
    ("tokens", "name", "cause"),
    [
        (Rows.of_sequence([9]), "blk.0.out", "position 0 holds token 5 in the first and 9"),
        (Rows.of_sequence([5], sequence=1), "blk.0.out", "nothing in common: no sequence"),
        (Rows.of_sequence([5]), "other", "nothing in common: no node"),
    ],
)
def test_traces_that_do_not_meet_are_refused(tokens, name, cause):
    write_trace(toy_trace(), "a")
    write_trace(Trace(tokens, [Node(name, np.ones((1, 8), np.float32))]), "b")
    line = complaint("compare", "a", "b")
    assert line.startswith("error: a and b: ")
    assert cause in line


def test_bad_files_are_refused_by_name():
    write_trace(toy_trace(), "good")
    content = Path("good").read_bytes()
    Path("empty").touch()
    Path("text").write_text("These are not the tensors.\n")
    Path("cut").write_bytes(content[:-1])
    Path("newer").write_bytes(content.replace(b'"version":"1"', b'"version":"2"'))
    safetensors.numpy.save_file({"weight": np.ones(4, np.float32)}, "model", {"format": "pt"})
    causes = {
        "missing": "No such file",
        "empty": "the file is empty",
        "text": "not a safetensors file",
        "cut": "but the file has",
        "newer": "a trace of version 2",
        "model": "not a trace",
    }
    for name, cause in causes.items():
        line = complaint("compare", "good", name)
        assert line.startswith(f"error: {name}: ")
        assert cause in line
    assert "required" in complaint("compare", "good")
