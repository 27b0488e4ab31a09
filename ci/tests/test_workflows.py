"""The workflows' rules, and the commands of their night, each job in a folder of its own."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from program import CHECK_FAILED, HELD, PROGRAM, ROOT

WORKFLOWS = {
    path.stem: yaml.load(path.read_text(), yaml.BaseLoader)
    for path in (ROOT / ".github" / "workflows").glob("*.yml")
}
NIGHT = WORKFLOWS["nightly"]["jobs"]
SHARDS = NIGHT["shard"]["strategy"]["matrix"]["shard"]

# The real program, on a few small cases.
NARROWED = f"""#!/bin/sh
case "$*" in *--shard*) set -- "$@" quick --filter rms_norm/ --setup backend=cpu $MORE ;; esac
exec {shlex.quote(str(PROGRAM))} "$@"
"""


def run_job(name, folder, **env):
    """Runs a job's commands as GitHub would, and returns the first exit status that is not 0."""
    (folder / "scripts").mkdir(parents=True)
    for script in ("setup", "build"):
        (folder / "scripts" / script).symlink_to(shutil.which("true"))
    for path in ("ci", "scripts/processes.py"):
        (folder / path).symlink_to(ROOT / path)
    (folder / "build").mkdir(exist_ok=True)
    (folder / "build" / "lockstep").write_text(NARROWED)  # An artifact is not executable.
    env |= {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "output", "GITHUB_SHA": "c" * 40}
    status = HELD
    with (folder / "log").open("w") as log:
        for step in NIGHT[name]["steps"]:
            if "run" in step and (status == HELD or "!cancelled()" in step.get("if", "")):
                command = ["bash", "-eo", "pipefail", "-c", step["run"]]
                done = subprocess.run(
                    command, cwd=folder, env=os.environ | env, stdout=log, stderr=log
                )
                status = status or done.returncode
    return status


def run_shards(folder, more=""):
    """Leaves them where the job that publishes in `folder` downloads them to."""
    for shard in SHARDS:
        runner = Path(f"{folder}-{shard}")
        status = run_job("shard", runner, SHARD=shard, SHARDS=str(len(SHARDS)), MORE=more)
        assert status == HELD, (runner / "log").read_text()
        shutil.copytree(runner / "build/shard", folder / f"build/shards/shard-{shard}")


def changes(folder):
    return json.loads((folder / "build/night/changes.json").read_text())


@pytest.mark.parametrize("workflow", WORKFLOWS.values(), ids=WORKFLOWS.keys())
def test_a_workflow_can_only_read_and_keeps_forks_off_our_machines(workflow):
    assert workflow["permissions"] == {"contents": "read"}
    for job in workflow["jobs"].values():
        assert "permissions" not in job
        assert "timeout-minutes" in job
        if job["runs-on"] != "ubuntu-24.04":
            assert workflow["on"].keys() <= {"schedule", "workflow_dispatch"}
            assert "vars.LOCKSTEP_GPU_RUNNER" in job["if"]


def test_the_build_lists_the_lanes_for_the_matrix():
    assert run_job("build", Path("runner")) == HELD
    lanes = json.loads(Path("runner/output").read_text().removeprefix("names="))
    assert "address" in lanes
    assert "night" not in lanes


def test_shards_become_nights_that_are_compared(without_pages):
    first, second = Path("first"), Path("second")
    run_shards(first)
    assert run_job("publish", first) == HELD, (first / "log").read_text()
    assert "::warning::No history" in (first / "log").read_text()
    assert changes(first)["new"]["label"] == "c" * 12
    assert (first / "summary").read_text() == (first / "build/night/summary.md").read_text()

    Path("none").mkdir()
    run_shards(second, f"--golden {Path('none').absolute()}")
    shutil.copytree(first / "build/history", second / "build/history")
    assert run_job("publish", second) == CHECK_FAILED, (second / "log").read_text()
    assert "::warning::" not in (second / "log").read_text()
    assert changes(second)["counts"]["new_failure"] > 0


def test_a_lone_shard_lies_straight_in_the_folder(without_pages):
    assert run_job("shard", Path("runner"), SHARD="1", SHARDS="1", MORE="") == HELD
    shutil.copytree("runner/build/shard", "night/build/shards")
    assert run_job("publish", Path("night")) == HELD, Path("night/log").read_text()
    assert changes(Path("night"))["verdict"] == "passed"


def test_a_night_that_lacks_a_shard_is_not_published(without_pages):
    folder = Path("night")
    run_shards(folder)
    shutil.rmtree(folder / "build/shards/shard-2")
    assert run_job("publish", folder) != HELD
    assert "missing: 2" in (folder / "log").read_text()
    assert not (folder / "build/history").exists()
    assert "ended before it wrote" in (folder / "summary").read_text()


def test_a_long_summary_is_cut_to_what_github_takes():
    Path("long.md").write_text("| a row |\n" * 200_000)
    env = os.environ | {"GITHUB_STEP_SUMMARY": "summary"}
    subprocess.run([ROOT / "ci" / "step-summary", "long.md"], env=env, check=True)
    text = Path("summary").read_text()
    assert 2**19 < len(text) < 2**20
    assert text.startswith("**This summary is cut short.")
    assert text.endswith("\n| a row |\n")
