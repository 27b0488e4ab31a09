"""Weight types and `convert` against the `gguf` package, bit for bit."""

from pathlib import Path

import gguf
import numpy as np
import pytest
from program import complaint, lockstep, logits, logits_digest, random_tokens

TYPES = ["f16", "bf16", "q8_0", "q4_0"]
OTHER_TYPES = ["q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
CODEBOOK_TYPES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
OTHER_TYPES += ["mxfp4", *CODEBOOK_TYPES]
WIDTH, HIDDEN, VOCABULARY = 96, 160, 700
MATRICES = {
    "token_embd.weight": (VOCABULARY, WIDTH),
    "blk.0.attn_q.weight": (WIDTH, WIDTH),
    "blk.0.attn_k.weight": (WIDTH, WIDTH),
    "blk.0.attn_v.weight": (WIDTH, WIDTH),
    "blk.0.attn_output.weight": (WIDTH, WIDTH),
    "blk.0.ffn_gate.weight": (HIDDEN, WIDTH),
    "blk.0.ffn_up.weight": (HIDDEN, WIDTH),
    "blk.0.ffn_down.weight": (WIDTH, HIDDEN),
    "output.weight": (VOCABULARY, WIDTH),
}
OUTPUT = "output.weight"
TOKENS = [*random_tokens(20, VOCABULARY), 0, VOCABULARY - 1]


def code_of(name):
    return gguf.GGMLQuantizationType[name.upper()]


def write_model(path, matrices, weight_type="f32", alignment=None):
    """A llama of one layer. `matrices` holds floats for f32, and otherwise each row's bytes."""
    writer = gguf.GGUFWriter(path, "llama")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_block_count(1)
    writer.add_context_length(64)
    hidden, width = len(matrices["blk.0.ffn_up.weight"]), len(matrices["blk.0.attn_q.weight"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(width // 32)
    writer.add_layer_norm_rms_eps(1e-5)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name, rows in matrices.items():
        writer.add_tensor(name, rows, raw_dtype=code_of(weight_type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(source, weight_type):
    lockstep("convert", "-m", source, "--type", weight_type, "-o", "converted.gguf")
    return {tensor.name: tensor for tensor in gguf.GGUFReader("converted.gguf").tensors}


def dequantise(matrices, weight_type):
    with np.errstate(invalid="ignore", over="ignore"):
        return {
            name: gguf.quants.dequantize(rows, code_of(weight_type))
            for name, rows in matrices.items()
        }


def bits(values):
    return values.view(np.uint32)


def raw_rows(weight_type, shape, make_words, random):
    """`make_words(shape)` gives the 16-bit values, or the scales of blocks of random quants."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[code_of(weight_type)]
    words = make_words((shape[0], shape[1] // block_size)).astype("<u2")
    quants = random.integers(256, size=(*words.shape, block_bytes - 2), dtype=np.uint8)
    return np.concatenate([words[..., None].view(np.uint8), quants], -1).reshape(shape[0], -1)


def raw_model(weight_type):
    """Random bytes, with exponents that keep the activations finite.

    Each row of the output matrix has one exponent, from the subnormal one up, so that a logit
    shows an error in small values that larger neighbours would swamp.
    """
    random = np.random.default_rng(0)
    mantissa_bits, exponents = (7, 230) if weight_type == "bf16" else (10, 31)
    modest = {"f16": 11, "bf16": 123, "q8_0": 5, "q4_0": 9}[weight_type]

    def matrix(name):
        def make_words(shape):
            exponent = np.arange(shape[0])[:, None] % exponents if name == OUTPUT else modest
            sign = random.integers(2, size=shape) << 15
            return sign | exponent << mantissa_bits | random.integers(2**mantissa_bits, size=shape)

        return raw_rows(weight_type, MATRICES[name], make_words, random)

    return {name: matrix(name) for name in MATRICES}


def random_blocks(weight_type, largest):
    """A wider model of random bytes, wherever a type keeps its scales. None passes `largest`."""
    random = np.random.default_rng(0)
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[code_of(weight_type)]
    blocks = random.integers(256, size=(30000, block_bytes), dtype=np.uint8)
    values = dequantise({OUTPUT: blocks}, weight_type)[OUTPUT]
    blocks = blocks[(np.abs(values) < largest).all(axis=1)]
    assert len(blocks) > 500
    sizes = {WIDTH: 256, HIDDEN: 768, VOCABULARY: VOCABULARY}
    return {
        name: random.choice(blocks, (sizes[rows], sizes[width] // block_size)).reshape(
            sizes[rows], -1
        )
        for name, (rows, width) in MATRICES.items()
    }


def float_model():
    """The rows of the output matrix are hard to quantise, each in one of several ways."""
    random = np.random.default_rng(0)
    matrices = {
        name: random.normal(0, shape[1] ** -0.5, shape).astype(np.float32)
        for name, shape in MATRICES.items()
    }
    blocks = matrices[OUTPUT].reshape(VOCABULARY, -1, 32)
    blocks[0:10] = 0
    blocks[10:20] *= 1e-7  # Scales that round to zero.
    blocks[20:60] *= 1e-4  # Subnormal scales.
    blocks[60:80, :, 5] = 3e4
    blocks[80:100] = np.abs(blocks[80:100]) * np.float32([[-1], [1], [-1]])
    blocks[100:110, :, 3:5] = [2, -2]  # Either could be the largest.
    blocks[110:120, :, 3:5] = [-2, 2]
    for rows, largest in ((blocks[120:140], 127), (blocks[140:160], 8)):
        rows[:] = random.integers(-largest, largest, rows.shape) + 0.5  # Ties at a scale of one.
        rows[..., 0] = -largest
    for rows, step in ((blocks[160:180], 2.0**-10), (blocks[180:200], 2.0**-7)):
        rows[:] = 1 + (random.integers(100, size=rows.shape) + 0.5) * step  # Ties in 16 bits.
    return matrices


@pytest.mark.parametrize("weight_type", TYPES)
def test_dequantisation_equals_the_package(weight_type):
    matrices = raw_model(weight_type)
    write_model("raw.gguf", matrices, weight_type)
    ours = convert("raw.gguf", "f32")
    for name, expected in dequantise(matrices, weight_type).items():
        np.testing.assert_array_equal(bits(ours[name].data), bits(expected), err_msg=name)


@pytest.mark.parametrize("weight_type", TYPES)
def test_every_value_or_scale_dequantises_as_in_the_package(weight_type):
    """All patterns that are numbers: zeros of both signs and subnormals among them."""
    words, exponent = np.arange(2**16), 0x7F80 if weight_type == "bf16" else 0x7C00

    def every_word(shape):
        return np.resize(words[words & exponent != exponent], shape)

    block_size = gguf.GGML_QUANT_SIZES[code_of(weight_type)][0]
    shape = (2**16 * block_size // WIDTH + 1, WIDTH)
    rows = raw_rows(weight_type, shape, every_word, np.random.default_rng(0))
    write_model(
        "raw.gguf", raw_model(weight_type) | {"token_embd.weight": rows, OUTPUT: rows}, weight_type
    )
    expected = dequantise({OUTPUT: rows}, weight_type)[OUTPUT]
    np.testing.assert_array_equal(bits(convert("raw.gguf", "f32")[OUTPUT].data), bits(expected))


@pytest.mark.parametrize("weight_type", OTHER_TYPES)
def test_random_bytes_of_the_other_types_dequantise_as_in_the_package(weight_type):
    matrices = random_blocks(weight_type, largest=np.inf)
    write_model("raw.gguf", matrices, weight_type)
    ours = convert("raw.gguf", "f32")
    for name, expected in dequantise(matrices, weight_type).items():
        np.testing.assert_array_equal(bits(ours[name].data), bits(expected), err_msg=name)


def test_the_random_blocks_hold_every_scale_of_mxfp4_that_cannot_overflow():
    scales = random_blocks("mxfp4", largest=np.inf)[OUTPUT].reshape(-1, 17)[:, 0]
    assert set(np.unique(scales)) >= set(range(253))


def test_the_largest_scales_of_mxfp4_are_numbers_beside_small_integers():
    matrices = random_blocks("mxfp4", largest=np.inf)
    for row, (scale, quants) in enumerate([(253, 0xD5), (254, 0xB3), (255, 0x91)]):
        matrices[OUTPUT][row, :17] = [scale, *[quants] * 16]
    write_model("raw.gguf", matrices, "mxfp4")
    expected = dequantise(matrices, "mxfp4")[OUTPUT]
    np.testing.assert_array_equal(bits(convert("raw.gguf", "f32")[OUTPUT].data), bits(expected))


@pytest.mark.parametrize("weight_type", TYPES + OTHER_TYPES)
def test_a_block_that_the_package_reads_as_no_number_is_refused(weight_type):
    matrices = random_blocks(weight_type, largest=np.inf)
    block_bytes = gguf.GGML_QUANT_SIZES[code_of(weight_type)][1]
    blocks = np.random.default_rng(1).integers(256, size=(30000, block_bytes), dtype=np.uint8)
    values = dequantise({OUTPUT: blocks}, weight_type)[OUTPUT]
    bad = blocks[~np.isfinite(values).all(axis=1)]
    assert len(bad) >= 8
    for block in bad[:8]:  # Enough to meet both scales of a type that has two.
        matrices[OUTPUT][5, -block_bytes:] = block
        write_model("raw.gguf", matrices, weight_type)
        message = complaint("convert", "-m", "raw.gguf", "--type", "f32", "-o", "converted.gguf")
        assert f"{OUTPUT}, row 5: a weight is NaN or infinite" in message


@pytest.mark.parametrize("weight_type", OTHER_TYPES)
def test_the_kernels_unpack_the_other_types_as_the_package_does(weight_type, info):
    matrices = random_blocks(weight_type, largest=0.5)
    write_model("raw.gguf", matrices, weight_type)
    write_model("twin.gguf", dequantise(matrices, weight_type))
    expected = logits("twin.gguf", TOKENS, "--backend", "blas")
    assert np.isfinite(expected).all()
    for isa in info["isas"]:
        ours = logits("raw.gguf", TOKENS, "--backend", "blas", "--isa", isa)
        np.testing.assert_array_equal(bits(ours), bits(expected), isa)


def test_the_random_blocks_hold_the_quant_that_no_quantiser_writes():
    quants = raw_model("q8_0")[OUTPUT].reshape(-1, 34)[:, 2:].view(np.int8)
    assert set(np.unique(quants)) == set(range(-128, 128))


@pytest.mark.parametrize("weight_type", TYPES)
def test_the_kernels_unpack_what_the_package_does(weight_type, info):
    """The library sees the same floats from both files only if our unpacking is the package's."""
    matrices = raw_model(weight_type)
    twin = dequantise(matrices, weight_type)
    write_model("raw.gguf", matrices, weight_type)
    write_model("twin.gguf", twin)
    for isa in info["isas"]:
        flags = ("--backend", "blas", "--isa", isa)
        expected = logits("twin.gguf", TOKENS, *flags)
        assert np.isfinite(expected).all()
        np.testing.assert_array_equal(bits(logits("raw.gguf", TOKENS, *flags)), bits(expected), isa)

    # The comparison sees even one of the smallest weights.
    twin[OUTPUT][0, np.argmax(np.abs(twin[OUTPUT][0]))] = 0
    write_model("twin.gguf", twin)
    assert not np.array_equal(logits("twin.gguf", TOKENS, *flags), expected)


@pytest.mark.parametrize("weight_type", [*TYPES, "mxfp4"])
def test_quantisation_gives_the_bytes_of_the_package(weight_type):
    matrices = float_model()
    write_model("floats.gguf", matrices)
    ours = convert("floats.gguf", weight_type)
    for name, values in matrices.items():
        expected = gguf.quants.quantize(values, code_of(weight_type))
        assert ours[name].tensor_type == code_of(weight_type)
        np.testing.assert_array_equal(ours[name].data.view(np.uint8), expected.view(np.uint8), name)
    assert ours["output_norm.weight"].tensor_type == code_of("f32")


def test_another_alignment_gives_the_same_logits():
    write_model("usual.gguf", raw_model("q4_0"), "q4_0")
    write_model("aligned.gguf", raw_model("q4_0"), "q4_0", alignment=256)
    assert logits_digest("aligned.gguf", TOKENS) == logits_digest("usual.gguf", TOKENS)


@pytest.mark.parametrize("model", ["synth:tiny", "synth:tiny-gpt2"])
def test_a_converted_model_gives_the_logits_of_its_source(model):
    tokens = random_tokens(20)
    digests = set()
    for weight_type in ["f32", *TYPES]:
        lockstep("convert", "-m", model, "--type", weight_type, "-o", "converted.gguf")
        digest = logits_digest("converted.gguf", tokens)
        assert digest == logits_digest(model, tokens, "--type", weight_type), weight_type
        digests.add(digest)
    assert len(digests) == 1 + len(TYPES)


def test_a_converted_real_model_gives_the_logits_of_its_folder(real_model):
    lockstep("convert", "-m", real_model, "--type", "q8_0", "-o", "converted.gguf")
    digest = logits_digest("converted.gguf", TOKENS)
    Path("converted.gguf").unlink()
    assert digest == logits_digest(real_model, TOKENS, "--type", "q8_0")
