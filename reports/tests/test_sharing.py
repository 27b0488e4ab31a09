from samples import family_of, op_result, skipped

from lockstep import sharing


def case(name, digests, threads=2):
    return [op_result(name, batch=b, threads=threads, digest=d) for b, d in digests.items()]


def test_batch_sizes_are_grouped_by_their_digests():
    results = case("matmul/a", {8: "b", 1: "a", 2: "a", 3: "a", 4: "b", 5: "c"})
    groups = sharing.partition(family_of([*results, skipped(batch=9)]).results)
    assert groups == ((1, 2, 3), (4, 8), (5,))
    assert sharing.in_words(groups) == "1\N{EN DASH}3 | 4, 8"


def test_what_threads_change_does_not_split_batch_sizes():
    results = case("matmul/a", {1: "a", 8: "a"}) + case("matmul/a", {8: "b"}, threads=3)
    assert sharing.partition(family_of(results).results) == ((1, 8),)


def test_cases_of_one_op_and_grouping_are_one_pattern():
    results = case("matmul/a", {1: "a", 2: "b"}) + case("matmul/b", {1: "c", 2: "d"})
    results += case("attention/a", {1: "e", 2: "f"}) + case("add/alone", {1: "g"})
    patterns = sharing.patterns(family_of(results).results)
    assert [pattern.cases for pattern in patterns] == [["matmul/a", "matmul/b"], ["attention/a"]]
