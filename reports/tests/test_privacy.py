import html
import shlex
import urllib.parse

import pytest
from night_samples import change, changes_document, night_document, standing, write_night
from pages import Page, draw
from samples import document, model_difference, model_result, op_result, skipped

from lockstep.privacy.anonymiser import Anonymiser
from lockstep.privacy.details import details_of
from lockstep.results import parse_run

HOME = "/home/mallory/Secret Project"
MODEL = f"{HOME}/models/tiny.gguf"
PROMPT = "Quoth the raven's ghost,\n'nevermore' --setup $HOME"
LIBRARIES = (f"{HOME}/old/libblas.so", "../stealth/new/libblas.so")
FAMILIES = [f"blas,blas-library={library}" for library in LIBRARIES]
SECRETS = (
    *("mallory", "secret", "project", "stealth", "/home", "raven", "nevermore"),
    *("31337", "27182", "buildbox", "trent", "gpu-node"),
)


@pytest.fixture(autouse=True)
def this_machine(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "buildbox.example.org")
    monkeypatch.setattr("getpass.getuser", lambda: "trent")


def anonymiser(results=(), **more):
    content = document([op_result(), *results], directory=HOME, **more)
    return Anonymiser(details_of(parse_run(content), None, ()))


@pytest.mark.parametrize(
    ("text", "public"),
    [
        (f"{MODEL}/q8_0", "tiny.gguf/q8_0"),
        ("../models/tiny.gguf/chunk=64/f32", "tiny.gguf/chunk=64/f32"),
        (f"cannot read {HOME}/notes/a.txt: gone", "cannot read a.txt: gone"),
        (f"ran in {HOME}.", "ran in …."),
        ("see /net/gpu-node-7/scratch/run.log.", "see run.log."),
        ("/data/stealth/other.gguf/q4_0", "other.gguf/q4_0"),
        ("stealth/other.gguf/q4_0", "other.gguf/q4_0"),
        ('opened "/mnt/My Stealth/lib.so" twice', 'opened "lib.so" twice'),
        ("~/stealth/a.so and ~eve/b.so and $HOME/stealth/c.so", "a.so and b.so and c.so"),
        ("-L/home/eve/lib", "-Llib"),
        ("under /Users/eve", "under …"),
        ("Mallory's patch, libmallory.so", "[user]'s patch, lib[user].so"),
        ("trent on buildbox.example.org, or BUILDBOX", "[user] on [host], or [host]"),
        ("ask eve@gpu-node-7.lan", "ask [address]"),
        ("see https://gpu-node-7/tickets/4 for it", "see [address] for it"),
        ("engine=e,env.DB=hunter2,env.LEVEL=3", "engine=e,env.DB=[secret],env.LEVEL=3"),
    ],
)
def test_what_is_private_is_taken_out(text, public):
    cases = [{"model": MODEL, "prompt": PROMPT}, {"token_ids": [31337, 27182]}]
    assert anonymiser(cases=cases).text(text) == public


@pytest.mark.parametrize(
    "text",
    [
        "matmul/q8_0/rows=576/width=1536",
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct/chunk=256/bf16",
        "synth:tiny/sequences=70+33+28/interleaved/kv=f32",
        "blas,place=matmul:cpu/attention@0-3:blas",
        "the library's error / bound, and/or 3/4 of it",
        "Intel(R) Xeon(R) CPU @ 2.20GHz",
    ],
)
def test_what_is_not_private_stays(text):
    cases = [{"model": "hf:HuggingFaceTB/SmolLM2-135M-Instruct"}, {"model": MODEL, "prompt": "a"}]
    assert anonymiser(cases=cases).text(text) == text


def test_a_user_or_host_with_one_of_our_names_mangles_nothing(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "cuda")
    monkeypatch.setattr("getpass.getuser", lambda: "norm")
    assert anonymiser([op_result("rms_norm/a")]).text("rms_norm on cuda") == "rms_norm on cuda"


def test_two_libraries_of_one_name_stay_apart_everywhere():
    hide = anonymiser([op_result(family=family) for family in FAMILIES])
    assert list(map(hide.family, FAMILIES)) == [
        "blas,blas-library=libblas.so",
        "blas,blas-library=libblas.so#2",
    ]
    assert hide.text(f"blas-library={LIBRARIES[1]},batch=1") == "blas-library=libblas.so#2,batch=1"
    assert hide.text("/home/mallory/stealth/new/libblas.so") == "libblas.so#2"


def test_two_cases_that_differ_only_in_a_secret_stay_apart():
    assert list(map(anonymiser().name, ["by-trent", "by-mallory", "by-trent"])) == [
        *("by-[user]", "by-[user]#2", "by-[user]")
    ]


def test_a_setting_of_a_run_that_stores_secrets_by_reference_stays():
    family = "exec:e,engine.precision=f16"
    hide = anonymiser([op_result(family=family)], secrets_by_reference=True)
    assert hide.family(family) == family
    assert hide.family("exec:e,engine.key=older") == "exec:e,engine.key=[secret]"


@pytest.mark.parametrize(
    ("words", "public"),
    [
        (
            [f"{HOME}/bin/ls", "sweep", "--model", MODEL, "--prompt", "$PROMPT", "-c", "8"],
            "lockstep sweep --model tiny.gguf --prompt PROMPT -c 8",
        ),
        (
            ["lockstep", "run", "my stealth/cases", "--case", "add/a", "--golden", "stealth/good"],
            "lockstep run cases --case add/a --golden good",
        ),
        ([], None),
    ],
)
def test_a_replay_command_keeps_its_shape(words, public):
    assert anonymiser([op_result(replay_words=words)]).command(words) == public


def telling_results():
    """A secret in every place where a run can hold one."""
    gossip = f"trent@gpu-node-7 ran {MODEL} on buildbox"
    results = []
    for family, library in zip(FAMILIES, LIBRARIES, strict=True):
        setup = f"backend=blas,batch=1,threads=2,blas-library={library}"
        for batch, drift in ((1, 0.0), (8, 1e-3)):
            result = model_result(f"{MODEL}/q8_0", family, batch, drift, environment="mallory-blas")
            result["setup"]["blas-library"] = library
            result["drift"]["against"] = setup
            result["input"]["model"] = MODEL
            results.append(result | {"gap": model_difference(0.1, against=f"{setup},x=y")})
        words = ["sweep", "--model", MODEL, "--prompt", PROMPT, "--tokens", "31337,27182"]
        results[-1] |= {
            "status": "failed",
            "reason": gossip,
            "replay": shlex.join([f"{HOME}/lockstep", *words, "--setup", setup]),
            "replay_words": [f"{HOME}/lockstep", *words[:4], "$PROMPT", "--setup", setup],
            "checks": [{"name": "bound", "passed": False, "excused": True, "detail": f"in {HOME}"}],
            "variance": {"reason": gossip, "date": "2026-09-01"},
            "golden": {"state": "new", "environment": "mallory-blas", "reason": gossip},
            "explanation": {"folder": f"{HOME}/why", "verdict": "fault"},
            "state": {"loaded from": library},
        }
    return [*results, skipped(f"{MODEL}/f16", FAMILIES[0], reason=gossip)], gossip


def telling_night(day):
    results, gossip = telling_results()
    library = {"library": "libmallory.so", "version": str(day), "links": f"{HOME}/{day}/x.so"}
    families = {family: standing(environments=["mallory-blas"]) for family in FAMILIES}
    families[f"blas,blas-library=/srv/stealth {day}/a.so"] = standing()
    night = night_document(
        day,
        results,
        libraries={"mallory-blas": library},
        environment={"host": "gpu-node-7"},
        command="sweep",
        label="on gpu-node-7",
        directory=HOME,
        machines=[{"shard": 1, "processor": "EPYC", "host": "gpu-node-7"}],
        families=families,
        cases=[{"model": MODEL, "prompt": PROMPT, "token_ids": [31337, 27182]}],
    )
    night["summary"] |= {"notes": [gossip], "problems": [gossip]}
    entry = change("new_failure", f"{MODEL}/q8_0", FAMILIES[1], detail=gossip, accepted=gossip)
    entry |= {"replay": results[1]["replay"], "setup": FAMILIES[1], "since": f"{HOME}/old"}
    entry["replay_words"] = results[1]["replay_words"]
    entry["drift"] = {"before": 1e-7, "after": 1e-3}
    moved = {"what": "libmallory.so", "fact": "path", "before": MODEL, "after": "", "backends": []}
    old = {"name": "gpu-node-7", "date": "2026-09-01", "label": "on gpu-node-7"}
    return night, changes_document([entry], day, [moved], old=old, problems=[gossip])


def test_no_secret_is_in_the_bytes_of_a_backends_page_or_of_any_figure(tmp_path):
    write_night(tmp_path, 0, *telling_night(0))
    last = write_night(tmp_path, 2, *telling_night(2))
    damaged = write_night(tmp_path, 1)
    (damaged / "results.json").write_text('{"format": "/home/mallory"}')
    draw(tmp_path)

    def found_in(path):
        text = html.unescape(urllib.parse.unquote(f"{path.name} {path.read_text()}")).lower()
        return [secret for secret in SECRETS if secret in text]

    assert found_in(last / "index.html") == list(SECRETS)
    figures = list(last.glob("figures/*.svg"))
    assert {"sweep.svg", "changes.svg", "blas-trends.svg"} < {path.name for path in figures}
    assert [(path.name, s) for path in [last / "blas.html", *figures] for s in found_in(path)] == []

    page = Page(last, "blas.html")
    assert {row["family"] for row in page.table("results")} == {
        "blas,blas-library=libblas.so",
        "blas,blas-library=libblas.so#2",
    }
    assert "lockstep sweep --model tiny.gguf --prompt PROMPT" in page.text("failures")
