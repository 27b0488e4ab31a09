import re

from samples import document, family_of, model_result, op_result, skipped

from lockstep.families import families_of
from lockstep.results import parse_run


def test_an_exact_family():
    family = family_of([op_result(batch=batch, bound={"worst": 0.5}) for batch in (1, 2, 8)])
    assert family.sentence == "exact; 3 results, the same bits at every batch size"
    assert family.status == "passed"


def test_a_bounded_family():
    family = family_of(
        [
            op_result("matmul/a", "blas", 1, bound={"worst": 0.01}),
            op_result("matmul/a", "blas", 8, 1e-7, bound={"worst": 0.09, "rms": 0.3}),
            op_result("add/a", "blas", 1),
            op_result("add/a", "blas", 8, promise="exact", bound={"worst": 0.9999}),
        ]
    )
    assert family.sentence == (
        "bounded; bits move with batch size in 1 of 2 cases; at worst 0.09 of the bound"
    )


def test_exact_kernels_do_not_make_a_bounded_family_exact():
    results = [op_result("add/a", "blas", promise="exact"), op_result("matmul/a", "blas")]
    assert family_of(results).promise == "bounded"


def test_what_threads_change_is_not_blamed_on_batch_size():
    results = [
        op_result(family="blas", batch=batch, threads=threads, drift=drift)
        for threads, drift in ((1, 0.0), (2, 1e-7))
        for batch in (1, 8)
    ]
    assert "though not with batch size, in 1 of 1 case" in family_of(results).sentence


def test_one_batch_size_proves_nothing_about_others():
    assert "not measured" in family_of([op_result(threads=1), op_result(threads=2)]).sentence


def test_a_broken_promise_is_not_called_the_same_bits():
    broken = op_result(batch=2, drift=1e-7, status="failed", bound={"worst": 3.0, "rms": 27.0})
    family = family_of([op_result(), broken])
    assert family.status == "failed"
    assert family.sentence == (
        "exact; bits move with batch size: 2 different outputs in 2 setups; "
        "over the bound, at worst 3 times it; 1 failed"
    )


def test_an_rms_score_alone_breaks_the_bound():
    narrowed = op_result(family="blas", status="failed", bound={"worst": 0.5, "rms": 27.0})
    assert "over the bound, with an RMS score of 27" in family_of([narrowed]).sentence


def test_a_models_nearest_product_counts_as_the_librarys():
    model = model_result(family="blas", bound={"worst": 0.19, "node": "blk.0.attn_q"})
    assert family_of([model]).sentence.endswith("; at worst 0.19 of the bound")


def test_a_family_of_skips_has_not_passed():
    family = family_of([skipped(batch=1), skipped(batch=2)])
    assert family.status == "skipped"
    assert family.sentence == "did not run; 2 skipped"


def test_slugs_are_safe_and_unique():
    names = ["blas,blas-library=../a.so", "blas,blas-library=/A/so", "日本", "..", "x" * 400]
    families = families_of(parse_run(document([op_result(family=name) for name in names])))
    slugs = {family.slug for family in families}
    assert len(slugs) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,70}", slug) for slug in slugs)
