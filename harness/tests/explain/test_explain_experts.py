"""`explain` and `probe` on mixtures of experts."""

from program import explain, finding, lockstep_json

TOKENS = 40
MIXTURE = ("-m", "synth:tiny-qwen3moe", "-c", TOKENS)
LAYERS, EXPERTS, CHOSEN = 2, 12, 3


def on_experts(library):
    """Only the experts' products go to the library."""
    shared = ("--type", "f32", "--place", "expert_matmul:blas", "--blas-library", library)
    return (*MIXTURE, *shared, "--a", "batch=1", "--b", f"batch={TOKENS}")


def test_rounding_in_the_experts_has_its_order_and_changes_no_route(cblas):
    found = explain(*on_experts(cblas("threshold")), "--out", "why")
    assert (found["verdict"], found["first"]["op"]) == ("rounding", "expert_matmul")
    assert found["routes"] == {"count": LAYERS * TOKENS, "changed": 0}
    orders = found["orders"]
    assert orders["a"]["confirmed"] and orders["b"]["confirmed"]
    assert orders["a"]["additions"] != orders["b"]["additions"]
    assert any(name.endswith(".c") for name in found["reproducer"]["files"])


def test_a_changed_route_is_named_with_both_choices():
    found = explain(*MIXTURE, "--type", "q4_0", "--a", "backend=cpu", "--b", "backend=blas")
    routes = found["routes"]
    assert 0 < routes["changed"] < routes["count"] == LAYERS * TOKENS
    first = routes["first"]
    assert first["op"] == "route"
    assert set(first["a"]["experts"]) != set(first["b"]["experts"])
    for side in "ab":
        assert len(first[side]["experts"]) == CHOSEN
        assert 0 <= first[side]["margin"] < 0.01
    assert "other experts in" in finding(found, "Routes")


def test_an_experts_number_is_no_activation():
    found = explain(*MIXTURE, "--a", "batch=1", "--b", "batch=2")
    assert not found["range"]["node"].endswith("ffn_routes")
    assert found["range"]["largest"] != EXPERTS - 1


def test_probe_has_one_experts_matrix(cblas):
    flags = ("--blas-library", cblas("threshold"), "-b", "1,4", "-t", 1)
    shapes = lockstep_json("probe", "-m", "synth:tiny-qwen3moe", *flags)["shapes"]
    (gate,) = [shape for shape in shapes if "expert_gate" in shape["roles"]]
    assert (gate["rows"], gate["results"]) == (64, 2)
