"""Setups that hang, and runs that are killed and resumed."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    MODEL,
    NORM,
    ON_VENDOR,
    PROGRAM,
    VENDOR,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    read_results,
    results_of,
    snapshot,
    timeless,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

STUCK = MATMUL | {"name": "stuck", "tokens": 7}
RUN = ("run", "cases.json", "--out", "results")


@pytest.fixture
def library(cblas, monkeypatch):
    """The setups of a library that hangs in STUCK while $TEST_CBLAS says so."""
    monkeypatch.setenv("TEST_CBLAS", "hang_at_7")
    return {"backend": ["cpu", "blas"], "blas-library": str(cblas()), "batch": [1, "all"]}


@contextmanager
def stuck_after(cases, words):
    """A run that has finished so many cases, and that is killed afterwards."""
    as_from_a_terminal = {
        "process_group": 0,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen(
        [PROGRAM, *words], stdout=subprocess.DEVNULL, **as_from_a_terminal
    ) as process:
        try:
            deadline = time.monotonic() + 120
            while not any(
                path.read_text().count("\n") > cases for path in Path().rglob("journal.jsonl")
            ):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


@pytest.fixture
def killed(library, monkeypatch, without_pages):
    write_cases(MATMUL, MODEL, STUCK, NORM, setups=library)
    with stuck_after(2, RUN):
        pass
    monkeypatch.setenv("TEST_CBLAS", "right")


def resumed_notes(report):
    return [note for note in report["summary"]["notes"] if note.startswith("Resumed")]


def test_a_hang_fails_and_the_run_goes_on(library):
    write_cases(STUCK, NORM, setups=library)
    report = lockstep_json(*RUN, "--timeout", 2, status=CHECK_FAILED)
    (hang,) = results_of(report, status="failed")
    assert (hang["case"], hang["setup"]["backend"], hang["setup"]["batch"]) == ("stuck", "blas", 7)
    assert hang["reason"].startswith("hang:")
    assert "--timeout 2" in hang["replay"]
    assert distinct(results_of(report, case="stuck", backend="cpu"), "status") == {"passed"}
    assert distinct(results_of(report, case="norm"), "status") == {"passed"}


def test_a_family_that_keeps_hanging_is_given_up(library):
    write_cases(*[STUCK | {"name": f"stuck {number}"} for number in range(6)], setups=library)
    report = lockstep_json(*RUN, "--timeout", 2, status=CHECK_FAILED)
    assert distinct(results_of(report, status="failed"), "case") == {f"stuck {n}" for n in range(3)}
    assert "hung in 3" in results_of(report, case="stuck 5", backend="blas")[0]["reason"]
    assert results_of(report, case="stuck 5", backend="cpu", status="passed")


def test_slow_work_is_no_hang(cblas):
    slow = {"model": "synth:tiny", "sequences": 4, "every_node": False, "repeat": False}
    write_cases(slow, setups={"backend": "blas", "blas-library": str(cblas("slow")), "batch": 1})
    report = lockstep_json(*RUN, "--timeout", 2)
    assert report["results"][0]["seconds"] > 3


def test_a_suspended_run_does_not_wake_up_to_a_hang(library):
    write_cases(MATMUL, STUCK, setups=library)
    with stuck_after(1, (*RUN, "--timeout", "3")) as process:
        process.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        process.send_signal(signal.SIGCONT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        assert process.wait(60) == CHECK_FAILED


def test_a_resumed_run_is_the_whole_run(killed):
    assert not Path("results/results.json").exists()
    whole = lockstep_json("run", "cases.json")
    report = lockstep_json(*RUN, "--resume")
    assert timeless(report) == timeless(whole)
    assert "2 of 4" in resumed_notes(report)[0]
    assert not Path("results/journal.jsonl").exists()


def test_finished_cases_do_not_run_again(killed, monkeypatch):
    monkeypatch.setenv("TEST_CBLAS", "one_percent")
    report = lockstep_json(*RUN, "--resume", status=CHECK_FAILED)
    assert distinct(results_of(report, status="failed"), "case") == {"stuck"}


def test_a_line_that_was_cut_short_is_run_again(killed):
    journal = Path("results/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    report = lockstep_json(*RUN, "--resume")
    assert "1 of 4" in resumed_notes(report)[0]
    assert timeless(report) == timeless(lockstep_json("run", "cases.json"))


def test_without_the_flag_a_run_starts_afresh(killed):
    assert not resumed_notes(lockstep_json(*RUN))
    assert not resumed_notes(lockstep_json(*RUN, "--resume"))


@pytest.mark.parametrize("flags", [("--seed", 1), ("--batch", 2), ("--filter", "o")])
def test_another_run_is_not_resumed(killed, flags):
    assert "--resume" in complaint(*RUN, "--resume", *flags)
    assert resumed_notes(lockstep_json(*RUN, "--resume"))


def test_results_of_a_library_that_was_replaced_are_not_resumed(install):
    install("hang_at_7")
    write_cases(MATMUL, STUCK, setups=ON_VENDOR)
    with stuck_after(1, RUN):
        pass
    Path(VENDOR).unlink()
    install("one_percent")
    report = lockstep_json(*RUN, "--resume", status=CHECK_FAILED)
    assert distinct(results_of(report, status="failed"), "case") == {"product", "stuck"}


def test_results_of_a_model_that_was_replaced_are_not_resumed(library):
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    write_cases(MODEL | {"model": "model.gguf"}, STUCK, setups=library)
    with stuck_after(1, RUN):
        pass
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "model.gguf")
    assert "model files" in complaint(*RUN, "--resume")


def test_an_unfinished_folder_keeps_its_old_results_and_is_not_taken_for_finished(library):
    write_cases(MATMUL, setups=library)
    earlier = lockstep_json(*RUN)
    write_cases(MATMUL, STUCK, setups=library)
    with stuck_after(1, RUN):
        assert "another run" in complaint(*RUN)
    assert read_results("results") == earlier
    assert "not finished" in complaint("merge", "results")
    assert "not finished" in complaint("diff", "results", "results")


def test_resume_needs_a_folder():
    assert "--out" in complaint("run", "--resume")


def test_a_killed_night_is_no_night_until_it_is_resumed(library, monkeypatch):
    write_cases(MATMUL, STUCK, setups=library)
    monkeypatch.setenv("TEST_CBLAS", "right")
    lockstep("golden", "update", "cases.json", "--golden", "goldens")
    night = ("nightly", "cases.json", "--golden", "goldens", "--history", "nights")
    monkeypatch.setenv("TEST_CBLAS", "hang_at_7")
    with stuck_after(1, night):
        pass
    assert not list(Path("nights").glob("[!.]*"))

    monkeypatch.setenv("TEST_CBLAS", "right")
    changes = lockstep_json(*night, "--resume")
    assert "1 of 2" in resumed_notes(read_results(Path("nights", changes["new"]["name"])))[0]
    assert not Path("nights/.unfinished").exists()


def test_ctrl_c_ends_a_night_at_once_and_harms_nothing(library, monkeypatch):
    write_cases(MATMUL, STUCK, setups=library)
    night = ("nightly", "cases.json", "--golden", "goldens", "--history", "nights", "--keep", "1")
    monkeypatch.setenv("TEST_CBLAS", "right")
    lockstep("golden", "update", "cases.json", "--golden", "goldens")
    lockstep(*night)
    before = snapshot(".")
    monkeypatch.setenv("TEST_CBLAS", "hang_at_7")
    with stuck_after(1, night) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    assert snapshot(".").items() >= before.items()

    monkeypatch.setenv("TEST_CBLAS", "right")
    assert lockstep_json(*night, "--resume")["changes"] == []
