"""ci/slurm, on a real Slurm of one node."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from program import (
    BAD_INPUT,
    CHECK_FAILED,
    HELD,
    MACHINE_LACKS,
    MATMUL,
    PROGRAM,
    ROOT,
    SUPPORT,
    lockstep,
    write_cases,
)
from waiting import is_running, wait_until

ONE_NODE = ROOT / "ci" / "slurm" / "one-node"
SUBMIT = ROOT / "ci" / "slurm" / "submit"
DAEMONS = ("munged", "slurmctld", "slurmd")
SELECTION = ("cases.json", "--golden", "goldens")
SMALL_JOBS = ("--sbatch=--cpus-per-task=1", "--sbatch=--mem=100M")


def run(*words, status=HELD, **options):
    done = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def daemon_ids(folder):
    return [int((folder / f"{daemon}.pid").read_text()) for daemon in DAEMONS]


@pytest.fixture(scope="module")
def cluster():
    """Its folder, which is not pytest's, since the path of a socket must be short."""
    if not shutil.which("sbatch"):
        pytest.skip("slurm-wlm is not installed")
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name:
        folder = Path(name)
        started = subprocess.run([ONE_NODE, "start", folder], capture_output=True, text=True)
        if "which is not loopback" in started.stderr:
            pytest.skip(started.stderr.strip())
        assert started.returncode == HELD, started.stderr
        try:
            assert started.stdout == f"export SLURM_CONF={folder}/slurm.conf\n"
            ids = daemon_ids(folder)
            yield folder
        finally:
            run(ONE_NODE, "stop", folder)
        assert not any(is_running(pid) for pid in ids)


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster / "slurm.conf"))
    monkeypatch.setenv("LOCKSTEP_PROGRAM", str(PROGRAM))
    yield cluster
    run("scancel", "--me")


@pytest.fixture
def gate(workplace, tmp_path, monkeypatch):
    """Cases of equal cost, of which the last stops its shard while the returned file exists."""
    library = tmp_path / "libgate.so"
    source = SUPPORT / "gate.c"
    run("cc", "-O1", "-ffp-contract=off", "-shared", "-fPIC", source, "-o", library, "-lm")
    cases = [{**MATMUL, "name": f"product-{index}"} for index in range(7)]
    gated = {"backend": "blas", "blas-library": str(library), "batch": [1, "all"], "threads": 1}
    write_cases(*cases, {**MATMUL, "name": "waits", "setups": gated})
    lockstep("golden", "update", *SELECTION)
    monkeypatch.setenv("TEST_GATE", str(tmp_path / "gate"))
    monkeypatch.setenv("TEST_GATE_REACHED", str(tmp_path / "reached"))
    Path("gate").touch()
    return Path("gate")


def submit(*options, status=HELD, selection=SELECTION):
    folders = ("--history", "history", "--work", "work", "--shards", 2)
    return run(SUBMIT, *folders, *SMALL_JOBS, *options, "--", *selection, status=status)


def task_at_gate():
    reached = Path("reached")
    wait_until(lambda: reached.exists() and reached.read_text(), "a task at the gate")
    index = int(reached.read_text())
    reached.unlink()
    return index


def job_field(job, name):
    words = run("scontrol", "--oneliner", "show", "job", job).stdout.split()
    return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))


def exit_status(job):
    wait_until(lambda: job_field(job, "JobState") in ("COMPLETED", "FAILED"), f"job {job}")
    return int(job_field(job, "ExitCode").partition(":")[0])


def program_of(task):
    """The id of the `lockstep` that a task's script started, which leads its workers."""
    lines = run("scontrol", "listpids", job_field(task, "JobId")).stdout.splitlines()[1:]
    ids = [int(line.split()[0]) for line in lines]
    ours = [pid for pid in ids if Path(f"/proc/{pid}/exe").resolve() == PROGRAM.resolve()]
    parents = {pid: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in ours}
    (leader,) = (pid for pid in ours if int(parents[pid].split()[1]) not in ours)
    return leader


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def untimed(report):
    return [{**result, "seconds": None} for result in report["results"]]


def nights():
    return [path.parent for path in Path("history").glob("[!.]*/changes.json")]


def test_the_daemons_listen_on_loopback_only(slurm):
    sockets = run("ss", "--no-header", "--listening", "--tcp", "--udp", "-np").stdout.splitlines()
    ours = [line for line in sockets if any(f"pid={pid}," in line for pid in daemon_ids(slurm))]
    assert [line.split()[4][:4] for line in ours] == ["127.", "127."]
    assert slurm.stat().st_mode & 0o077 == 0
    assert "still running" in run(ONE_NODE, "start", slurm, status=BAD_INPUT).stderr


def test_it_does_not_start_where_it_could_not_keep_to_loopback(cluster, monkeypatch):
    Path("getent").write_text("#!/bin/sh\nexit 2\n")  # The host's name has no address.
    Path("getent").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    done = run(ONE_NODE, "start", cluster / "other", status=MACHINE_LACKS)
    assert "not loopback" in done.stderr
    assert not (cluster / "other").exists()


def test_a_task_that_is_killed_and_then_runs_out_of_time_resumes(slurm, gate):
    array, merge = submit("--label", "on Slurm").stdout.split()
    index = task_at_gate()
    task = f"{array}_{index}"
    journal = Path(f"work/shard-{index}/journal.jsonl")
    wait_until(lambda: journal.read_text().count("\n") == 4, "the three cases before the gate")
    finished = journal.read_text()

    os.kill(program_of(task), signal.SIGKILL)
    assert task_at_gate() == index
    assert journal.read_text() == finished, "the finished cases ran again, with other times"
    assert (job_field(task, "Restarts"), job_field(merge, "Reason")) == ("1", "Dependency")

    run("scancel", "--batch", "--signal=USR1", task)  # As Slurm does before the time limit.
    assert task_at_gate() == index
    gate.unlink()
    assert exit_status(merge) == HELD, Path("work/merge.log").read_text()

    log = Path(f"work/shard-{index}.log").read_text()
    assert "was killed, and is requeued" in log
    assert "is near its time limit, and is requeued" in log
    assert f"Shard {index}/2, start 3" in log
    notes = results(f"work/shard-{index}")["summary"]["notes"]
    assert any(note.startswith("Resumed:") for note in notes)
    (night,) = nights()
    assert results(night)["label"] == "on Slurm"
    assert (night / "index.html").exists()
    lockstep("nightly", *SELECTION, "--history", "alone", "--out", "whole")
    assert len(untimed(results(night))) == 16
    assert untimed(results(night)) == untimed(results("whole"))


def test_preemptions_do_not_use_up_its_own_requeues(workplace, monkeypatch):
    """The script alone, since a real preemption takes Slurm some seconds."""
    for name, line in {"squeue": "echo RUNNING", "scontrol": "true", "dies": "kill -9 $$"}.items():
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    for name, value in {"ARRAY_JOB_ID": 7, "ARRAY_TASK_ID": 1, "RESTART_COUNT": 9}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    script = SUBMIT.with_name("shard.sbatch")
    logs = [run("bash", script, "dies", ".", 1, status=137).stdout for _ in range(4)]
    assert ["and is requeued" in log for log in logs] == [True, True, True, False]


@pytest.mark.parametrize("option", ["--sbatch=--mem-per-cpu=50M", "--sbatch=--mem=50M"])
def test_the_default_memory_gives_way_to_any_other(slurm, option):
    folders = ("--history", "history", "--work", "work", "--shards", 1)
    options = ("--sbatch=--cpus-per-task=1", "--sbatch=--hold", option)
    for job in run(SUBMIT, *folders, *options).stdout.split():
        assert job_field(job, "MinMemoryCPU" if "per" in option else "MinMemoryNode") == "50M"


def test_an_unfinished_shard_holds_back_the_night_and_a_failed_one_does_not(
    slurm, gate, without_pages
):
    cases = json.loads(Path("cases.json").read_text())["cases"]
    cases[0]["tokens"] += 1  # Its golden no longer fits.
    write_cases(*cases)
    array, merge = submit().stdout.split()
    index = task_at_gate()
    assert "still in the queue" in submit("--resume", status=BAD_INPUT).stderr
    run("scancel", f"{array}_{index}")
    assert exit_status(merge) == BAD_INPUT
    assert f"shard-{index}" in Path("work/merge.log").read_text()
    assert job_field(f"{array}_{index}", "JobState") == "CANCELLED"
    assert not nights()

    assert "is not empty" in submit(status=BAD_INPUT).stderr
    assert "other shards" in submit("--resume", status=BAD_INPUT, selection=["quick"]).stderr
    gate.unlink()
    submit("--resume", "--wait", status=CHECK_FAILED)
    assert "has finished already" in Path(f"work/shard-{3 - index}.log").read_text()
    (night,) = nights()
    failed = {each["case"] for each in results(night)["results"] if each["status"] == "failed"}
    assert failed == {"product-0"}
    assert "published already" in submit("--resume", status=BAD_INPUT).stderr


def test_submit_refuses_bad_options_and_leaves_no_job(slurm):
    assert "--shards" in submit("--shards", "0", status=BAD_INPUT).stderr
    assert "go after --" in submit("--golden", "goldens", status=BAD_INPUT).stderr
    refused = submit("--sbatch=--partition=none", status=BAD_INPUT)
    assert "sbatch refused the array" in refused.stderr
    assert not list(Path("work").iterdir())
    array_only = ("--shard-sbatch=--partition=all", "--shard-sbatch=--hold")
    refused = submit("--sbatch=--partition=none", *array_only, status=BAD_INPUT)
    assert "sbatch refused the merge" in refused.stderr
    wait_until(lambda: run("squeue", "--noheader").stdout == "", "an empty queue", 30)
