"""Every layout of one model gives the same bits, and a broken set of shards says what is wrong."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import LAYERS, SIZES, WIDTH, Type, llama_tensors, write_llama
from program import complaint, lockstep, logits_digest, random_tokens
from safetensors.numpy import save_file

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS

VOCABULARY = 37
TOKENS = random_tokens(12, VOCABULARY)
TENSORS = llama_tensors(VOCABULARY)


def digest(model):
    return logits_digest(model, TOKENS)


def refusal(model):
    return complaint("logits", "-m", model, "--tokens", 1)


def write_shards(stem, tensors=TENSORS, add_keys=None, split_max_tensors=7, **options):
    write_llama(f"{stem}.gguf", tensors, add_keys, split_max_tensors=split_max_tensors, **options)
    return sorted(Path().glob(f"{stem}-*.gguf"))


@pytest.fixture
def plain(workplace):
    return digest(write_llama("plain.gguf", TENSORS))


@pytest.mark.parametrize("alignment", [1, 8, 24, 64, 4096])
def test_any_alignment(plain, alignment):
    def align(writer):
        writer.data_alignment = alignment  # Its setter takes only powers of two.
        writer.add_uint32("general.alignment", alignment)

    assert digest(write_llama("whole.gguf", TENSORS, align)) == plain
    assert digest(write_shards("split", add_keys=align)[0]) == plain


@pytest.mark.parametrize("size_type", ["UINT16", "INT32", "UINT32", "INT64", "UINT64"])
def test_sizes_of_any_width_and_for_each_layer(plain, size_type):
    assert digest(write_llama("a.gguf", TENSORS, size_type=Type[size_type])) == plain
    keys = ("llama.feed_forward_length", "llama.attention.head_count")
    sizes = SIZES | {key: [SIZES[key]] * LAYERS for key in keys}
    assert digest(write_llama("b.gguf", TENSORS, size_type=Type[size_type], sizes=sizes)) == plain


def test_layers_of_different_sizes_are_refused():
    file = write_llama("a.gguf", TENSORS, sizes=SIZES | {"llama.attention.head_count": [3, 1]})
    assert "head_count: expected an integer, got an array whose values differ" in refusal(file)


def test_unknown_keys_and_stated_defaults_change_nothing(plain):
    def add_keys(writer):
        for kind in set(Type) - {Type.ARRAY}:
            value = {Type.STRING: "text", Type.BOOL: True}.get(kind, 1)
            writer.add_key_value(f"other.{kind.name}", value, kind)
            writer.add_key_value(f"other.list.{kind.name}", [value] * 3, Type.ARRAY, kind)
        writer.add_array("other.nested", [["a"], ["b", "c"]])
        writer.add_head_count_kv(3)
        writer.add_key_length(WIDTH // 3)
        writer.add_value_length(WIDTH // 3)
        writer.add_rope_dimension_count(WIDTH // 3)
        writer.add_float64("llama.rope.freq_base", 10000)
        writer.add_rope_scaling_type(gguf.RopeScalingType.NONE)
        writer.add_expert_count(0)
        writer.add_expert_used_count(0)

    assert digest(write_llama("a.gguf", TENSORS, add_keys)) == plain
    assert "were not used: other" in lockstep("info", "-m", "a.gguf").stderr


def test_tensors_in_any_order_and_an_output_that_repeats_the_embedding(plain):
    tensors = dict(reversed(TENSORS.items())) | {"output.weight": TENSORS["token_embd.weight"]}
    assert digest(write_llama("a.gguf", tensors)) == plain


def test_shapes_padded_to_four_axes(plain):
    padded = {name: np.array(values, ndmin=4) for name, values in TENSORS.items()}
    assert digest(write_llama("a.gguf", padded)) == plain


def test_experts_stored_one_by_one():
    sizes = SIZES | {"llama.expert_count": 3, "llama.expert_used_count": 2}
    experts = [llama_tensors(VOCABULARY, seed) for seed in range(3)]
    together, apart = dict(TENSORS), dict(TENSORS)
    for layer in range(LAYERS):
        router = {f"blk.{layer}.ffn_gate_inp.weight": TENSORS["token_embd.weight"][:3]}
        together |= router
        apart |= router
        for stem in (f"blk.{layer}.ffn_{name}" for name in ("gate", "up", "down")):
            del together[f"{stem}.weight"], apart[f"{stem}.weight"]
            matrices = [expert[f"{stem}.weight"] for expert in experts]
            together[f"{stem}_exps.weight"] = np.stack(matrices)
            apart |= {f"{stem}.{at}.weight": matrix for at, matrix in enumerate(matrices)}
    expected = digest(write_llama("a.gguf", together, sizes=sizes))
    assert digest(write_llama("b.gguf", apart, sizes=sizes)) == expected
    apart["blk.1.ffn_up.2.weight"] = apart["blk.1.ffn_up.2.weight"].astype(np.float16)
    assert "blk.1.ffn_up.2.weight is" in refusal(write_llama("c.gguf", apart, sizes=sizes))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_shard_names_the_model(plain, small_first_shard):
    shards = write_shards("split", small_first_shard=small_first_shard)
    assert len(shards) == 3 + small_first_shard
    assert {digest(shard) for shard in shards} == {plain}


def test_convert_joins_shards(plain):
    lockstep("convert", "-m", write_shards("split")[1], "-o", "joined.gguf")
    assert not [key for key in gguf.GGUFReader("joined.gguf").fields if key.startswith("split.")]
    assert digest("joined.gguf") == plain


@pytest.mark.parametrize(("missing", "named"), [(0, 1), (1, 0), (2, 0), (2, 2)])
def test_a_missing_shard_is_named(missing, named):
    shards = write_shards("split")
    shards[missing].unlink()
    assert f"{shards[missing]}: shard {missing + 1} of 3 is missing" in refusal(shards[named])


def test_a_foreign_shard_is_named():
    shards = write_shards("split")
    other_order = dict(reversed(TENSORS.items()))
    more = TENSORS | {"output.weight": TENSORS["token_embd.weight"]}
    foreigners = {
        "expected shard 2 of 3, but this is shard 3 of 3": shards[2],
        "but this is shard 2 of 4": write_shards("finer", split_max_tensors=5)[1],
        "but this is a whole model": write_llama("whole.gguf", TENSORS),
        "another model, which has 21 tensors and not 20": write_shards("more", more)[1],
        "is in an earlier shard too": write_shards("order", other_order)[1],
    }
    for cause, foreigner in foreigners.items():
        shutil.copy(foreigner, shards[1])
        assert cause in refusal(shards[0])


def test_a_renamed_or_unfinished_shard_is_named():
    shards = write_shards("split")
    assert "must end in -00001-of-00003.gguf" in refusal(shutil.copy(shards[0], "model.gguf"))
    shards[2].write_bytes(shards[2].read_bytes()[:-1000])
    assert f"{shards[2]}: tensor" in refusal(shards[0])


def test_the_index_of_sharded_safetensors_decides():
    config = MODELS["llama"]
    weights = random_weights(config)
    folder = write_checkpoint(Path("model"), config)
    whole = digest(folder)
    (folder / "model.safetensors").unlink()
    files = {name: f"part{at % 2}.safetensors" for at, name in enumerate(weights)}
    for file in set(files.values()):
        # Each also holds a stale copy of the other's tensors.
        content = {name: weights[name] * (files[name] == file) for name in weights}
        save_file(content, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert digest(folder) == whole
    (folder / "part1.safetensors").unlink()
    assert "names part1.safetensors, which is missing" in refusal(folder)
