"""cases/schema.json against the program's own reader of case files."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from program import (
    MATMUL,
    MODEL,
    ROOT,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

SCHEMA_FILE = ROOT / "cases" / "schema.json"
SCHEMA = json.loads(SCHEMA_FILE.read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
DEFINITIONS = SCHEMA["$defs"]
OP_KEYS = DEFINITIONS["op_case"]["properties"]
PARAMETERS = {
    op: branch["then"]["properties"]["parameters"]["properties"]
    for branch in DEFINITIONS["op_case"]["allOf"]
    for op in branch["if"]["properties"]["op"]["enum"]
}
# The program reads and checks a whole file before it selects from it.
READ_ONLY = ("run", "cases.json", "--filter", "no case has this name")


def document(**keys):
    return {"format": 1, **keys}


def op_case(op="matmul", **keys):
    return document(cases=[{"op": op, **keys}])


def model_case(**keys):
    return document(cases=[{"model": "synth:tiny", **keys}])


def scenario(kind, **keys):
    return model_case(scenario=kind, **keys)


GOOD = {
    "no cases": document(description="Empty.", cases=[]),
    "one include": document(include="quick"),
    "includes": document(include=["ops", "models"]),
    "a bare op": op_case(),
    "lists": op_case(
        name="mine",
        description="Why.",
        parameters={"type": ["f16", "q4_0"], "rows": [1, 2**30]},
        tokens=[1, 2**24],
        inputs=["zeros", "small"],
        layout="padded",
    ),
    "a long name": op_case(name="é" * 200),
    "zero counts": op_case("attention", parameters={"past": 0, "order": "blind"}),
    "reals": op_case("rms_norm", parameters={"epsilon": [0, 1e-6, 2]}),
    "an integer with an exponent": op_case("rope_table", parameters={"position": 1e5}),
    "axes in the case": op_case(backend=["cpu", "blas"], batch=[1, "edges", "all"], threads=1024),
    "setups in the case": op_case(setups=[{"isa": "all"}, {"backend": "all"}, {}]),
    "switches": document(setups={"reuse": [True, "off"], "poison": ["on", False]}),
    "places": document(setups={"place": ["none", "matmul:cpu/attention@0-3:blas", "logits:blas"]}),
    "a library": document(setups={"blas-library": ["default", "/opt/libmine.so"]}),
    "core types": document(setups={"blas-core": ["default", "all", "haswell"]}),
    "limits": model_case(limits={"kl": 1e-4, "flips": 0, "perplexity": 0.001, "growth": 2}),
    "a cost and a limit on growth": op_case(cost=1.5, limits={"growth": 1}),
    "hashes": model_case(hashes={"model": "0123", "tokens": "4567"}),
    "a bare model": model_case(),
    "sequences": model_case(sequences=[3, 4], order="interleaved", outputs=["all", "sparse"]),
    "one sequence": model_case(sequences=3, type=["f32", "q8_0"], kv_type="f32"),
    "a text": model_case(text="cases.json", chunk=3, chunks=1),
    "a prompt": model_case(prompt="Two\nlines, é.", chunk=3, chunks=1),
    "token ids": model_case(token_ids=[0, 514, 7], chunk=3),
    "cheaper checks": model_case(repeat=False, accuracy=False, every_node=False),
    "a bare scenario": scenario("restore"),
    "lists in a scenario": scenario("shift", prompt_tokens=[2, 9], shifts=[1, 2], type="q4_0"),
    "a load": scenario(
        "load",
        prompt="Hello",
        requests=9,
        slots=1024,
        sampling={"temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 3},
    ),
}

# Each with what the program's message must name.
BAD = {
    "not an object": ([], "object"),
    "no format": ({"cases": []}, "format"),
    "a later format": ({"format": 2}, "format"),
    "an unknown key": (document(case=[]), '"case"'),
    "an empty include": (document(include=[]), "include"),
    "a number included": (document(include=[3]), "include[0]"),
    "cases not a list": (document(cases={"op": "add"}), "cases"),
    "a case not an object": (document(cases=["add"]), "cases[0]"),
    "neither op nor model": (document(cases=[{"name": "x"}]), "cases[0]"),
    "both op and model": (op_case(model="synth:tiny"), '"model"'),
    "an unknown op": (op_case("matmull"), "cases[0].op"),
    "a list of ops": (op_case(["add", "mul"]), "cases[0].op"),
    "an unknown core type": (op_case(**{"blas-core": "pentium"}), "cases[0].blas-core"),
    "an unknown limit": (model_case(limits={"drift": 1}), "limits.drift"),
    "a negative cost": (op_case(cost=-1), "cases[0].cost"),
    "hashes of an op": (op_case(hashes={}), '"hashes"'),
    "an unknown scenario": (scenario("rollback"), "cases[0].scenario"),
    "a scenario of no model": (document(cases=[{"scenario": "load"}]), "cases[0]"),
    "another scenario's key": (scenario("prefix", shifts=2), "cases[0].shifts"),
    "a scenario's key in a model case": (model_case(requests=2), '"requests"'),
    "a model's key in a scenario": (scenario("chunks", chunk=8), '"chunk"'),
    "a prompt of one token": (scenario("after", prompt_tokens=1), "cases[0].prompt_tokens"),
    "two prompts": (scenario("after", prompt="a b", prompt_tokens=3), "cases[0].prompt_tokens"),
    "too many slots": (scenario("load", slots=1025), "cases[0].slots"),
    "a share above one": (scenario("load", sampling={"top_p": 1.5}), "sampling: top_p"),
    "an empty name": (op_case(name=""), "cases[0].name"),
    "a name of two lines": (op_case(name="a\nb"), "cases[0].name"),
    "a name that ends in a control": (op_case(name="a" * 100 + "\x1b"), "cases[0].name"),
    "another op's parameter": (op_case(parameters={"epsilon": 1}), '"epsilon"'),
    "parameters not an object": (op_case(parameters=[1]), "cases[0].parameters"),
    "no rows": (op_case(parameters={"rows": 0}), "parameters.rows"),
    "too many rows": (op_case(parameters={"rows": 2**30 + 1}), "parameters.rows"),
    "half a row": (op_case(parameters={"rows": [1, 1.5]}), "parameters.rows[1]"),
    "a negative count": (op_case("attention", parameters={"past": -1}), "parameters.past"),
    "a negative real": (op_case("rms_norm", parameters={"epsilon": -1}), "parameters.epsilon"),
    "a real past float32": (op_case("softmax", parameters={"scale": 1e39}), "parameters.scale"),
    "too many tokens": (op_case(tokens=2**24 + 1), "cases[0].tokens"),
    "an empty list": (op_case(inputs=[]), "cases[0].inputs"),
    "a list of operands": (op_case(operands=["a", "b"]), "cases[0].operands"),
    "operands with no name": (op_case(operands=""), "cases[0].operands"),
    "operands and parameters": (op_case(operands="a", parameters={}), "cases[0].parameters"),
    "operands and tokens": (op_case(operands="a", tokens=3), "cases[0].tokens"),
    "operands and inputs": (op_case(operands="a", inputs="zeros"), "cases[0].inputs"),
    "operands of a model": (model_case(operands="a"), '"operands"'),
    "a model's key on an op": (op_case(type="f16"), '"type"'),
    "an op's key on a model": (model_case(layout="padded"), '"layout"'),
    "a batch in words": (op_case(batch="eight"), "cases[0].batch"),
    "a batch of zero": (op_case(batch=[1, 0]), "cases[0].batch"),
    "too many threads": (op_case(threads=1025), "cases[0].threads"),
    "an empty backend": (op_case(backend=""), "cases[0].backend"),
    "an unknown isa": (op_case(isa="mmx"), "cases[0].isa"),
    "a bad switch": (op_case(poison="yes"), "cases[0].poison"),
    "a rule with no backend": (op_case(place="matmul"), "cases[0].place"),
    "a rule with bad layers": (op_case(place="matmul@x:cpu"), "cases[0].place"),
    "axes twice": (op_case(batch=1, setups={"threads": 1}), "setups"),
    "no setups": (document(setups=[]), "setups"),
    "a type as an axis": (document(setups={"type": "f16"}), '"type"'),
    "a quantised cache": (model_case(kv_type="q8_0"), "cases[0].kv_type"),
    "an empty sequence": (model_case(sequences=[3, 0]), "sequences[1]"),
    "sequences and chunks": (model_case(sequences=3, chunk=8), "cases[0].chunk"),
    "sequences and a text": (model_case(sequences=3, text="cases.json"), "cases[0].text"),
    "sequences and a prompt": (model_case(sequences=3, prompt="a"), "cases[0].prompt"),
    "sequences and ids": (model_case(sequences=3, token_ids=[1]), "cases[0].token_ids"),
    "a prompt and a text": (model_case(prompt="a", text="cases.json"), "cases[0].text"),
    "ids and a text": (model_case(token_ids=[1], text="cases.json"), "cases[0].text"),
    "ids and a prompt": (model_case(token_ids=[1], prompt="a"), "cases[0].prompt"),
    "a list of prompts": (model_case(prompt=["a", "b"]), "cases[0].prompt"),
    "an id outside a list": (model_case(token_ids=1), "cases[0].token_ids"),
    "a negative id": (model_case(token_ids=[1, -1]), "token_ids[1]"),
    "too large an id": (model_case(token_ids=[2**24 + 1]), "token_ids[0]"),
    "an order for a text": (model_case(order="packed"), "cases[0].order"),
    "outputs for a text": (model_case(outputs="all"), "cases[0].outputs"),
    "a list of chunk sizes": (model_case(chunk=[8, 16]), "cases[0].chunk"),
    "a chunk with nothing to score": (model_case(chunk=2), "cases[0].chunk"),
    "a word for a flag": (model_case(repeat="off"), "cases[0].repeat"),
}


def known_words(content):
    """What the program offers in place of the unknown word or key in this file."""
    Path("cases.json").write_text(json.dumps(content))
    return set(re.search(r"known: (.*)\)$", complaint(*READ_ONLY))[1].split(", "))


def words_of(rule):
    """The words that a rule allows alone or in a list, or None if it is for something else."""
    if "$ref" in rule:
        return words_of(DEFINITIONS[rule["$ref"].removeprefix("#/$defs/")])
    if "anyOf" in rule:
        return words_of(rule["anyOf"][0])
    return set(rule["enum"]) if "enum" in rule else None


def test_the_schema_is_a_schema():
    Draft202012Validator.check_schema(SCHEMA)


def test_the_schema_is_the_one_that_the_program_generates():
    assert lockstep("info", "--schema").stdout == SCHEMA_FILE.read_text(), (
        "cases/schema.json is stale: run `lockstep info --schema > cases/schema.json`"
    )


def test_the_shipped_suites_validate(info):
    files = set(SCHEMA_FILE.parent.glob("*.json")) - {SCHEMA_FILE}
    assert {file.stem for file in files} == set(info["suites"])
    for file in files:
        VALIDATOR.validate(json.loads(file.read_text()))


@pytest.mark.parametrize("name", GOOD)
def test_both_accept(name):
    VALIDATOR.validate(GOOD[name])
    Path("cases.json").write_text(json.dumps(GOOD[name]))
    assert complaint(*READ_ONLY).startswith("error: --filter: no case's name contains")


@pytest.mark.parametrize("name", BAD)
def test_both_refuse(name):
    content, place = BAD[name]
    assert not VALIDATOR.is_valid(content)
    Path("cases.json").write_text(json.dumps(content))
    line = complaint(*READ_ONLY)
    assert "--filter" not in line
    assert line.startswith("error: cases.json: ")
    assert place in line


def recorded_cases(report):
    """The entries in results.json, which must be valid, and give the same bits when run again."""
    VALIDATOR.validate(document(cases=report["cases"]))
    setups = {"backend": "cpu", "batch": "all"}
    again = lockstep_json("run", write_cases(*report["cases"], path="far/off.json", setups=setups))
    assert again["cases"] == report["cases"]
    for name in distinct(report["results"], "case"):
        before, after = (distinct(results_of(one, case=name), "digest") for one in (report, again))
        assert before == after
    return {entry["name"]: entry for entry in report["cases"]}


def test_a_run_records_its_cases_as_entries():
    Path("story.txt").write_text("Once upon a time there was a sum.")
    ops = [{"name": op, "op": op, "tokens": 3, "layout": "padded"} for op in PARAMETERS]
    inputs = {"text": "story.txt", "prompt": "One more time", "token_ids": [5, 0, 514, 9]}
    short = {"model": "synth:tiny", "chunk": 4, "chunks": 1}
    models = [short | {"name": key, key: value} for key, value in inputs.items()]
    listed = MODEL | {"type": ["q8_0"], "order": "interleaved", "outputs": "sparse"}

    entries = recorded_cases(lockstep_json("run", write_cases(*ops, *models, listed)))
    assert set(entries) == {*PARAMETERS, *inputs, "tiny/q8_0"}
    assert Path(entries["text"]["text"]) == Path("story.txt").resolve()
    assert entries["prompt"]["prompt"] == inputs["prompt"]
    assert entries["token_ids"]["token_ids"] == inputs["token_ids"]


def test_a_run_records_its_scenarios_as_entries():
    short = {"model": "synth:tiny", "new_tokens": 3}
    sampling = {"temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 3}
    cases = write_cases(
        short | {"scenario": "load", "prompt": "One more", "requests": 3, "sampling": sampling},
        short | {"scenario": "shift", "token_ids": [5, 0, 514, 9], "shifts": 2},
        short | {"scenario": "neighbours", "prompt_tokens": 5, "slots": 2},
    )
    entries = recorded_cases(lockstep_json("run", cases))
    assert [entry.get("sampling") for entry in entries.values()] == [sampling, None, None]


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ((), {}),
        (("-p", "One more time"), {"prompt": "One more time"}),
        (("--tokens", "5,0,514,9"), {"token_ids": [5, 0, 514, 9]}),
    ],
    ids=["default", "prompt", "tokens"],
)
def test_a_sweep_records_its_case_as_an_entry(flags, keys):
    report = lockstep_json("sweep", "-m", "synth:tiny", "-c", 4, "--chunks", 1, "-b", 4, *flags)
    (entry,) = recorded_cases(report).values()
    assert {key: entry[key] for key in {"text", "prompt", "token_ids"} & set(entry)} == keys


@pytest.mark.usefixtures("without_pages")
def test_both_accept_the_operands_that_explain_writes(cblas):
    setups = {"backend": "blas", "blas-library": str(cblas("threshold")), "batch": [1, "all"]}
    lockstep("explain", write_cases(MATMUL, setups=setups), "--repeats", 2, "--out", "why")
    VALIDATOR.validate(json.loads(Path("why/case.json").read_text()))

    stored = {"op": "matmul", "operands": "why/operands.safetensors"}
    cases = write_cases(stored | {"layout": ["contiguous", "strided"]})
    VALIDATOR.validate(json.loads(cases.read_text()))
    report = lockstep_json("run", cases)
    assert [entry["layout"] for entry in recorded_cases(report).values()] == [
        "contiguous",
        "strided",
    ]
    # Seeded inputs would differ, since the name seeds them.
    assert len(distinct(report["results"], "digest")) == 1

    line = complaint("run", write_cases(stored | {"op": "add"}))
    assert "cases[0].operands" in line
    assert "of matmul, not of add" in line


def test_the_ops_are_the_same(info):
    assert set(OP_KEYS["op"]["enum"]) == set(PARAMETERS) == set(info["ops"])


def test_the_keys_are_the_same():
    def keys(*names):
        return {key for name in names for key in DEFINITIONS[name]["properties"]}

    unknown = {"?": 1}
    assert known_words(document(**unknown)) == set(SCHEMA["properties"])
    assert known_words(document(setups=unknown)) == keys("axes")
    assert known_words(op_case(**unknown)) == keys("case", "axes", "op_case")
    assert known_words(model_case(**unknown)) == keys("case", "axes", "model_case")
    assert known_words(scenario("load", **unknown)) == keys("case", "axes", "scenario_case")
    assert known_words(scenario("?")) == words_of(
        DEFINITIONS["scenario_case"]["properties"]["scenario"]
    )


def test_the_words_are_the_same():
    for key in ("inputs", "layout"):
        assert known_words(op_case(**{key: "?"})) == words_of(OP_KEYS[key])
    for key in ("type", "kv_type", "order", "outputs"):
        rule = DEFINITIONS["model_case"]["properties"][key]
        assert known_words(model_case(sequences=1, **{key: "?"})) == words_of(rule)
    isas = words_of(DEFINITIONS["axes"]["properties"]["isa"])
    assert known_words(op_case(isa="?")) == isas - {"all"}
    precisions = words_of(DEFINITIONS["axes"]["properties"]["precision"])
    assert known_words(op_case(precision="?")) == precisions


@pytest.mark.parametrize("op", PARAMETERS)
def test_the_parameters_are_the_same(op):
    assert known_words(op_case(op, parameters={"?": 1})) == set(PARAMETERS[op])
    for name, rule in PARAMETERS[op].items():
        if words := words_of(rule):
            assert known_words(op_case(op, parameters={name: "?"})) == words


@pytest.mark.parametrize("op", PARAMETERS)
def test_the_defaults_are_the_same(op):
    """Two entries may share a name only if they are the same case."""
    bare = {"name": "same", "op": op}
    spelled = {key: rule["default"] for key, rule in OP_KEYS.items() if "default" in rule}
    spelled["parameters"] = {name: rule["default"] for name, rule in PARAMETERS[op].items()}
    cases = write_cases(bare, bare | spelled, setups={"backend": "cpu", "batch": "all"})
    assert len(results_of(lockstep_json("run", cases), case="same")) == 1
