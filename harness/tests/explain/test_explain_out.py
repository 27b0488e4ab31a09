"""What `explain --out` writes: the page, a case for `run`, and a program for a library's maker."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    batches_on,
    complaint,
    distinct,
    explain,
    finding,
    lockstep,
    lockstep_json,
    results_of,
    strict_json,
)

WHY = Path("why")
ALWAYS = {"explanation.json", "explanation.txt"}
CASE = {"case.json", "operands.safetensors"}


def files():
    return {path.name for path in WHY.iterdir()}


def call(library, source="call.c"):
    """Builds a vendor's program against a library, and runs it in its folder."""
    program = Path("call").absolute()
    flags = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, WHY / source, library, "-lm", "-o", program], check=True)
    return subprocess.run([program], cwd=WHY, capture_output=True, text=True, timeout=60)


def test_the_folder_holds_the_page_and_what_was_printed(cblas):
    done = lockstep("explain", *batches_on(cblas("threshold")), "--repeats", 2, "--out", WHY)
    assert done.stdout.startswith((WHY / "explanation.txt").read_text())
    stored = strict_json((WHY / "explanation.json").read_text())
    assert " ".join(done.stdout.split()).startswith(stored["headline"])
    assert set(stored["reproducer"]["files"]) == CASE | {"call.c"} <= files()
    page = (WHY / "index.html").read_text()
    assert "blk.0.attn_q" in page
    assert "16 interleaved sums" in page


def test_a_bug_gets_a_page_and_still_exits_with_1(cblas):
    found = explain(*batches_on(cblas("wrong_from_5")), "--out", WHY, status=CHECK_FAILED)
    assert found == strict_json((WHY / "explanation.json").read_text())
    assert "blk.0.attn_q is wrong on side B" in (WHY / "index.html").read_text()


@pytest.mark.usefixtures("without_pages")
class TestTheCase:
    def test_it_replays_a_drift_without_the_model_and_from_elsewhere(self, cblas):
        lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
        shutil.copy(cblas("threshold"), "libmine.so")
        flags = ("-m", "model.gguf", "-c", 12, "--backend", "blas", "--blas-library", "libmine.so")
        found = explain(*flags, "--a", "batch=1", "--b", "batch=12", "--out", WHY)
        assert found["reproducer"]["shows"]
        assert shlex.split(found["reproducer"]["command"])[1:] == ["run", "why/case.json"]

        Path("model.gguf").unlink()
        moved = WHY.rename("moved")
        report = lockstep_json("run", "case.json", cwd=moved)
        assert distinct(report["results"], "case") == {"blk.0.attn_q"}
        assert distinct(report["results"], "batch") == {1, 12}
        assert len(distinct(report["results"], "digest")) == 2

    @pytest.mark.parametrize("role", ["attn_q", "attention"])
    def test_it_fails_for_a_bug_until_the_library_is_mended(self, cblas, role):
        flags = ("-c", 12, "--place", f"{role}@1:blas", "--blas-library", cblas("wrong_from_5"))
        sides = ("--a", "batch=1", "--b", "batch=12")
        explain("-m", "synth:tiny", *flags, *sides, "--out", WHY, status=CHECK_FAILED)
        report = lockstep_json("run", WHY / "case.json", status=CHECK_FAILED)
        assert distinct(report["results"], "case") == {f"blk.1.{role}"}
        assert distinct(results_of(report, status="failed"), "batch") == {12}
        assert distinct(results_of(report, status="passed"), "batch") == {1}
        lockstep("run", WHY / "case.json", "--blas-library", cblas("right"))

    def test_it_can_be_explained_in_turn(self, cblas):
        found = explain(*batches_on(cblas("threshold")), "--out", WHY)
        again = explain(WHY / "case.json")
        assert again["verdict"] == "rounding"
        assert again["axes"] == found["axes"]
        assert [again["orders"][side] for side in "ab"] == [found["orders"][side] for side in "ab"]

    def test_a_race_is_replayed_by_the_command_that_repeats(self, cblas):
        found = explain(*batches_on(cblas("flaky")), "--out", WHY, status=CHECK_FAILED)
        words = shlex.split(found["reproducer"]["command"])[1:]
        assert lockstep_json(*words, status=CHECK_FAILED)["verdict"] == "race"


@pytest.mark.usefixtures("without_pages")
class TestTheProgram:
    @pytest.mark.parametrize(
        ("behaviour", "place"),
        [("threshold", "none"), ("scores_drift", "matmul:cpu"), ("values_drift", "matmul:cpu")],
    )
    def test_it_shows_a_drift_on_seeded_inputs(self, cblas, behaviour, place):
        found = explain(*batches_on(cblas(behaviour)), "--place", place, "--out", WHY)
        assert not found["reproducer"]["holds_weights"]
        assert "HOLDS WEIGHTS" not in finding(found, "Replay")
        assert files() == ALWAYS | CASE | {"call.c"}

        done = call(cblas(behaviour))
        assert done.returncode == 1
        assert "the first is value" in done.stdout
        assert "BOUND BROKEN" not in done.stdout
        assert call(cblas("right")).returncode == 0

    def test_it_shows_a_bug_in_the_call_that_has_it(self, cblas):
        found = explain(*batches_on(cblas("wrong_from_5")), "--out", WHY, status=CHECK_FAILED)
        assert not found["reproducer"]["holds_weights"]
        done = call(cblas("wrong_from_5"))
        assert done.returncode == 1
        call_a, call_b = done.stdout.split("\nB\n")
        assert "m=1, n=128, k=128" in call_a
        assert "BOUND BROKEN" not in call_a
        assert "m=12, n=128, k=128" in call_b
        assert "BOUND BROKEN" in call_b

    def test_it_holds_weights_if_only_they_show_the_bug_and_warns_of_that(self, cblas):
        found = explain(*batches_on(cblas("saturating")), "--out", WHY, status=CHECK_FAILED)
        assert found["reproducer"]["holds_weights"]
        assert (
            set(found["reproducer"]["files"]) == files() - ALWAYS == CASE | {"call.c", "call.bin"}
        )
        assert "HOLDS WEIGHTS" in finding(found, "Replay")
        assert "weights" in (WHY / "call.c").read_text().partition("#include")[0].lower()

        done = call(cblas("saturating"))
        assert done.returncode == 1
        assert "BOUND BROKEN" in done.stdout
        assert call(cblas("right")).returncode == 0
        (WHY / "call.bin").unlink()
        assert call(cblas("right")).returncode == 2

    def test_two_libraries_get_one_each(self, cblas):
        sides = ("--a", f"blas-library={cblas('right')}", "--b", f"blas-library={cblas('panels')}")
        explain("-m", "synth:tiny", "-c", 12, "--backend", "blas", *sides, "--out", WHY)
        assert files() == ALWAYS | CASE | {"call_a.c", "call_b.c"}
        assert call(cblas("right"), "call_a.c").returncode == 0
        assert call(cblas("panels"), "call_b.c").returncode == 0


@pytest.mark.usefixtures("without_pages")
def test_a_second_explanation_leaves_none_of_the_first_and_all_else(cblas):
    WHY.mkdir()
    (WHY / "notes.txt").write_text("Mine.")
    for behaviour, status, written in (
        ("saturating", CHECK_FAILED, CASE | {"call.c", "call.bin"}),
        ("threshold", HELD, CASE | {"call.c"}),
        ("right", HELD, set()),
    ):
        explain(*batches_on(cblas(behaviour)), "--out", WHY, status=status)
        assert files() == ALWAYS | written | {"notes.txt"}


def test_a_second_page_leaves_no_figure_of_the_first(cblas):
    explain(*batches_on(cblas("threshold")), "--out", WHY)
    assert list(WHY.glob("figures/*"))
    explain(*batches_on(cblas("right")), "--out", WHY)
    assert list(WHY.glob("figures/*")) == []


@pytest.mark.usefixtures("without_pages")
def test_bad_usage_leaves_an_earlier_explanation_whole(cblas):
    explain(*batches_on(cblas("threshold")), "--out", WHY)
    before = files()
    assert "515" in complaint("explain", *batches_on(cblas("right")), "--tokens", 515, "--out", WHY)
    assert files() == before


def test_a_folder_of_results_is_refused(cblas):
    WHY.mkdir()
    (WHY / "results.json").write_text(json.dumps({}))
    line = complaint("explain", *batches_on(cblas("threshold")), "--out", WHY)
    assert "--out" in line
    assert "results" in line
    assert files() == {"results.json"}


def test_a_file_is_refused(cblas):
    WHY.write_text("Mine.")
    assert "--out" in complaint("explain", *batches_on(cblas("threshold")), "--out", WHY)
    assert WHY.read_text() == "Mine."


def test_files_that_are_not_its_own_are_not_replaced(cblas):
    words = ("explain", *batches_on(cblas("threshold")), "--repeats", 2)
    Path("mine").mkdir()
    Path("mine/call.c").write_text("mine")
    assert "not from an earlier explanation" in complaint(*words, "--out", "mine")
    assert Path("mine/call.c").read_text() == "mine"

    lockstep(*words, "--out", "why")
    before = Path("why/operands.safetensors").read_bytes()
    for source in ("why", "why/case.json"):
        assert "what is being explained" in complaint("explain", source, "--out", "why")
    assert "abacus" in complaint(*words, "--kernel", "abacus", "--out", "why")
    assert Path("why/operands.safetensors").read_bytes() == before
    assert explain("why")["verdict"] == "rounding"
