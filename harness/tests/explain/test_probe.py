"""`probe --json`, on libraries whose thresholds are known."""

import pytest
from program import CHECK_FAILED, MACHINE_LACKS, axes_of, complaint, lockstep_json


def probe(library, *flags):
    return lockstep_json("probe", "--blas-library", library, *flags)


def groups(shape):
    return [(group["results"], group["batches"]) for group in shape["groups"]]


@pytest.mark.parametrize("rows", [1, 17, 100])
def test_a_threshold_makes_two_groups(cblas, rows):
    printed = probe(cblas("threshold"), "--shape", f"{rows}x96", "-b", "1-6", "-t", "1,2")
    assert axes_of(printed["setup"])["backend"] == "blas"
    assert printed["facts"]["library"] == "libthreshold.so"
    assert printed["shapes"] == [
        {
            "type": "f32",
            "rows": rows,
            "width": 96,
            "roles": [],
            "finite": True,
            "steady": True,
            "results": 2,
            "groups": [
                {"results": [0], "threads": [1, 2], "batches": [1, 2]},
                {"results": [1], "threads": [1, 2], "batches": [3, 4, 5, 6]},
            ],
        }
    ]


def test_a_group_need_not_be_a_range(cblas):
    (shape,) = probe(cblas("drifting"), "--shape", "16x96", "-b", "1-5", "-t", 1)["shapes"]
    assert groups(shape) == [([0], [1, 3, 5]), ([1], [2, 4])]


def test_a_batch_has_two_results_if_a_rows_place_matters(cblas):
    (shape,) = probe(cblas("by_place"), "--shape", "16x96", "-b", "1-5", "-t", 1)["shapes"]
    assert shape["results"] == 2
    assert groups(shape) == [([0], [1, 2, 4]), ([0, 1], [3, 5])]


@pytest.mark.parametrize("weight_type", ["f32", "q8_0"])
def test_cpu_has_one_result(weight_type):
    flags = ("--type", weight_type, "--shape", "67x352", "-b", "1-9,33", "-t", "1-3")
    (shape,) = lockstep_json("probe", "--backend", "cpu", *flags)["shapes"]
    assert (shape["type"], shape["results"]) == (weight_type, 1)
    assert shape["groups"] == [
        {"results": [0], "threads": [1, 2, 3], "batches": [*range(1, 10), 33]}
    ]


def test_a_model_gives_each_shape_once_with_its_roles(cblas):
    flags = ("-m", "synth:tiny", "--type", "f16", "--shape", "8x64,9X32", "-b", "2,3", "-t", 1)
    shapes = probe(cblas("threshold"), *flags)["shapes"]
    assert [(shape["rows"], shape["width"], shape["roles"]) for shape in shapes] == [
        (128, 128, ["attn_q", "attn_output"]),
        (64, 128, ["attn_k", "attn_v"]),
        (352, 128, ["ffn_gate", "ffn_up"]),
        (128, 352, ["ffn_down"]),
        (515, 128, ["logits"]),
        (8, 64, []),
        (9, 32, []),
    ]
    for shape in shapes:
        assert shape["type"] == "f16"
        assert groups(shape) == [([0], [2]), ([1], [3])]


def test_ranges_are_merged_and_sorted(cblas):
    (shape,) = probe(cblas("right"), "--shape", "64x32", "-b", "9,2-4,3-5,7-7", "-t", "3,1")[
        "shapes"
    ]
    assert shape["groups"] == [{"results": [0], "threads": [1, 3], "batches": [2, 3, 4, 5, 7, 9]}]


def test_the_default_batches_are_1_to_65_and_edges_up_to_512(cblas):
    (shape,) = probe(cblas("right"), "--shape", "64x8", "-t", 1)["shapes"]
    (group,) = shape["groups"]
    assert {*range(1, 66), 127, 128, 129} <= set(group["batches"])
    assert max(group["batches"]) == 512


@pytest.mark.parametrize("shape", ["", "64", "64x", "x64", "0x64", "8x8x8", "8x8,", "ax8", "8x1.5"])
def test_a_bad_shape_is_refused(shape):
    assert "--shape" in complaint("probe", "--backend", "cpu", "--shape", shape)


def test_a_quantised_width_is_whole_blocks():
    assert "whole blocks" in complaint("probe", "--type", "q4_0", "--shape", "8x48")


def test_a_shape_that_no_machine_can_hold_is_refused():
    words = ("probe", "--backend", "cpu", "--shape", f"{2**24}x{2**24}", "-b", 1)
    assert "memory" in complaint(*words, status=MACHINE_LACKS)


@pytest.mark.parametrize("flag", ["--batch", "--threads"])
@pytest.mark.parametrize("numbers", ["", "0", "5-2", "1-", "1-2-3", "1,,2", "all", "1-65537"])
def test_a_bad_range_is_refused(flag, numbers):
    assert flag in complaint("probe", "--backend", "cpu", "--shape", "8x8", flag, numbers)


@pytest.mark.usefixtures("without_openblas")
def test_an_unavailable_library_exits_with_3():
    assert "OpenBLAS" in complaint("probe", "--shape", "8x8", status=MACHINE_LACKS)


def test_a_library_that_does_not_repeat_or_write_fails(cblas):
    for habit, key in (("flaky", "steady"), ("unwritten", "finite")):
        words = ("--blas-library", cblas(habit), "--shape", "64x64", "-b", "1-32", "-t", 1)
        (shape,) = lockstep_json("probe", *words, status=CHECK_FAILED)["shapes"]
        assert not shape[key]
