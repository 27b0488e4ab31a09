import math

import pytest

from lockstep import wording


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0, "0"),
        (0.0912, "0.091"),
        (3.14e-7, "3.1e-7"),
        (9.99e-4, "1.0e-3"),
        (1234.0, "1,200"),
        (2.5e9, "2.5e9"),
        (math.inf, "not finite"),
        (None, "\N{EN DASH}"),
    ],
)
def test_numbers_have_two_digits(value, text):
    assert wording.number(value) == text


def test_a_share_near_the_bound_shows_which_side_it_is_on():
    assert wording.share_of_bound(1.000001) == "1.001"
    assert wording.share_of_bound(0.999999) == "0.999"
    assert wording.share_of_bound(1.0) == "1"


def test_ranges_join_only_unbroken_runs():
    assert wording.ranges([64, 2, 1, 3, 3, 16, 17]) == "1\N{EN DASH}3, 16, 17, 64"


def test_a_shortened_name_keeps_both_ends_on_one_line():
    assert wording.shortened("blas,library=/opt/one.so", 12) == "blas,\N{HORIZONTAL ELLIPSIS}one.so"
    assert wording.shortened("a\nb\0c", 12) == "a b c"
