"""scripts/bisect, on a small repository whose build script writes a stand-in for the program."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from program import BAD_INPUT, MACHINE_LACKS, MODEL, PROGRAM, ROOT, lockstep_json, write_cases
from waiting import is_running, wait_until

FOUND, AMBIGUOUS = 0, 1

BUILD = """#!/bin/sh
echo "$@" >>"$RECORD/builds"
echo "touched by the build" >>generated
if [ -e broken ]; then echo "c++ -Werror"; echo "kernel.cpp:1: error: broken"; exit 1; fi
if [ -e slow ]; then echo $$ >"$RECORD/builder"; exec sleep 600; fi
mkdir -p build
{ echo "#!$PYTHON -S"; echo "RULES = '$(cat *.rule | paste -sd/)'"; cat main.py; } >build/lockstep
chmod +x build/lockstep
"""
# The real program, but for the products that the commit's *.rule files hand to another backend.
MAIN = f"""
import os, sys
words = sys.argv[1:]
if RULES:
    words[words.index("--setup") + 1] += ",place=" + RULES
os.execv({str(PROGRAM)!r}, ["lockstep", *words])
"""


def git(*words):
    done = subprocess.run(["git", *words], cwd="repo", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(subject, files=None):
    """Files map to their text, or to None to be removed."""
    for name, text in (files or {}).items():
        path = Path("repo", name)
        path.unlink() if text is None else path.write_text(text)
    git("add", "--all")
    git("commit", "--allow-empty", "-m", subject)
    return git("rev-parse", "--short", "HEAD")


def moving(layer):
    return {f"{layer}.rule": f"matmul@{layer}:blas\n"}


def digest(*flags):
    report = lockstep_json("run", "cases.json", "--setup", ",".join(["backend=cpu", *flags]))
    return report["results"][0]["digest"]


def command(*words, case="tiny"):
    return ["repo/scripts/bisect", case, *words, "--cases", "cases.json"]


def bisect(*words, status=FOUND, **options):
    done = subprocess.run(command(*words, **options), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    assert_no_trace()
    return done


def assert_no_trace():
    assert len(git("worktree", "list").splitlines()) == 1
    assert not list(Path("scratch").iterdir())


@pytest.fixture(autouse=True)
def good(workplace, tmp_path, monkeypatch):
    """The first commit of repo/."""
    for name in ("repo/scripts", "scratch"):
        Path(name).mkdir(parents=True)
    Path("gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setenv("RECORD", str(tmp_path))
    monkeypatch.setenv("PYTHON", sys.executable)
    for name in ("bisect", "processes.py"):
        shutil.copy(ROOT / "scripts" / name, "repo/scripts")
    shutil.copytree(ROOT / "scripts" / "bisection", "repo/scripts/bisection")
    Path("repo/scripts/build").touch(0o755)
    write_cases({**MODEL, "sequences": [3], "repeat": False, "every_node": False})
    git("init", "--initial-branch=main")
    files = {"scripts/build": BUILD, "main.py": MAIN, "generated": ""}
    return commit("Start", {**files, ".gitignore": "build/\n__pycache__/\n"})


def test_it_names_the_commit_the_digests_and_the_layer(good):
    commit("Break the build", {"broken": ""})
    commit("Leave it broken")
    commit("Mend the build", {"broken": None})
    culprit = commit("Reorder a sum", moving(1))
    commit("Add a page")
    done = bisect(good, "HEAD")
    lines = done.stdout.splitlines()
    assert lines[:2] == [f"tiny changed in {culprit} Reorder a sum", "backend=cpu:"]
    assert lines[2].startswith(f"  before {digest()}, error")
    assert lines[3].startswith(f"  after  {digest('place=matmul@1:blas')}, error")
    assert lines[4:] == ["  first layer that moved: 1"]
    assert "skipped: it does not build: kernel.cpp:1: error: broken" in done.stderr


def test_the_checkout_its_build_and_its_own_bisection_are_left_alone(good):
    commit("Add a page")
    culprit = commit("Reorder a sum", moving(0))
    bad = commit("Add another")
    git("bisect", "start", bad, good)
    Path("repo/main.py").write_text("unfinished work")
    Path("repo/build").mkdir()
    Path("repo/build/CMakeCache.txt").write_text("LOCKSTEP_CUDA:BOOL=OFF\nOTHER:PATH=/a\n")
    hook = Path("repo/.git/hooks/post-checkout")
    hook.parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\ntouch "$RECORD/hooked"\n')
    hook.chmod(0o755)

    def state():
        views = (["rev-parse", "HEAD"], ["diff"], ["bisect", "log"], ["for-each-ref"])
        return [git(*words) for words in views], list(Path("repo/build").iterdir())

    before = state()
    assert culprit in bisect(good, bad, "-DMINE=1").stdout
    assert state() == before
    assert not Path("hooked").exists()
    assert set(Path("builds").read_text().splitlines()) == {"-DLOCKSTEP_CUDA:BOOL=OFF -DMINE=1"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "term"])
def test_an_interruption_ends_the_build_and_leaves_nothing(good, number):
    commit("Build for ever", {"slow": ""})
    commit("Reorder a sum", {"slow": None, **moving(1)})
    with subprocess.Popen(
        command(good, "HEAD"),
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        builder = Path("builder")
        wait_until(lambda: builder.exists() and builder.read_text(), "the build of a step")
        assert len(git("worktree", "list").splitlines()) == 2
        os.killpg(process.pid, number)
        assert process.wait(60) == 130
    assert not is_running(int(builder.read_text()))
    assert_no_trace()


def test_a_change_among_commits_that_do_not_build_is_not_pinned_on_one(good):
    hidden = commit("Reorder a sum", {"broken": "", **moving(2)})
    mended = commit("Mend the build", {"broken": None})
    commit("Add a page")
    lines = bisect(good, "HEAD", status=AMBIGUOUS).stdout.splitlines()
    assert lines[1:3] == [f"  {hidden} Reorder a sum", f"  {mended} Mend the build"]
    assert lines[-1] == "  first layer that moved: 2"


def test_a_second_change_is_pointed_out(good):
    first = commit("Reorder a sum", moving(2))
    second = commit("Reorder another", moving(0))
    lines = bisect(good, "HEAD").stdout.splitlines()
    assert first in lines[0]
    assert lines[-1].startswith(f"BAD has yet other bits: bisect again with {first}")
    assert second in bisect(first, "HEAD").stdout.splitlines()[0]


def test_a_branch_that_left_before_an_older_change_is_not_blamed():
    git("branch", "side")
    good = commit("Reorder a sum, long ago", moving(2))
    git("switch", "side")
    for page in range(4):
        commit(f"Add page {page}")
    git("switch", "main")
    git("merge", "--no-edit", "side")
    culprit = commit("Reorder another", moving(0))
    assert bisect(good, "HEAD").stdout.startswith(f"tiny changed in {culprit}")


def test_each_setup_is_followed(good):
    commit("Reorder a sum", moving(1))
    printed = bisect(good, "HEAD", "--setup", "backend=blas", "--setup", "backend=cpu").stdout
    assert "\nbackend=blas: unchanged, " in printed
    assert "\nbackend=cpu:\n  before " in printed


def test_it_refuses_what_it_cannot_bisect(good):
    same = commit("Add a page")
    broken = commit("Break the build", {"broken": ""})

    def complaint(*words, status=BAD_INPUT, **options):
        done = bisect(*words, status=status, **options)
        assert done.stdout == ""
        return done.stderr.splitlines()[-1]

    assert complaint(good, same).endswith(f"give tiny the same bits here: {digest()}")
    assert f"BAD, {broken} Break the build: it does not build" in complaint(good, broken)
    assert "is not an ancestor" in complaint(same, good)
    assert "the same commit" in complaint(good, good)
    assert '"nowhere" is not a commit' in complaint(good, "nowhere")
    assert 'no case is called "other"' in complaint(good, same, case="other")
    assert "did not end within" in complaint(good, same, "--timeout", "0.001")


def test_a_backend_that_the_machine_lacks_is_not_a_verdict(good, without_openblas):
    commit("Add a page")
    done = bisect(good, "HEAD", "--setup", "backend=blas", status=MACHINE_LACKS)
    assert "the case gave no result" in done.stderr


def test_bits_that_vary_from_run_to_run_are_refused(good):
    program = f"""import os, re, subprocess, sys
done = subprocess.run([{str(PROGRAM)!r}, *sys.argv[1:]], stdout=subprocess.PIPE, text=True)
print(re.sub('"digest": "', f'"digest": "{{os.getpid()}}', done.stdout))
sys.exit(done.returncode)
"""
    commit("Add a race", {"main.py": program})
    assert "two runs under backend=cpu differ" in bisect(good, "HEAD", status=BAD_INPUT).stderr
