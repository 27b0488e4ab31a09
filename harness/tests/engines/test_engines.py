"""engine=exec:PATH, with a toy engine and with the example."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from planted import ENGINE
from program import (
    CHECK_FAILED,
    MACHINE_LACKS,
    NORM,
    ROOT,
    SUPPORT,
    complaint,
    distinct,
    finding,
    lockstep,
    lockstep_json,
    results_of,
    token_list,
    write_cases,
)

from lockstep.trace import read_trace
from outside.checkpoint import write_checkpoint
from outside.models import MODELS, VOCABULARY

TOY = "exec:./toy"
TEXT = ("-p", "A model that we cannot read, in 2 chunks.", "-c", 16)
CASE = {"name": "alien", "model": "alien.bin", "sequences": [9, 6]}
SCENARIOS = ["neighbours", "chunks", "prefix", "drafts", "restore", "after", "shift", "load"]


@pytest.fixture(autouse=True)
def toy(workplace, monkeypatch):
    shutil.copy(SUPPORT / "toy_engine.py", "toy")
    Path("alien.bin").write_bytes(b"no format of ours")
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    yield
    assert not list(Path("scratch").glob("lockstep-*"))


def sweep(*flags, **options):
    words = ("-m", "alien.bin", *TEXT, "--engine", TOY, "-b", "1,4,16")
    return lockstep_json("sweep", *words, *flags, **options)


def explain(fault, *flags, **options):
    words = ("-m", "alien.bin", *TEXT, "--engine", TOY, "--engine.fault", fault, "--repeats", 3)
    return lockstep_json("explain", *words, "--a", "batch=1", "--b", "batch=16", *flags, **options)


def test_the_short_last_batch_is_checked_too(monkeypatch):
    monkeypatch.setenv("TOY_HAS", "cache tokenizer nodes operands")
    words = ("sweep", "-m", "alien.bin", *TEXT, "--engine", TOY, "-b", 10)
    report = lockstep_json(*words, "--engine.fault", "none,late-norm", status=CHECK_FAILED)
    right, wrong = report["results"]
    assert right["status"] == "passed"
    assert wrong["reason"].startswith("bound: norm")


def test_a_model_that_we_refuse_is_swept_with_the_engines_own_tokenizer():
    report = sweep("--engine.fault", "none,drift", "--repeat", "--out", "results")
    assert distinct(report["results"], "family") == {TOY, f"{TOY},engine.fault=drift"}
    drifting = results_of(report, family=f"{TOY},engine.fault=drift")
    assert [result["drift"]["differing"] > 0 for result in drifting] == [False, False, True]
    assert drifting[2]["drift"]["relative"] == pytest.approx(1e-6, rel=0.1)
    assert drifting[2]["drift"]["by_layer"][0]["differing"] > 0
    assert drifting[0]["input"]["tokens"] == 32
    assert {check["name"] for check in drifting[2]["checks"]} == {"repeat", "finite", "ceiling"}
    assert "toy 1" in Path("results/index.html").read_text()


def test_our_engine_is_skipped_where_it_refuses_the_model():
    report = sweep("--backend", "cpu")
    assert {result["status"] for result in results_of(report, family=TOY)} == {"passed"}
    for result in results_of(report, family="cpu"):
        assert result["status"] == "skipped"
        assert "our engine refuses the model" in result["reason"]


def test_an_engine_is_held_to_the_promise_that_it_makes(monkeypatch):
    monkeypatch.setenv("TOY_PROMISE", "exact")
    assert distinct(sweep()["results"], "promise") == {"exact"}
    report = sweep("--engine.fault", "drift", status=CHECK_FAILED)
    (failed,) = results_of(report, status="failed")
    assert failed["reason"].startswith("exact:")
    assert not explain("drift", status=CHECK_FAILED)["passed"]


def test_an_exact_engine_is_not_held_to_our_bits(monkeypatch):
    monkeypatch.setenv("PROMISE", "exact")
    words = ("-m", "synth:tiny", *TEXT, "-b", 16, "--engine", f"{ENGINE},lockstep")
    ours, theirs = lockstep_json("sweep", *words)["results"]
    assert (ours["family"], theirs["promise"]) == ("cpu", "exact")
    assert theirs["gap"]["differing"] > 0


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("crash", "crash: toy ended with signal 11 (Segmentation fault): the toy broke"),
        ("hang", "hang: toy gave no answer in 2 s"),
        ("chatter", "hang: toy gave no answer in 2 s"),
        ("garbage", "protocol: the answer of toy to evaluate"),
        ("no-trace", "trace.safetensors"),
        ("short", 'no node "logits" with 515 values'),
        ("other-tokens", "and was given"),
        ("fails", "toy: out of cheese"),
        ("nan", "logits are not finite"),
        ("race", "a second run gave other bits"),
    ],
)
def test_what_goes_wrong_there_is_a_result(fault, reason):
    flags = ("--engine.fault", f"{fault},none", "--timeout", 2, "--repeat")
    report = sweep(*flags, status=CHECK_FAILED)
    (failed,) = results_of(report, status="failed")
    assert failed["setup"]["batch"] == 16
    assert reason in failed["reason"]
    assert report["summary"]["passed"] == 5


def test_the_environment_is_an_axis():
    report = sweep("--env.TOY_VERSION", "default,2")
    assert distinct(report["results"], "environment") == {"toy-1", "toy-2"}
    (failed,) = results_of(sweep("--env.TOY_PROTOCOL=2", status=CHECK_FAILED), status="failed")
    assert "the protocol that this version speaks" in failed["reason"]


def test_an_axis_that_the_engine_lacks_is_noted():
    notes = sweep("--isa", "scalar")["summary"]["notes"]
    assert sum("had no effect" in note for note in notes) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("sweep", "-m", "alien.bin", "--engine", "exec:./gone"), "there is no program"),
        (("sweep", "-m", "alien.bin", "--engine", "exec:alien.bin"), "not executable"),
        (("sweep", "-m", "alien.bin", "--engine", "llamacpp"), "llama.cpp"),
        (("sweep", "-m", "gone.gguf", "--engine", TOY), "gone.gguf"),
        (("sweep", "-m", "alien.bin", "--engine", TOY, "--engine.fault", "drif"), "drift"),
        (("sweep", "-m", "alien.bin", "--engine", TOY, "-c", 2000), "passes the context"),
        (("sweep", "-m", "alien.bin", "--engine", TOY, "--env.TOY_HAS", "cache"), "no tokenizer"),
        (("sweep", "-m", "alien.bin", "--setup", f"engine={TOY},backend=cpu"), "another engine"),
        (("sweep", "-m", "alien.bin", "--engine", TOY, "--engine.fualt", "nan"), "engine.fault"),
        (("gradients", "-m", "synth:tiny", "--engine", TOY), "engine"),
    ],
)
def test_bad_usage_is_refused(words, cause):
    assert cause in complaint(*words)


def test_a_model_that_both_engines_refuse_is_bad_input():
    Path("unreadable").write_text("?")
    assert "it is not a toy" in complaint("sweep", "-m", "unreadable", "--engine", TOY)


def test_an_adapter_that_is_not_built_names_the_command():
    words = ("sweep", "-m", "synth:tiny", "--engine", "llama.cpp", "--llama-build", "never")
    assert "lockstep adapter FOLDER --name never" in complaint(*words, status=MACHINE_LACKS)


def test_ops_and_gradients_are_skipped():
    gradients = {"model": "synth:tiny", "sequences": [4], "gradients": "weights", "type": "f32"}
    report = lockstep_json(
        "run", write_cases(NORM, gradients, CASE, setups={"engine": TOY, "batch": 4})
    )
    assert [result["status"] for result in report["results"]] == ["skipped", "skipped", "passed"]


@pytest.mark.parametrize("promise", ["bounded", "exact"])
def test_goldens_hold_an_engine_to_its_own_bits(promise, monkeypatch):
    monkeypatch.setenv("TOY_PROMISE", promise)
    file = write_cases(CASE, setups={"engine": TOY, "batch": [1, "all"]})
    lockstep("golden", "update", file, "--golden", "goldens")
    assert [path.name for path in Path("goldens").rglob("*.json")] == ["toy-1.json"]

    def states(**options):
        report = lockstep_json("run", file, "--golden", "goldens", **options)
        return {result["golden"]["state"] for result in report["results"]}

    assert states() == {"matched"}
    first = Path("toy").read_text()
    Path("toy").write_text(first.replace("repr(prefix)", "repr(prefix[1:])"))
    assert states(status=CHECK_FAILED) == {"differs"}
    monkeypatch.setenv("TOY_VERSION", "2")
    assert states(status=CHECK_FAILED) == {"new"}  # Its logits have moved.
    Path("toy").write_text(first)
    assert states() == {"new"}
    Path("alien.bin").write_bytes(b"other weights")
    monkeypatch.setenv("TOY_VERSION", "1")
    assert states(status=CHECK_FAILED) == {"outdated"}


def test_a_frozen_sweep_finds_its_engine_from_another_folder():
    sweep("--engine.fault", "drift", "--save-case", "cases/frozen.json", "--golden", "goldens")
    (setups,) = json.loads(Path("cases/frozen.json").read_text())["cases"][0]["setups"]
    assert setups["engine"] == "exec:../toy"
    assert "backend" not in setups
    report = lockstep_json("run", "frozen.json", "--golden", "../goldens", cwd="cases")
    assert {result["golden"]["state"] for result in report["results"]} == {"matched"}


def test_a_night_explains_an_engine_that_broke_its_promise(monkeypatch):
    monkeypatch.setenv("TOY_PROMISE", "exact")
    engine = f"exec:{Path('toy').resolve()}"
    file = write_cases(CASE, setups={"engine": engine, "batch": [1, "all"]})
    lockstep("golden", "update", file, "--golden", "goldens")
    night = ("nightly", file, "--golden", "goldens", "--history", "history")
    lockstep(*night)
    source = Path("toy").read_text()
    Path("toy").write_text(source.replace('self.setup["engine.fault"] if', '"drift" if'))
    monkeypatch.setenv("TOY_VERSION", "2")
    lockstep(*night, status=CHECK_FAILED)
    (path,) = Path("history").glob("*/explanations/*/explanation.json")
    assert json.loads(path.read_text())["first"]["node"] == "blk.0.layer_output"
    page = (path.parents[2] / "exec-toy.html").read_text()
    assert "toy version: 1" in page
    assert str(Path.cwd()) not in page


def test_every_scenario_plays(monkeypatch):
    monkeypatch.setenv("TOY_PROMISE", "exact")
    common = {"model": "alien.bin", "prompt_tokens": 66, "new_tokens": 4, "repeat": False}
    cases = [common | {"scenario": kind} for kind in SCENARIOS]
    cases[-1] |= {"requests": 5, "sampling": {"temperature": 1}}
    report = lockstep_json("run", write_cases(*cases, setups={"engine": TOY, "batch": "all"}))
    figures = {result["scenario"]["kind"]: result["scenario"] for result in report["results"]}
    assert list(figures) == SCENARIOS
    assert figures["prefix"]["reused"] > 200
    assert figures["load"]["completions"]["distinct"] == 1


def test_the_tokens_that_an_engine_drops_on_its_way_back_are_evaluated_again(monkeypatch):
    monkeypatch.setenv("TOY_PROMISE", "exact")
    common = {"model": "alien.bin", "prompt_tokens": 20, "new_tokens": 12, "repeat": False}
    cases = [common | {"scenario": kind} for kind in ("drafts", "prefix", "load")]
    cases[-1] |= {"requests": 5, "drafts": 3, "sampling": {"temperature": 1}}
    file = write_cases(*cases, setups={"engine": TOY, "batch": 4})

    def results(short_by, **options):
        monkeypatch.setenv("TOY_SHORT_BY", str(short_by))
        return lockstep_json("run", file, **options)["results"]

    usual, short = ([result["scenario"] for result in results(count)] for count in (0, 6))
    assert all(b["evaluations"] > a["evaluations"] for a, b in zip(usual, short, strict=True))
    assert 0 < short[1]["reused"] < usual[1]["reused"]
    assert short[2]["completions"]["distinct"] == 1
    assert "length: expected 0 to" in results(-1, status=CHECK_FAILED)[0]["reason"]


@pytest.mark.parametrize("short_by", [0, 3, 99])
def test_an_engine_is_timed_at_depth_however_far_back_it_goes(monkeypatch, short_by):
    monkeypatch.setenv("TOY_HAS", "cache timer")
    monkeypatch.setenv("TOY_SHORT_BY", str(short_by))
    words = ("-m", "alien.bin", "--engine", TOY, "-p", 0, "-n", 1, "-d", 7, "-r", 3)
    assert lockstep_json("bench", *words)["tg"] == pytest.approx(1 / 8)


def test_an_engine_without_a_cache_skips_scenarios(monkeypatch):
    monkeypatch.setenv("TOY_HAS", "")
    scenario = {"model": "alien.bin", "scenario": "chunks"}
    report = lockstep_json("run", write_cases(CASE, scenario, setups={"engine": TOY, "batch": 4}))
    assert [result["status"] for result in report["results"]] == ["passed", "skipped"]
    assert "keeps no cache" in report["results"][1]["reason"]


def test_explain_finds_the_axis_its_boundary_and_the_node_and_claims_no_more():
    found = explain("drift", "--out", "why")
    assert found["verdict"] == "different"
    assert found["first"]["node"] == "blk.0.layer_output"
    assert found["axes"] == [
        {"axis": "batch", "a": "1", "b": "16", "matters": True, "boundary": [4, 5]}
    ]
    assert "Nothing could be checked against float64" in found["headline"]
    assert found["cure"] is None
    assert Path("why/index.html").exists()


def test_logits_alone_are_enough_to_explain(monkeypatch):
    monkeypatch.setenv("TOY_HAS", "cache tokenizer")
    found = explain("drift")
    assert found["first"]["node"] == "logits"
    assert "only the logits were compared" in finding(found, "Repeats")


def test_a_difference_that_tracing_hides_is_traced_to_its_switch():
    found = explain("fused")
    assert found["outside"]["tracing_hides"]
    assert found["b"]["tracing_changes_it"]
    assert found["switch"]["axis"] == "engine.fusion"
    assert "engine.fusion=off" in found["cure"]
    notes = sweep("--engine.fault", "fused")["summary"]["notes"]
    assert any("other bits when its nodes are watched" in note for note in notes)


def test_a_race_that_tracing_hides_is_traced_to_its_switch():
    found = explain("fused-race", status=CHECK_FAILED)
    assert (found["verdict"], found["first"]) == ("race", None)
    assert (found["switch"]["axis"], found["switch"]["side"]) == ("engine.fusion", "b")
    assert found["switch"]["runs"] > 6
    assert found["headline"].endswith("It goes away with engine.fusion=off.")
    assert "side B gave one result" in finding(found, "Cure")


def test_explain_tells_a_race_a_bug_and_the_same_bits():
    race = explain("race", status=CHECK_FAILED)
    assert (race["verdict"], race["first"]["node"]) == ("race", "blk.0.layer_output")
    assert race["cure"] is None
    assert "could not be shown to end the race" in finding(race, "Cure")
    bug = explain("nan", status=CHECK_FAILED)
    assert (bug["verdict"], bug["fault"]["sides"]) == ("bug", ["b"])
    assert explain("none")["verdict"] == "identical"


def test_explain_reports_a_crash_with_its_side():
    found = explain("crash", "--out", "why", status=CHECK_FAILED)
    assert (found["verdict"], found["fault"]["sides"]) == ("bug", ["b"])
    assert "the toy broke" in finding(found, "Fault")
    assert Path("why/index.html").exists()


def test_a_side_that_names_an_engine_inherits_only_the_batch():
    sweep("--engine.fault", "drift", "--out", "results")
    found = lockstep_json("explain", "results", "--b", f"engine={TOY}", "--repeats", 2)
    assert found["b"]["setup"] == f"engine={TOY},batch=16"


def test_its_page_keeps_secrets_and_claims_no_bound():
    sweep("--env.HF_TOKEN", "hunter2", "--out", "results")
    page = Path("results/exec-toy.html").read_text()
    assert "hunter2" not in page
    assert "No node could be checked" in page


def test_a_folder_that_a_kill_left_behind_goes_with_the_next_run():
    left, other = Path("scratch/lockstep-scratch-left"), Path("scratch/mine")
    for folder in (left, other):
        folder.mkdir()
        os.utime(folder, (0, 0))
    sweep()
    assert (left.exists(), other.exists()) == (False, True)


def test_a_trace_has_the_engines_nodes():
    words = ("-m", "alien.bin", "--tokens", "1,2,3", "-b", 2, "--engine", TOY)
    lockstep("trace", *words, "--keep", "mix", "-o", "toy.safetensors")
    trace = read_trace("toy.safetensors")
    assert [node.values is not None for node in trace.nodes] == [False, True, False]
    assert trace.node("blk.0.layer_output").values.shape == (3, 515)


def test_the_example_agrees_with_our_engine():
    write_checkpoint(Path("model"), MODELS["llama"])
    example = f"exec:{ROOT / 'harness' / 'adapters' / 'transformers_engine.py'}"
    case = {"model": "model", "sequences": [20, 7], "order": "interleaved", "outputs": "sparse"}
    setups = {"engine": ["lockstep", example], "backend": "cpu", "batch": [3, "all"]}
    report = lockstep_json("run", write_cases(case | {"kv_type": "f32"}, setups=setups))
    theirs = results_of(report, family=example)
    assert 0 < theirs[0]["gap"]["relative"] < 1e-5
    assert theirs[1]["accuracy"]["relative"] < 1e-5


def test_a_delta_net_that_runs_in_chunks_is_rounding():
    write_checkpoint(Path("model"), MODELS["qwen35"])
    example = f"exec:{ROOT / 'harness' / 'adapters' / 'transformers_engine.py'}"
    generator = random.Random(1)
    tokens = token_list(generator.randrange(VOCABULARY) for _ in range(100))
    words = ("-m", "model", "--tokens", tokens, "-c", 100, "--engine", example, "-b", 100)
    (result,) = lockstep_json("sweep", *words)["results"]
    assert (result["reference"]["precision"], result["reference"]["layers"]) == ("f32", 4)


def test_the_example_refuses_a_file_that_it_cannot_read():
    example = f"exec:{ROOT / 'harness' / 'adapters' / 'transformers_engine.py'}"
    words = ["-m", "synth:tiny", "--tokens", "1,2,3", "-o", "never.safetensors"]
    refusal = complaint("trace", *words, "--engine", example, status=MACHINE_LACKS)
    assert "Hugging Face folders" in refusal
