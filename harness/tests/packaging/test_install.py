"""The three ways to install: a wheel, a git URL, and `cmake --install`.

pip builds from a temporary commit of the working tree, which is deleted before the program runs. In
a clean clone that is HEAD; elsewhere it includes what has not been committed yet.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest
from program import (
    BAD_INPUT,
    CHECK_FAILED,
    HELD,
    MACHINE_LACKS,
    ROOT,
    lockstep,
    lockstep_json,
    results_of,
)

BUILD = ROOT / "build"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
FEW_CASES = ("--filter", "matmul/f32", "--backend", "cpu")
TEXT = "The same bits, whoever links them."


def call(*words, status=HELD, **options):
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600, **options)
    assert done.returncode == status, f"{shlex.join(command)}\n{done.stdout[-4000:]}{done.stderr}"
    return done


def settings_of_build():
    """With the same compiler and flags as the checkout's build, ccache has every object."""
    names = "LOCKSTEP_WERROR|LOCKSTEP_CUDA|CMAKE_CUDA_ARCHITECTURES|CMAKE_CXX_COMPILER"
    found = re.findall(rf"^({names}):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return [f"-D{name}={value}" for name, value in found]


def commit_working_tree(folder):
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    # A hook that runs the tests has GIT_DIR set, which would send this commit to the checkout.
    alone = {"PATH": os.environ["PATH"]}
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "Working tree"]):
        call("git", *words, cwd=folder, env=alone)
    return folder


def pip(environment, *words):
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }
    variables["CMAKE_ARGS"] = shlex.join(settings_of_build())
    return call(environment / "bin" / "python", "-m", "pip", *words, env=variables)


def environment_with_libraries(folder):
    """Borrows pip and the libraries of the Python that runs the tests, but not its `lockstep`."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    site = the_one(folder.glob("lib/*/site-packages"))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def files_under(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


def the_one(paths):
    (path,) = paths
    return path


def home_of(prefix):
    return the_one(prefix.glob("**/share/lockstep"))


def compiled_program(prefix):
    return home_of(prefix).parents[1] / "bin" / "lockstep"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    if not (BUILD / "CMakeCache.txt").is_file():
        pytest.skip("needs the build folder of scripts/build")
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def bare(scratch):
    """The variables of a user with nothing activated, and not even a python3 on the path."""
    (scratch / "user").mkdir()
    return {"HOME": str(scratch / "user"), "PATH": str(scratch / "user")}


@pytest.fixture(scope="module")
def from_wheel(scratch):
    """In an environment with nothing but what the wheel asks for."""
    environment = scratch / "wheel's environment"
    call(sys.executable, "-m", "venv", environment)
    source = commit_working_tree(scratch / "source-of-wheel")
    pip(environment, "wheel", "--no-deps", "--wheel-dir", scratch / "wheels", source)
    shutil.rmtree(source)
    pip(environment, "install", "--no-compile", the_one((scratch / "wheels").iterdir()))
    return environment


@pytest.fixture(scope="module")
def from_git(scratch):
    environment = environment_with_libraries(scratch / "git-environment")
    source = commit_working_tree(scratch / "source-of-git")
    pip(environment, "install", "--no-compile", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    return environment


@pytest.fixture(scope="module")
def from_cmake(scratch):
    call("cmake", "--install", BUILD, "--prefix", scratch / "first-prefix")
    return (scratch / "first-prefix").rename(scratch / "moved prefix")


@pytest.fixture(params=["from_wheel", "from_git", "from_cmake"])
def prefix(request):
    return request.getfixturevalue(request.param)


def check_run(program, *flags, env):
    """The run must pass, have been compared with the goldens, and have drawn its page."""
    call(program, "run", *flags, "--out", "out", env=env)
    report = json.loads(Path("out/results.json").read_text())
    exact = results_of(report, backend="cpu", status="passed")
    assert {result["golden"]["state"] for result in exact} == {"matched"}
    assert "</html>" in Path("out/index.html").read_text()
    assert list(Path("out").rglob("*.png"))


def test_a_wheel_runs_the_quick_suite_in_an_empty_folder(from_wheel, bare):
    before = files_under(home_of(from_wheel))
    check_run(from_wheel / "bin" / "lockstep", env=bare)
    assert files_under(home_of(from_wheel)) == before


def test_a_git_url_runs_in_an_empty_folder(from_git, bare):
    check_run(from_git / "bin" / "lockstep", *FEW_CASES, env=bare)


def test_a_moved_prefix_runs_with_its_own_python_package(from_cmake, bare):
    # This Python can import the checkout's package too. Its bytecode shows which one it took.
    variables = bare | {"LOCKSTEP_PYTHON": sys.executable, "PYTHONPYCACHEPREFIX": "compiled"}
    check_run(from_cmake / "bin" / "lockstep", *FEW_CASES, env=variables)
    package = home_of(from_cmake) / "reports" / "lockstep"
    assert list((Path("compiled") / package.relative_to("/")).glob("report.*.pyc"))


def test_cmake_in_a_virtual_environment_uses_its_python(bare):
    environment = environment_with_libraries(Path("environment").absolute())
    call("cmake", "--install", BUILD, "--prefix", environment)
    check_run(environment / "bin" / "lockstep", *FEW_CASES, env=bare)


def test_an_installed_program_builds_the_adapter_and_finds_it(from_wheel, bare, llama_prefix):
    program = from_wheel / "bin" / "lockstep"
    built = call(program, "adapter", llama_prefix, "--json", env=bare | {"PATH": os.defpath})
    words = ("-m", "synth:tiny", "-c", 16, "--chunks", 1, "--engine", "llama.cpp")
    try:
        assert "llama.cpp (bounded" in call(program, "sweep", *words, env=bare).stdout
    finally:
        Path(json.loads(built.stdout)["file"]).unlink()


def test_the_data_is_that_of_the_checkout(prefix):
    for folder in ("cases", "reference/golden"):
        assert files_under(home_of(prefix) / folder) == files_under(ROOT / folder)
    package = the_one(prefix.glob("**/lockstep/launcher.py")).parent
    assert files_under(ROOT / "reports" / "lockstep").items() <= files_under(package).items()


def test_the_program_needs_only_the_compilers_own_libraries(prefix):
    dynamic = call("readelf", "--dynamic", compiled_program(prefix)).stdout
    needed = set(re.findall(r"\(NEEDED\).*\[(?:lib)?([a-z_+]+)", dynamic))
    assert {"c"} <= needed <= {"c", "m", "dl", "rt", "pthread", "ld", "gcc_s", "stdc++"}
    assert "RUNPATH" not in dynamic


def test_nothing_installed_names_the_folder_that_it_was_built_from(prefix):
    files = files_under(home_of(prefix).parents[1])
    for name in (
        f"{ROOT}/engine",
        f"{ROOT}/harness",
        f"{ROOT}\0",
        "source-of-",
        "pip-req-build",
        "first-prefix",
    ):
        assert [path for path, content in files.items() if name.encode() in content] == []


def test_a_program_without_its_data_does_not_fall_back_on_the_checkout(from_cmake, bare):
    Path("bin").mkdir()
    shutil.copy(from_cmake / "bin" / "lockstep", "bin")
    assert json.loads(call("bin/lockstep", "info", "--json", env=bare).stdout)["suites"] == []
    named = bare | {"LOCKSTEP_HOME": str(home_of(from_cmake))}
    assert "quick" in json.loads(call("bin/lockstep", "info", "--json", env=named).stdout)["suites"]


def test_a_build_folder_elsewhere_finds_its_checkout_and_compiles_no_path_in():
    call("cmake", "-S", ROOT, "-B", "elsewhere", "-G", "Ninja", "-DLOCKSTEP_CUDA=OFF")
    unit = "engine/CMakeFiles/lockstep_engine.dir/inference/page_table.cpp.o"
    call("cmake", "--build", "elsewhere", "--target", unit)
    compiled = Path("elsewhere", unit).read_bytes()
    assert b"engine/inference/page_table.cpp" in compiled
    assert f"{ROOT}/".encode() not in compiled

    shutil.copy(BUILD / "lockstep", "elsewhere")
    assert "quick" in json.loads(call("elsewhere/lockstep", "info", "--json").stdout)["suites"]


def test_the_version_has_one_source(scratch, from_wheel, from_cmake, bare):
    wheel = the_one((scratch / "wheels").iterdir())
    assert wheel.name.startswith(f"lockstep-{VERSION}-py3-none-linux_")
    for installed in (from_wheel, from_cmake):
        printed = call(installed / "bin" / "lockstep", "--version", env=bare).stdout
        assert printed == f"lockstep {VERSION}\n"
    package = the_one(from_cmake.glob("**/lockstep-config-version.cmake")).read_text()
    assert VERSION.startswith(re.search(r'set\(PACKAGE_VERSION "(.+)"\)', package)[1])


@pytest.mark.parametrize("on_path", [True, False], ids=["on_path", "by_path"])
def test_a_replay_command_can_be_typed(from_wheel, bare, cblas, on_path):
    script = from_wheel / "bin" / "lockstep"
    variables = bare | {"PATH": str(script.parent)} if on_path else bare
    faulty = ("--backend", "blas", "--blas-library", cblas("one_percent"), "-b", 3)
    words = ("run", "--filter", "matmul/f32", *faulty, "--json")
    report = json.loads(call(script, *words, status=CHECK_FAILED, env=variables).stdout)
    failure = results_of(report, status="failed")[0]
    assert shlex.split(failure["replay"])[0] == ("lockstep" if on_path else str(script))

    again = call("/bin/sh", "-c", f"{failure['replay']} --json", status=CHECK_FAILED, env=variables)
    assert the_one(json.loads(again.stdout)["results"])["digest"] == failure["digest"]


def test_a_closed_pipe_ends_the_command_quietly(from_wheel, bare):
    reader, writer = os.pipe()
    os.close(reader)
    command = [from_wheel / "bin" / "lockstep", "info"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=bare)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_a_launcher_without_its_program_says_so(from_wheel, bare):
    hidden = bare | {"PYTHONPATH": str(ROOT / "reports")}
    done = call(from_wheel / "bin" / "lockstep", "info", status=MACHINE_LACKS, env=hidden)
    assert re.fullmatch(r"error: cannot start .*PYTHONPATH\n", done.stderr)


def test_missing_libraries_are_named_together_with_their_packages():
    no_headers = ("-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY")
    no_fmt = "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"
    done = call("cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", no_fmt, *no_headers, status=1)
    assert "apt install libfmt-dev libpcre2-dev libutf8proc-dev libxxhash-dev\n" in done.stderr


CONSUMERS = {
    "plain": ["-DCMAKE_CXX_STANDARD=20"],
    "fast_math": ["-DCMAKE_CXX_STANDARD=17", "-DCMAKE_CXX_FLAGS=-O2 -ffast-math -march=native"],
}


@pytest.fixture(scope="module", params=CONSUMERS)
def example(request, tmp_path_factory, from_cmake):
    """The example `logits`, built by a project that knows only the prefix and has no CUDA."""
    examples = ROOT / "engine" / "api" / "examples"
    source = shutil.copytree(examples, tmp_path_factory.mktemp("consumer") / "source")
    settings = (f"-DCMAKE_PREFIX_PATH={from_cmake}", *CONSUMERS[request.param])
    call("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *settings)
    call("cmake", "--build", source / "build")
    return source / "build" / "logits"


def check_example(example, model, backend, *weight_type):
    call(example, model, TEXT, "logits.f32", backend, *weight_type)
    flags = [word for name in weight_type for word in ("--type", name)]
    lockstep("logits", "-m", model, "-p", TEXT, "-o", "logits.npy", *flags)
    expected = np.load("logits.npy")
    assert len(expected) > 1
    assert Path("logits.f32").read_bytes() == expected.tobytes()


@pytest.mark.parametrize("weight_type", ["f32", "f16", "q8_0", "q4_0"])
@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_the_library_gives_the_bits_of_the_command(example, model, weight_type):
    check_example(example, model, "cpu", weight_type)


def test_the_library_opens_a_gguf_file(example):
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "tiny.gguf")
    check_example(example, "tiny.gguf", "cpu")


@pytest.mark.parametrize("example", ["fast_math"], indirect=True)
def test_the_library_opens_a_real_models_folder(example, real_model):
    check_example(example, real_model, "cpu", "q8_0")


def test_the_library_runs_on_the_gpu_or_says_why_not(example):
    backends = lockstep_json("info")["backends"]
    cuda = the_one(backend for backend in backends if backend["name"] == "cuda")
    if cuda["available"]:
        check_example(example, "synth:tiny", "cuda", "q8_0")
    else:
        done = call(example, "synth:tiny", TEXT, "logits.f32", "cuda", status=MACHINE_LACKS)
        assert done.stderr == f"error: {cuda['reason']}\n"


def test_the_server_gives_each_request_the_text_that_it_gets_alone(example):
    preamble = "".join(f"Rule {number}: be brief. " for number in range(8))
    prompts = [preamble + "Why?", preamble + "How?", "Hello", preamble + "Why?", "Hello there"]
    done = call(example.with_name("serve"), "synth:tiny", *prompts)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    replies.sort(key=lambda reply: reply["request"])
    assert len(replies) == len(prompts)
    flags = ("--temp", 0.8, "--top-k", 40, "-n", 160, "-c", 256, "--context-shift")
    for seed, (prompt, reply) in enumerate(zip(prompts, replies, strict=True)):
        alone = lockstep_json("generate", "-m", "synth:tiny", "-p", prompt, "-s", seed, *flags)
        assert reply["tokens"] == alone["tokens"]
    assert replies[0]["reused"] == 0
    assert replies[1]["reused"] > 64
    assert replies[3]["reused"] == 1  # By then, shifts have moved all but the first token.


def test_a_program_catches_the_librarys_input_error(example):
    done = call(example, "missing.gguf", TEXT, "logits.f32", status=BAD_INPUT)
    assert "missing.gguf" in done.stderr


def test_the_library_offers_one_header_and_one_namespace(from_cmake):
    header = the_one(files_under(from_cmake / "include").items())
    assert header[0] == Path("lockstep/engine.h")
    assert all(name.isidentifier() for name in re.findall(r"#include .(.*).", header[1].decode()))

    archive = the_one(from_cmake.glob("**/*.a"))
    listing = call("nm", "--extern-only", "--defined-only", "--portability", archive).stdout
    names = [line.split()[0] for line in listing.splitlines() if not line.endswith(":")]
    assert any("Session8evaluate" in name for name in names)
    public = re.compile(r"_Z(NK?|T[ISV]N)8lockstep6engine|lockstep\.")
    assert [name for name in names if not public.match(name)] == []

    exported = b"".join(files_under(the_one(from_cmake.glob("**/cmake/lockstep"))).values())
    assert not re.search(rb"(?i)cuda|fmt|COMPILE_OPTIONS", exported)
