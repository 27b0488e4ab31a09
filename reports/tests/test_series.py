import math

from samples import family_of, model_result, op_result, skipped

from lockstep import series


def results_of(*results):
    return family_of(list(results)).results


def test_the_grid_keeps_the_worst_of_cases_and_threads():
    grid = series.op_grid(
        results_of(
            op_result("matmul/a", batch=1),
            op_result("matmul/a", batch=8, drift=3e-7, threads=1),
            op_result("matmul/a", batch=8, drift=1e-7, threads=2),
            op_result("matmul/b", batch=8),
            op_result("add/a", batch=2, drift=None, status="failed"),
            op_result("add/b", batch=2, drift=1.0),
            skipped("rope/a", batch=1),
            model_result(batch=512, drift=1e-3),
        )
    )
    assert grid.ops == ["add", "matmul", "rope"]
    assert grid.batches == [1, 2, 8]
    assert grid.sizes == {("matmul", 1): 0, ("matmul", 8): 3e-7, ("add", 2): math.inf}
    assert grid.failed == {("add", 2)}


def test_there_is_no_grid_without_a_measured_op():
    assert series.op_grid(results_of(skipped(), model_result())) is None


def test_batch_sizes_with_the_same_curve_share_a_line():
    drifts = {1: 0.0, 2: 0.0, 3: 1e-3, 16: 1e-3, 32: 1e-2}
    results = results_of(*(model_result(batch=b, drift=drift) for b, drift in drifts.items()))
    (case,) = series.case_lines(results, series.layer_curve)
    assert [line.batches for line in case.lines] == [[1, 2], [3, 16], [32]]
    assert case.lines[1].curve == {0: 0, 1: 1e-4, 2: 1e-3}
    assert case.worst == 1e-2


def test_a_small_fault_outranks_large_rounding_at_the_same_batch_size():
    results = results_of(
        model_result(batch=8, drift=1e-5, verdict="unexplained", threads=1),
        model_result(batch=8, drift=1e-1, verdict="rounding", threads=2),
        model_result(batch=1),
    )
    (case,) = series.case_losses(results)
    assert case.perplexity == 20
    assert [(batch, change.verdict) for batch, change in case.changes.items()] == [
        (1, "identical"),
        (8, "unexplained"),
    ]


def test_the_reference_is_the_smallest_batch_that_ran():
    results = [skipped("add/a", batch=1), op_result("add/a", batch=4), op_result("add/a", batch=8)]
    assert series.reference_batch(results_of(*results)) == "batch 4"
    mixed = results_of(*results, op_result("add/b", batch=2))
    assert series.reference_batch(mixed) == "each case's smallest batch"
