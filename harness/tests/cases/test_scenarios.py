"""Scenarios as cases of one's own: in `run`, `golden`, `merge`, `nightly`, `explain` and pages."""

from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    ON_VENDOR,
    VENDOR_FAMILY,
    complaint,
    distinct,
    explain,
    lockstep,
    lockstep_json,
    read_results,
    results_of,
    timeless,
    write_cases,
)

KINDS = ("neighbours", "chunks", "prefix", "drafts", "restore", "after", "shift", "load")


def scenario(kind, **keys):
    few = {"requests": 20} if kind == "load" else {}
    usual = {"name": kind, "model": "synth:tiny", "prompt_tokens": 12, "new_tokens": 6}
    return usual | few | {"scenario": kind} | keys


def checks(result):
    return {check["name"]: check["passed"] for check in result["checks"]}


@pytest.mark.parametrize(("prompt", "new"), [(2, 1), (3, 9), (64, 1), (65, 2)])
def test_every_kind_holds_at_awkward_sizes(prompt, new):
    cases = [scenario(kind, prompt_tokens=prompt, new_tokens=new) for kind in KINDS]
    setups = {"backend": "cpu", "batch": [3, "all"], "threads": 1}
    report = lockstep_json("run", write_cases(*cases, setups=setups), "--seed", prompt)
    assert distinct(report["results"], "case") == set(KINDS)
    for result in report["results"]:
        assert result["subject"] == "scenario"
        assert checks(result)["plain"]
        assert checks(result)["state"]
        assert result["drift"]["rows"] > 0


def test_events_are_counted_and_hits_are_proved():
    cases = [scenario("prefix"), scenario("shift", shifts=5), scenario("restore", prompt_tokens=64)]
    report = lockstep_json("run", write_cases(*cases), "--batch", "all")
    prefix, shift, restore = report["results"]
    # Two full hits, a branch after one token, and one after the whole prompt.
    assert (prefix["scenario"]["events"], prefix["scenario"]["reused"]) == (4, 11 + 11 + 1 + 12)
    assert checks(prefix)["hit"]
    assert shift["scenario"]["events"] == 2 * 5 + 2
    assert 0.1 < shift["scenario"]["shift_error"] <= 1
    assert restore["scenario"]["events"] == len([1, 63, 64, 65])


def test_a_load_computes_every_request_and_follows_its_sampling():
    loads = [scenario("load", name=f"seed {seed}") for seed in (1, 2)]
    for seed, load in enumerate(loads):
        del load["prompt_tokens"]
        load |= {"token_ids": [1, 2, 3], "sampling": {"temperature": 1, "seed": seed}}
    done = lockstep("run", write_cases(*loads), "--out", "out")
    digests = set()
    for result in read_results("out")["results"]:
        figures = result["scenario"]
        assert (figures["requests"], figures["reused"]) == (20, 0)
        assert figures["tokens"] > 20 * (3 + 6)
        completions = figures["completions"]
        assert (completions["distinct"], completions["commonest"]) == (1, 20)
        assert completions["digest"] in done.stdout
        digests.add(completions["digest"])
    assert len(digests) == 2
    assert "<h3>Scenarios</h3>" in "".join(page.read_text() for page in Path("out").glob("*.html"))


def test_a_legal_drift_is_reported_limited_and_explained(install):
    install("threshold")
    cases = write_cases(scenario("chunks"), setups=ON_VENDOR)
    report = lockstep_json("run", cases)
    alone, together = results_of(report, family=VENDOR_FAMILY)
    assert alone["drift"]["differing"] == 0 < together["drift"]["differing"]
    assert "plain" not in checks(together)

    found = explain(cases, "--backend", "blas", "--blas-library", "./libvendor.so")
    assert (found["verdict"], found["scenario"]) == (
        "rounding",
        {"kind": "chunks", "event": "chunk"},
    )
    assert [found["first"][key] for key in ("node", "layer", "position")] == ["blk.0.attn_q", 0, 0]
    assert [axis["boundary"] for axis in found["axes"] if axis["matters"]] == [[2, 3]]

    write_cases(scenario("chunks", limits={"kl": 0}), setups=ON_VENDOR)
    (failed,) = results_of(lockstep_json("run", cases, status=CHECK_FAILED), status="failed")
    assert not checks(failed)["limit"]


def test_an_exact_backend_is_identical():
    found = explain("scenarios", "restore/synth:tiny/q8_0", "-m", "synth:tiny-gpt2")
    assert (found["verdict"], found["first"], found["scenario"]["event"]) == (
        "identical",
        None,
        "none",
    )


def test_a_night_finds_and_explains_a_bug_of_a_library(install):
    own = (write_cases(scenario("drafts"), setups=ON_VENDOR), "--golden", "goldens")
    install("right")
    lockstep("golden", "update", *own)
    assert Path("goldens/digests/scenario.json").exists()
    assert lockstep_json("nightly", *own, "--history", "nights")["changes"] == []

    install("wrong_from_5")
    changes = lockstep_json("nightly", *own, "--history", "nights", status=CHECK_FAILED)
    night = Path("nights", changes["new"]["name"])
    (failed,) = results_of(read_results(night), status="failed")
    assert not checks(failed)["bound"]
    assert failed["explanation"]["verdict"] == "bug"
    folder = night / failed["explanation"]["folder"]
    assert "blk.0.attn_q" in (folder / "index.html").read_text()
    lockstep("run", folder / "case.json", status=CHECK_FAILED)


@pytest.mark.usefixtures("without_pages")
def test_merged_shards_are_the_whole_run():
    cases = write_cases(scenario("load"), scenario("shift"), scenario("prefix"))
    for index in (1, 2):
        lockstep("run", cases, "--shard", f"{index}/2", "--out", index)
    merged = lockstep_json("merge", 1, 2, "--out", "merged")
    assert timeless(merged) == timeless(lockstep_json("run", cases))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (scenario("shift", model="synth:tiny-gpt2"), "RoPE"),
        (scenario("after", prompt_tokens=2048), "2,048"),
        (scenario("load", requests=2**24), "more than 16,777,216 tokens"),
        ({"scenario": "after", "model": "synth:tiny", "token_ids": [7]}, "2 tokens or more"),
        ({"scenario": "after", "model": "synth:tiny", "token_ids": [7, 515]}, "515"),
    ],
)
def test_what_the_model_cannot_play_is_refused(case, words):
    assert words in complaint("run", write_cases(case))


def test_a_sampled_load_judges_the_evaluations_that_drift(cblas):
    load = scenario("load", prompt_tokens=6, new_tokens=8, requests=40, slots=3, name="l")
    load |= {"every_node": False, "repeat": False, "sampling": {"temperature": 1}}
    setups = {"backend": "blas", "blas-library": str(cblas("wrong_from_5")), "batch": "all"}
    (result,) = lockstep_json("run", write_cases(load, setups=setups), status=CHECK_FAILED)[
        "results"
    ]
    assert not checks(result)["bound"]


def test_the_table_of_loads_has_the_setup_with_the_most_logits(cblas):
    setups = {"backend": "blas", "blas-library": str(cblas("drifting")), "batch": [1, "all"]}
    done = lockstep(
        "run", write_cases(scenario("load", kv_type="f32"), setups=setups), "--out", "out"
    )
    counts = [one["scenario"]["completions"] for one in read_results("out")["results"]]
    assert counts[0]["distinct_logits"] == 1 < counts[1]["distinct_logits"]
    (row,) = [line for line in done.stdout.splitlines() if counts[1]["digest"] in line]
    assert row.split()[-1] == str(counts[1]["distinct_logits"])


def test_a_drift_by_batch_is_not_put_down_to_an_earlier_restore(cblas):
    cases = write_cases(scenario("restore"))
    found = explain(cases, "--backend", "blas", "--blas-library", cblas("threshold"))
    assert (found["verdict"], found["scenario"]["event"]) == ("rounding", "chunk")


def test_a_draft_that_is_all_right_is_no_event():
    (result, *_) = lockstep_json("run", write_cases(scenario("drafts", new_tokens=1)))["results"]
    assert result["scenario"]["events"] == 0


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (scenario("neighbours", slots=1), "slots"),
        (scenario("load", sampling={"top_k": 4}), 'no effect without a "temperature"'),
    ],
)
def test_a_scenario_that_would_show_nothing_is_refused(case, cause):
    assert cause in complaint("run", write_cases(case))
