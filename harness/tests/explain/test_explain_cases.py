"""`explain` on the results of `run` and `sweep`, and on a case file."""

import json
import shutil
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    MATMUL,
    MODEL,
    NORM,
    ROOT,
    axes_of,
    complaint,
    explain,
    finding,
    lockstep,
    lockstep_json,
    random_tokens,
    token_list,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

STORY = "Once upon a time there was a sum, and no two libraries could agree on what it came to."


def on(library, **axes):
    return {
        "backend": "blas",
        "blas-library": str(library),
        "batch": [1, "all"],
        "threads": 1,
    } | axes


def record(*cases, setups, status=HELD, flags=()):
    cases = write_cases(*cases, setups=setups)
    return lockstep_json("run", cases, *flags, "--out", "results", status=status)


def layer_outputs(found):
    return [point["relative"] for point in found["growth"] if point["layer_output"]]


def sides(found, axis):
    return [axes_of(found[side]["setup"])[axis] for side in "ab"]


@pytest.mark.parametrize("layout", ["contiguous", "padded"])
def test_an_op_that_drifted(cblas, layout):
    record(MATMUL | {"layout": layout}, NORM, setups=on(cblas("threshold")))
    found = explain("results", "product")
    assert found["verdict"] == "rounding"
    assert found["subject"] == {"name": "product", "tokens": 9}
    assert sorted(sides(found, "batch")) == ["1", "9"]
    assert found["first"]["inputs"] == ["f32[17, 300]", "f32[9, 300]"]
    assert found["axes"][0]["boundary"] == [2, 3]
    assert explain("results", "norm")["verdict"] == "identical"


def test_the_layout_reaches_the_reproducer(cblas):
    record(MATMUL | {"layout": "padded"}, setups=on(cblas("threshold")))
    explain("results", "--out", "results/explained")
    (entry,) = json.loads(Path("results/explained/case.json").read_text())["cases"]
    assert entry["layout"] == "padded"
    assert ".lda = 300," not in Path("results/explained/call.c").read_text()


def test_a_layout_that_the_library_never_sees_does_not_drift(cblas):
    record(MATMUL | {"layout": "strided"}, setups=on(cblas("threshold")))
    assert explain("results")["verdict"] == "identical"


@pytest.mark.parametrize("case", [MATMUL, MODEL], ids=lambda case: case["name"])
def test_the_one_case_that_failed_need_not_be_named(cblas, case):
    record(NORM, case, setups=on(cblas("wrong_from_5")), status=CHECK_FAILED)
    found = explain("results", status=CHECK_FAILED)
    assert found["subject"]["name"] == case["name"]
    assert found["verdict"] == "bug"
    assert found["fault"]["sides"] == ["b"]
    assert sides(found, "batch")[0] == "1"
    assert "The recorded result failed" in finding(found, "Note")


def test_the_inputs_are_those_of_the_runs_seed(cblas):
    def fault(seed):
        flags = ("--seed", seed)
        record(MATMUL, setups=on(cblas("one_percent")), flags=flags, status=CHECK_FAILED)
        return explain("results", status=CHECK_FAILED)["fault"]["complaint"]

    unseeded = explain(write_cases(MATMUL, setups=on(cblas("one_percent"))), status=CHECK_FAILED)
    assert fault(0) == unseeded["fault"]["complaint"] != fault(7)


def test_flags_replace_the_recorded_setups(cblas):
    record(MATMUL, setups=on(cblas("wrong_from_5")), status=CHECK_FAILED)
    assert explain("results", "--blas-library", cblas("right"))["verdict"] == "identical"
    found = explain("results", "--b", "backend=cpu")
    assert sides(found, "backend") == ["blas", "cpu"]
    assert found["verdict"] == "rounding"


def test_no_op_of_the_quick_suite_raises_an_alarm(cblas, info):
    quick = json.loads((ROOT / "cases" / "quick.json").read_text())
    ops = [case | {"tokens": 7} for case in quick["cases"] if "op" in case]
    report = record(*ops, setups=on(cblas("threshold"), backend=["cpu", "blas"]))
    assert {entry["op"] for entry in report["cases"]} == set(info["ops"])
    for entry in report["cases"]:
        found = explain("results", entry["name"])
        uses_library = entry["op"] in ("matmul", "expert_matmul", "attention", "out_prod")
        assert found["verdict"] == ("rounding" if uses_library else "identical"), entry["name"]
        assert (found["cure"] is not None) == uses_library, entry["name"]
        assert finding(found, "Note") == "", entry["name"]


@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_interleaved_sequences_with_few_outputs(cblas, model):
    case = MODEL | {"model": model, "order": "interleaved", "outputs": "sparse"}
    record(case, setups=on(cblas("threshold")))
    found = explain("results")
    assert (found["verdict"], found["subject"]["tokens"]) == ("rounding", 14)
    assert 0 < found["logits"]["rows"] < 14
    assert found["trial"]["works"]


@pytest.mark.parametrize(
    "words",
    [("-f", "story.txt"), ("-p", STORY), ("--tokens", token_list(random_tokens(24))), ()],
    ids=["file", "prompt", "tokens", "default"],
)
def test_a_sweep_from_another_folder(cblas, words):
    Path("story.txt").write_text(STORY)
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    flags = ("-m", "model.gguf", *words, "--backend", "blas", "--blas-library", cblas("threshold"))
    lockstep("sweep", *flags, "-c", 8, "--chunks", 3, "-b", "1,8", "--out", "results")
    direct = explain(*flags, "-c", 8, "--a", "batch=1", "--b", "batch=8")

    Path("elsewhere").mkdir()
    found = explain("../results", cwd="elsewhere")
    assert found["verdict"] == "rounding"
    assert found["subject"]["name"].endswith("chunk 1 of 3")
    assert found["subject"]["tokens"] == 8
    assert sides(found, "batch") == ["1", "8"]
    # The same tokens differ by the same amount, though a sweep takes logits from only some.
    assert layer_outputs(found) == layer_outputs(direct)
    assert layer_outputs(found)[-1] > 0


def test_a_sweep_with_a_library_beside_it_from_another_folder(cblas):
    shutil.copy(cblas("threshold"), "libmine.so")
    flags = ("-c", 8, "--chunks", 1, "--backend", "blas", "--blas-library", "libmine.so")
    lockstep("sweep", "-m", "synth:tiny", *flags, "-b", "1,8", "--out", "results")
    assert explain(".", cwd="results")["verdict"] == "rounding"


def test_chunks_that_shared_a_batch_are_explained_together(cblas):
    flags = ("-c", 4, "--chunks", 4, "--backend", "blas", "--blas-library", cblas("wrong_from_5"))
    lockstep("sweep", "-m", "synth:tiny", *flags, "-b", "4,8", "-o", "results", status=CHECK_FAILED)
    found = explain("results", status=CHECK_FAILED)
    assert found["verdict"] == "bug"
    assert found["subject"]["name"].endswith("chunks 1 to 2 of 4")
    assert found["subject"]["tokens"] == 8


def test_a_model_that_moved_can_be_named():
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    lockstep("sweep", "-m", "model.gguf", "-c", 8, "--chunks", 1, "-b", "1,8", "--out", "results")
    Path("model.gguf").rename("moved.gguf")
    assert "model.gguf" in complaint("explain", "results")
    assert explain("results", "-m", "moved.gguf")["verdict"] == "identical"


def test_a_case_file_gives_its_first_and_last_setups(cblas):
    cases = write_cases(NORM, MATMUL, setups=on(cblas("threshold"), batch=[2, 3, 7]))
    found = explain(cases, "product")
    assert found["verdict"] == "rounding"
    assert sides(found, "batch") == ["2", "7"]


def test_a_suite_is_a_source_too():
    found = explain("quick", "silu/outliers", "--a", "isa=scalar,batch=1", "--b", "batch=8")
    assert (found["verdict"], found["subject"]["name"]) == ("identical", "silu/outliers")


@pytest.mark.parametrize("source", ["results", "cases.json"])
@pytest.mark.parametrize(
    ("words", "named"),
    [
        ((), "name one of its 2 cases, such as norm, product"),
        (("sum",), 'no case is called "sum"'),
        (("prod",), "such as product"),
        (("product", "-c", 8), "--ctx-size"),
        (("product", "--type", "f16"), "--type"),
        (("product", "-m", "synth:tiny"), "--model"),
    ],
    ids=["no case", "unknown", "part of a name", "a length", "a type", "a model"],
)
def test_bad_usage_is_one_line(source, words, named):
    record(NORM, MATMUL, setups=None)
    assert named in complaint("explain", source, *words)


def test_a_bad_source_is_one_line():
    assert "results" in complaint("explain", "results")
    Path("results").mkdir()
    assert "results.json" in complaint("explain", "results")
    for content in ("{", "{}", "[]"):
        Path("results/results.json").write_text(content)
        assert "results.json" in complaint("explain", "results")


def test_a_crash_left_nothing_to_explain(cblas):
    record(MATMUL, setups=on(cblas("crash")), status=CHECK_FAILED)
    line = complaint("explain", "results")
    assert "crash" in line
    assert "replay it with" in line
