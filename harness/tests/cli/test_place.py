"""`place` pins nodes to a backend by op, role or layer."""

import pytest
from program import MODEL, distinct, lockstep_json, results_of, write_cases


@pytest.fixture
def run_placed(cblas):
    """The library sums in float64, so whatever it computes differs from cpu's."""

    def run(backend, *rules):
        setups = {"backend": backend, "place": ["none", *rules], "batch": "all"}
        cases = write_cases(MODEL, setups=setups | {"blas-library": str(cblas("precise"))})
        report = lockstep_json("run", cases)
        return [report["results"][0], *(results_of(report, place=rule)[0] for rule in rules)]

    return run


def library_kernels(result):
    return {name for name in result["kernels"] if name.startswith("blas.")}


def test_an_op_moves_to_the_library_and_weakens_the_promise(run_placed):
    plain, matmul, attention = results = run_placed("cpu", "matmul:blas", "attention:blas")
    assert [result["promise"] for result in results] == ["exact", "bounded", "bounded"]
    assert library_kernels(plain) == set()
    assert library_kernels(matmul) == {"blas.matmul"}
    assert library_kernels(attention) == {"blas.attention"}
    assert len(distinct(results, "digest")) == len(distinct(results, "family")) == 3


def test_with_both_products_moved_one_backend_is_the_other(run_placed):
    cpu, cpu_moved = run_placed("cpu", "matmul:blas/attention:blas")
    blas, blas_moved = run_placed("blas", "matmul:cpu/attention:cpu")
    assert cpu_moved["digest"] == blas["digest"]
    assert blas_moved["digest"] == cpu["digest"]
    assert blas_moved["promise"] == "exact"


@pytest.mark.parametrize(
    ("rule", "first_layer"),
    [
        ("matmul@0:blas", 0),
        ("attention@1-2:blas", 1),
        ("ffn_down@2:blas", 2),
        ("logits:blas", 3),
        ("matmul:blas/matmul@0-1:cpu", 2),
        ("matmul@0-1:cpu/matmul:blas", 0),
    ],
)
def test_the_bits_change_from_the_first_pinned_layer_on(run_placed, rule, first_layer):
    plain, placed = run_placed("cpu", rule)
    moved = [layer["differing"] > 0 for layer in placed["gap"]["by_layer"]]
    assert moved == [layer >= first_layer for layer in range(3)]
    assert placed["digest"] != plain["digest"]
