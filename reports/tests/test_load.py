import codecs
import json
import math

import pytest
from night_samples import night_document, write_json
from samples import difference, document, model_difference, model_result, op_result, skipped

from lockstep.errors import InputError
from lockstep.results import load_head, load_run, parse_run


def test_reads_a_model_result():
    run = parse_run(document([model_result(family="blas", batch=8, drift=1e-3)]))
    (result,) = run.results
    assert result.setup_text == "backend=blas,batch=8,threads=2"
    assert [layer.relative for layer in result.drift.by_layer] == [0, 1e-4, 1e-3]
    assert result.drift.by_position == {0: 0, 16: 1e-4, 32: 1e-3}
    assert result.perplexity.chunks[1].alone == 21.75
    assert run.environment == {"lockstep": "0.1.0", "isas": "scalar, avx2"}
    assert run.libraries["openblas-zen"]["version"] == "0.3.21"


def test_a_skip_has_no_measurements():
    (result,) = parse_run(document([skipped()])).results
    assert (result.promise, result.drift, result.digest, result.checks) == (None, None, None, ())


def test_null_ranks_above_every_number():
    (result,) = parse_run(document([op_result(drift=None)])).results
    assert result.drift.size == math.inf


def test_bits_that_differ_by_a_norm_of_zero_are_not_identical():
    signed_zeros = op_result() | {"drift": difference(0.0, differing=1)}
    (result,) = parse_run(document([signed_zeros])).results
    assert result.drift.size > 0


def test_unknown_keys_are_ignored():
    plain = parse_run(document([op_result()]))
    assert parse_run(document([op_result(weather={})], history=[])) == plain


def with_result(**changes):
    return json.dumps(document([op_result(), op_result() | changes]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ('{"format": 1, ', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "expected an object, got []"),
        ("{}", "format: missing"),
        ('{"format": 2}', "format: expected 1, the format that this version reads, got 2"),
        ('{"format": true}', "format: expected a count, got true"),
        ('{"format": 1}', "results: missing"),
        (json.dumps(document([]) | {"results": 3}), "results: expected a list, got 3"),
        (with_result(status="ok"), "results[1].status: expected passed, failed or skipped"),
        (with_result(setup={"batch": "eight"}), "results[1].setup.batch: expected a count"),
        (with_result(setup=[]), "results[1].setup: expected an object, got []"),
        (with_result(case=7), "results[1].case: expected a string, got 7"),
        (
            with_result(checks=[{"name": "a", "passed": 1}]),
            "results[1].checks[0].passed: expected true or false, got 1",
        ),
        (json.dumps(document([], kernels={"cpu": -1})), "kernels.cpu: expected a count, got -1"),
        (with_result(bound={"worst": "0.1"}), "results[1].bound.worst: expected a number"),
        (
            with_result(drift=model_difference(by_position={"positions": [0], "relative": []})),
            "results[1].drift.by_position: 1 positions but 0 values",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_names_the_file_and_the_place(tmp_path, text, cause):
    path = tmp_path / "results.json"
    path.write_text(text)
    with pytest.raises(InputError) as raised:
        load_run(path)
    assert str(raised.value).startswith(f"{path}: {cause}")


def test_a_head_is_read_without_the_rest(tmp_path):
    path = tmp_path / "results.json"
    write_json(path, night_document(0))
    path.write_text(path.read_text()[:-200])
    head = load_head(path)
    assert (head.standings["blas"].op_drift, head.results) == (1e-7, ())


def test_a_long_head_on_one_line_is_read_without_the_rest(tmp_path):
    content = night_document(0, kernels={f"cpu.kernel{index}": 1 for index in range(20_000)})
    path = tmp_path / "results.json"
    path.write_text(json.dumps(content)[:-200])
    head = load_head(path)
    assert (len(head.kernels), head.standings["blas"].op_drift) == (20_000, 1e-7)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_a_file_with_a_byte_order_mark_reads_like_a_clean_one(tmp_path, mark, encoding):
    content = night_document(0, label="thé 🍵")
    text = json.dumps(content, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    path = tmp_path / "results.json"
    path.write_bytes(mark + text.encode(encoding))
    assert load_run(path) == parse_run(content)
    assert load_head(path).label == "thé 🍵"


def test_half_a_surrogate_pair_is_replaced_and_a_whole_one_kept(tmp_path):
    path = tmp_path / "results.json"
    write_json(path, night_document(0, label="\ud800 🍵"))
    assert load_run(path).label == load_head(path).label == "? 🍵"


@pytest.mark.parametrize("indent", [None, 2, 4])
def test_a_reformatted_file_has_the_same_head(tmp_path, indent):
    content = night_document(0)
    write_json(tmp_path / "plain.json", content)
    (tmp_path / "other.json").write_text(json.dumps(content, indent=indent, sort_keys=True))
    plain, other = load_head(tmp_path / "plain.json"), load_head(tmp_path / "other.json")
    assert (other.standings, other.summary) == (plain.standings, plain.summary)
