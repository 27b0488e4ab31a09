import pytest
from samples import difference, document, op_result, skipped

from lockstep.backends import backends_of
from lockstep.results import parse_run


def backend_of(*results):
    (backend,) = backends_of(parse_run(document(list(results))))
    return backend


def failing(check, family, **more):
    checks = [{"name": check, "passed": False}]
    return op_result(family=family, batch=2, **{"status": "failed", "checks": checks} | more)


@pytest.mark.parametrize(
    ("result", "word", "sentence"),
    [
        (op_result(batch=2), "held", "Held in all 2 measured results."),
        (failing("exact", "cpu"), "broken", "Broken in 1 of 2 measured results."),
        (failing("plain", "cpu"), "broken", "Broken in 1 of 2 measured results."),
        (failing("state", "blas"), "broken", "Broken in 1 of 2 measured results."),
        (failing("bound", "blas"), "broken", "Broken in 1 of 2 measured results."),
        (
            failing("golden", "cpu", golden={"state": "differs"}),
            "broken",
            "Broken in 1 of 2 measured results.",
        ),
        (
            failing("golden", "cpu", golden={"state": "missing"}),
            "held",
            "Held in all 2 measured results; 1 failed for another reason.",
        ),
        (
            failing("golden", "blas", golden={"state": "differs"}),
            "held",
            "Held in all 2 measured results; 1 failed for another reason.",
        ),
        (
            skipped(reason="crash: signal 11") | {"status": "failed"},
            "held",
            "Held in its 1 measured result; 1 failed for another reason.",
        ),
        (
            failing("bound", "blas", status="passed"),
            "excused",
            "Held in 1 of 2 measured results; 1 broke it under a known variance.",
        ),
    ],
)
def test_a_promise_is_broken_only_by_what_it_covers(result, word, sentence):
    (promise,) = backend_of(op_result(family=result["family"]), result).promises
    assert (promise.word, promise.sentence) == (word, sentence)


def test_a_backend_that_never_ran_has_kept_no_promise():
    backend = backend_of(skipped(family="cuda"))
    assert (backend.status, backend.promises) == ("skipped", [])


def test_a_placed_family_makes_a_promise_of_its_own():
    backend = backend_of(op_result(), op_result(family="cpu,place=matmul:blas"))
    assert [promise.name for promise in backend.promises] == ["exact", "bounded"]


def test_families_of_the_same_bits_are_twins():
    def on(core, *digests):
        family = f"blas,blas-core={core}"
        results = [op_result(family=family, batch=b, digest=d) for b, d in enumerate(digests, 1)]
        return [r | {"setup": r["setup"] | {"blas-core": core}} for r in results]

    backend = backend_of(*on("zen", "a", "b", "c"), *on("haswell", "a", "b"), *on("atom", "a", "c"))
    assert backend.twins == {"blas,blas-core=haswell": backend.families[0]}
    assert backend.sentence == "bounded; 3 families; 2 different sets of bits; 7 passed"


def test_a_standing_takes_its_bound_from_the_librarys_results():
    (family,) = backend_of(
        op_result("add/a", "blas", promise="exact", bound={"worst": 0.999}),
        op_result(family="blas", bound={"worst": 0.1}) | {"drift": difference(3e-7)},
    ).families
    assert (family.standing.bound, family.standing.op_drift) == (0.1, 3e-7)
    assert family.standing.model_drift is None


@pytest.mark.parametrize(
    ("drift", "words"),
    [(0.0, "the same bits at every batch size"), (1e-5, "bits move with batch size in 1 of 1")],
)
def test_one_setup_of_a_scenario_has_a_drift(drift, words):
    result = op_result("load", "blas", batch=64, drift=drift, subject="scenario")
    assert words in backend_of(result).sentence
