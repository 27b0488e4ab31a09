"""A user's own model, outside the checkout: freeze, pass, plant a change, fail, accept, pass."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    MATMUL,
    MODEL,
    ON_VENDOR,
    ROOT,
    VENDOR,
    change_of,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

OWN = ("mine.json", "--golden", "goldens")
SWEEP = ("sweep", "-m", "model.gguf", "-f", "text.txt", "-c", 16, "--chunks", 2, "-b", "1,16")
BACKENDS = ("--backend", "cpu,blas", "--blas-library", VENDOR)


@pytest.fixture(autouse=True)
def model(workplace, install):
    assert ROOT not in Path.cwd().parents
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    Path("text.txt").write_text("Words that are long enough for two chunks of sixteen. " * 2)
    install("right")


def freeze(*flags):
    return lockstep_json(*SWEEP, *BACKENDS, "--save-case", *OWN, *flags)


def run(status=HELD, *flags):
    return lockstep_json("run", *OWN, *flags, status=status)


def failed_checks(report):
    checks = (check for result in report["results"] for check in result["checks"])
    return {check["name"] for check in checks if not check["passed"] and "excused" not in check}


def accept(reason, *flags, status=HELD):
    return lockstep("golden", "update", *OWN, "--reason", reason, *flags, status=status)


def frozen_case():
    (case,) = json.loads(Path("mine.json").read_text())["cases"]
    return case


def change_a_weight():
    content = bytearray(Path("model.gguf").read_bytes())
    content[len(content) // 8 * 4] ^= 1
    Path("model.gguf").write_bytes(content)


def change_the_rope_base():
    content = bytearray(Path("model.gguf").read_bytes())
    key = b"llama.rope.freq_base"
    content[content.index(key) + len(key) + 4 + 2] ^= 1  # After its type, in its third byte.
    Path("model.gguf").write_bytes(content)


def change_the_text():
    Path("text.txt").write_text("Other " + Path("text.txt").read_text())


def test_a_frozen_case_is_its_sweep_and_can_be_moved():
    swept = freeze()
    case = frozen_case()
    given = swept["results"][0]["input"]
    assert case["hashes"] == {"model": given["model_digest"], "tokens": given["tokens_digest"]}
    assert case["limits"] == {"growth": 1.5}

    Path("elsewhere").mkdir()
    for name in ("mine.json", "goldens", "model.gguf", "text.txt", VENDOR):
        shutil.move(name, "elsewhere")
    report = lockstep_json("run", "elsewhere/mine.json", "--golden", "elsewhere/goldens")
    assert [r["digest"] for r in report["results"]] == [r["digest"] for r in swept["results"]]
    assert {result["golden"]["state"] for result in report["results"]} == {"matched"}


def test_paths_lead_from_the_case_file():
    lockstep(*SWEEP, *BACKENDS, "--save-case", "cases/deep/mine.json", "--golden", "cases/deep/g")
    lockstep("run", "mine.json", "--golden", "g", cwd="cases/deep")


@pytest.mark.parametrize("backend", ["cpu", "blas"])
def test_a_missing_golden_fails(backend):
    lockstep(*SWEEP, "--backend", backend, "--save-case", "mine.json")
    Path("goldens").mkdir()
    assert {result["golden"]["state"] for result in run(CHECK_FAILED)["results"]} == {"missing"}
    lockstep("golden", "update", *OWN)
    run()


@pytest.mark.parametrize(
    ("plant", "which"),
    [(change_a_weight, "model"), (change_the_rope_base, "model"), (change_the_text, "tokens")],
)
def test_another_model_or_text_fails_until_it_is_accepted(plant, which):
    freeze()
    before = frozen_case()
    run()
    plant()
    assert f"hash of the {which}" in run(CHECK_FAILED)["results"][0]["reason"]
    assert "--reason" in lockstep("golden", "update", *OWN, status=CHECK_FAILED).stdout
    assert frozen_case() == before

    assert f"{which} hash in mine.json" in accept("retrained in March").stdout
    report = run()
    assert {result["golden"]["reason"] for result in report["results"]} == {"retrained in March"}
    assert frozen_case()["hashes"][which] != before["hashes"][which]
    assert frozen_case() | {"hashes": {}} == before | {"hashes": {}}


def test_a_library_that_drifts_more_than_the_frozen_one_fails_until_it_is_accepted(install):
    freeze()
    night = ("nightly", *OWN, "--history", "nights", "--strict")
    lockstep(*night)
    install("threshold")
    run()  # Rounding accounts for it.
    changes = lockstep_json(*night, status=CHECK_FAILED)
    failure = change_of(changes, "new_failure", "mine")
    assert failure["detail"].startswith("growth: drift grew from 0 to")
    assert failure["explanation"]["verdict"] == "different"
    lockstep(*shlex.split(failure["replay"])[1:], status=CHECK_FAILED)

    accept("the vendor splits its sums now")
    changes = lockstep_json(*night)
    assert change_of(changes, "fixed", "mine")["accepted"] == "the vendor splits its sums now"
    assert change_of(changes, "drift_grew", "mine")["accepted"] == "the vendor splits its sums now"

    install("wrong_from_5")
    lockstep(*night, "--max-explanations", 0, status=CHECK_FAILED)
    install("threshold")
    assert "accepted" not in change_of(lockstep_json(*night), "fixed", "mine")


@pytest.mark.parametrize("figure", ["kl", "flips", "perplexity"])
def test_a_limit_holds_up_to_its_figure(install, figure):
    install("wrong_from_5")
    report = lockstep_json(*SWEEP, *BACKENDS, status=CHECK_FAILED)
    alone, batched = results_of(report, backend="blas")
    level = {
        "kl": batched["drift"]["kl_mean"],
        "flips": batched["drift"]["flips"],
        "perplexity": abs(batched["perplexity"]["value"] / alone["perplexity"]["value"] - 1),
    }[figure]
    assert level > 0
    for share, checks in ((1.01, {"bound", "layer"}), (0.99, {"bound", "layer", "limit"})):
        limit = ("--limit", f"{figure}={level * share}")
        report = lockstep_json(*SWEEP, *BACKENDS, *limit, status=CHECK_FAILED)
        assert failed_checks(report) == checks


def test_a_broken_limit_becomes_a_known_variance_that_stays_visible(install):
    freeze("--limit", "kl=0")
    install("threshold")
    assert "limit" in failed_checks(run(CHECK_FAILED))
    lockstep("golden", "update", *OWN, status=CHECK_FAILED)
    assert "known variance" in accept("reported upstream as #12").stdout

    report = run()
    known = [result for result in report["results"] if "variance" in result]
    assert distinct(known, "backend") == {"blas"}
    assert known[0]["variance"]["reason"] == "reported upstream as #12"
    assert "reported upstream as #12" in lockstep("run", *OWN).stdout
    changes = lockstep_json("nightly", *OWN, "--history", "nights")
    assert "reported upstream as #12" in change_of(changes, "known_variance", "mine")["detail"]
    lockstep("golden", "diff", *OWN)

    install("wrong_from_5")
    assert failed_checks(run(CHECK_FAILED)) == {"bound", "layer", "movement", "variance"}
    install("right")
    assert "removed" in lockstep("golden", "update", *OWN, "--prune").stdout
    assert not any("variance" in result for result in run()["results"])


def test_a_known_variance_fails_when_it_grows(install):
    write_cases(MATMUL, path="mine.json", setups=ON_VENDOR)
    install("one_percent")
    assert "--excuse bound" in accept("a longer text", status=CHECK_FAILED).stdout
    assert "excusing bound at bound" in accept("a known fault", "--excuse", "bound").stdout
    run()
    install("ten_percent")
    report = run(CHECK_FAILED)
    assert failed_checks(report) == {"variance"}
    assert "bound grew from" in results_of(report, status="failed")[0]["reason"]
    lockstep("golden", "update", *OWN, status=CHECK_FAILED)
    accept("a longer text", status=CHECK_FAILED)
    accept("worse still", "--excuse", "bound")
    run()


@pytest.mark.parametrize("behaviour", ["crash", "unwritten"])
def test_no_reason_excuses_a_crash_or_a_missing_value(install, behaviour):
    write_cases(MATMUL, path="mine.json", setups=ON_VENDOR)
    install(behaviour)
    accept("please", "--excuse", "bound,repeat", status=CHECK_FAILED)
    assert not list(Path().glob("goldens/**/*.json"))


def test_a_second_variance_keeps_the_first_wherever_the_command_runs(install):
    freeze("--limit", "kl=0")
    install("threshold")
    accept("first")
    install("one_percent")
    accept("second", "--excuse", "bound")
    install("threshold")
    report = lockstep_json("run", Path("mine.json").absolute(), "--golden", "goldens")
    assert results_of(report, backend="blas")[0]["variance"]["reason"] == "first; second"


def test_runs_that_do_not_repeat_can_be_a_known_variance(install):
    write_cases(MATMUL | {"tokens": 41}, path="mine.json", setups=ON_VENDOR)
    install("flaky")
    assert "excusing bound and repeat" in accept("a race", "--excuse", "bound,repeat").stdout
    assert any(check.get("excused") for result in run()["results"] for check in result["checks"])


def test_a_variance_of_openblas_serves_its_other_core_types():
    limit = ("--backend", "blas", "-b", "1,7,16", "--limit", "kl=0")
    lockstep(*SWEEP[:-2], *limit, "--save-case", "mine.json", status=CHECK_FAILED)
    accept("known")
    changes = lockstep_json("nightly", *OWN, "--history", "nights")
    assert changes["counts"]["known_variance"] > 2


def test_a_rebuilt_library_is_held_to_the_baseline_that_was_stored_last(install):
    def rebuild():
        with Path(VENDOR).open("ab") as library:
            library.write(b"rebuilt")

    freeze()
    install("threshold")
    accept("new kernels")
    rebuild()
    run(HELD, "--strict")
    install("panels")
    accept("the old order again")
    install("threshold")
    rebuild()
    assert failed_checks(run(CHECK_FAILED, "--strict")) == {"growth"}


def test_a_variance_does_not_cover_an_exact_backend():
    write_cases(MATMUL, path="mine.json")
    lockstep("golden", "update", *OWN)
    variance = {"reason": "by hand", "date": "2026-01-01", "checks": ["repeat"], "levels": {}}
    document = {"format": 1, "cases": {"product": {"cpu": variance}}}
    Path("goldens/variances.json").write_text(json.dumps(document))
    stored = Path("goldens/digests/matmul.json")
    digest = json.loads(stored.read_text())["cases"]["product"]["digest"]
    stored.write_text(stored.read_text().replace(digest, "0" * 32))
    assert failed_checks(run(CHECK_FAILED)) == {"golden"}


def test_other_files_are_not_saved_over():
    freeze()
    for name in ("mine.json", "text.txt"):
        content = Path(name).read_bytes()
        assert "replace" in complaint(*SWEEP, "--save-case", name)
        assert Path(name).read_bytes() == content


@pytest.mark.parametrize(
    ("case", "limits", "cause"),
    [
        (MATMUL, {"kl": 1}, "limits.kl: only a model"),
        (MODEL, {"perplexity": 1}, "no perplexity"),
        (MODEL, {"flip": 1}, "flips"),
        (MODEL, {"growth": 0.5}, "1 or more"),
        (MODEL, {"kl": "nan"}, "0 or more"),
    ],
)
def test_a_limit_that_could_not_be_checked_is_refused(case, limits, cause):
    assert cause in complaint("run", write_cases(case | {"limits": limits}))
