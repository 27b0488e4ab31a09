import itertools
import random

import pytest
from explanation_samples import Tree, order

from lockstep.explanation.tree_layout import lay_out_tree


def layout_of(shape, terms, **sizes):
    return lay_out_tree(terms, order(shape, terms, **sizes)["additions"])


def levels(layout):
    return [(level.sums, level.abreast) for level in layout.levels]


@pytest.mark.parametrize("terms", [2, 64, 11008])
def test_a_sequential_sum_is_one_line(terms):
    (line,) = layout_of("sequential", terms).sums
    assert (line.left, line.right, line.outlet) == (0, terms - 1, terms - 1)


def test_a_sum_from_the_last_term_leaves_at_the_first():
    tree = Tree(64)
    tree.sequential(range(63, -1, -1))
    (line,) = lay_out_tree(64, tree.additions).sums
    assert (line.left, line.right, line.outlet) == (0, 63, 0)


def test_panels_lie_end_to_end_under_the_line_that_joins_them():
    layout = layout_of("panels", 1000, size=384)
    assert levels(layout) == [(3, 1), (1, 1)]
    spans = [(line.left, line.right) for line in layout.sums if line.level == 1]
    assert spans == [(0, 383), (384, 767), (768, 999)]


def test_interleaved_sums_lie_above_one_another_in_order():
    layout = layout_of("interleaved", 11008, lanes=16)
    assert levels(layout) == [(16, 16), (8, 8), (4, 4), (2, 2), (1, 1)]
    lanes = sorted(layout.sums, key=lambda line: line.height)[:16]
    assert [line.left for line in lanes] == list(range(16))


def test_each_panel_of_interleaved_sums_reuses_the_rows():
    assert levels(layout_of("panels", 1152, size=384, lanes=8))[0] == (24, 8)


def test_a_pairwise_sum_has_a_level_for_each_doubling():
    assert levels(layout_of("pairwise", 64)) == [(sums, 1) for sums in (32, 16, 8, 4, 2, 1)]


def test_the_terms_of_a_fused_addition_meet_in_one_point():
    layout = layout_of("sequential", 64, fused=16)
    assert levels(layout) == [(1, 1)]
    assert [x for x, _ in layout.fused_additions] == [15, 31, 47, 63]
    assert {end for _, end in layout.term_inputs} == set(layout.fused_additions)
    assert layout.additions == []


@pytest.mark.parametrize("seed", range(20))
def test_any_tree_is_drawn_whole_and_its_lines_do_not_overlap(seed):
    choices = random.Random(seed)
    tree, nodes = Tree(100), list(range(100))
    while len(nodes) > 1:
        choices.shuffle(nodes)
        count = choices.choice([2, 2, 2, 5])
        nodes = [*nodes[count:], tree.add(*nodes[:count])]
    layout = lay_out_tree(100, tree.additions)

    assert sorted(start for start, _ in layout.term_inputs) == [(term, 0) for term in range(100)]
    assert len(layout.sum_inputs) == len(layout.sums) - 1
    for (_, below), (x, height) in layout.term_inputs + layout.sum_inputs:
        assert below < height <= layout.top
        assert any(line.height == height and line.left <= x <= line.right for line in layout.sums)
    for one, other in itertools.combinations(layout.sums, 2):
        assert one.height != other.height or one.right < other.left or other.right < one.left
