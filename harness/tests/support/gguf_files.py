"""Model files from the `gguf` package, which shares no code with our writer."""

import struct
from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, LAYERS = 48, 80, 2
Type = gguf.GGUFValueType
SIZES = {
    "llama.block_count": LAYERS,
    "llama.context_length": 256,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.attention.head_count": 3,
}


def llama_tensors(vocabulary, seed=0):
    shapes = {"token_embd": (vocabulary, WIDTH), "output_norm": (WIDTH,)}
    for layer in range(LAYERS):
        block = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, HIDDEN)}
        block |= {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
        block |= {f"ffn_{name}": (HIDDEN, WIDTH) for name in ("gate", "up")}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    random = np.random.default_rng(seed)
    return {
        f"{name}.weight": random.normal(0, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def finish_gguf(writer, tensors):
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_llama(path, tensors, add_keys=None, size_type=Type.UINT32, sizes=SIZES, **options):
    """Has only the keys that a llama must have. `add_keys(writer)` adds others."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, size in sizes.items():
        if isinstance(size, list):
            writer.add_key_value(key, size, Type.ARRAY, size_type)
        else:
            writer.add_key_value(key, size, size_type)
    writer.add_layer_norm_rms_eps(1e-5)
    if add_keys:
        add_keys(writer)
    finish_gguf(writer, tensors)
    return path


def read_keys(path):
    """GGUFReader is too slow for a real vocabulary."""
    data, at = Path(path).read_bytes(), 16

    def number(code):
        nonlocal at
        at += struct.calcsize(code)
        return struct.unpack_from(f"<{code}", data, at - struct.calcsize(code))[0]

    def value(kind):
        nonlocal at
        if kind == Type.ARRAY:
            element = number("I")
            return [value(element) for _ in range(number("Q"))]
        if kind != Type.STRING:
            return number("BbHhIif?--Qqd"[kind])
        size = number("Q")
        at += size
        return data[at - size : at].decode()

    return {value(Type.STRING): value(number("I")) for _ in range(number("Q"))}


def rename_architecture(source, target, architecture, other_values=None):
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, architecture)
    old = reader.fields["general.architecture"].contents()
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            key = name.replace(f"{old}.", f"{architecture}.")
            value = (other_values or {}).get(key, field.contents())
            writer.add_key_value(key, value, *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, np.array(tensor.data), raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_bert(path, pooling=gguf.PoolingType.MEAN, *, classifies=False):
    """Two layers, whose words are the numbers up to 99. Lockstep refuses one that `classifies`."""
    width, hidden, positions = 64, 96, 128
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"▁{n}" for n in range(100))]
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(positions)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(2)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(pooling)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(words)
    writer.add_token_type_count(2)
    for number, kind in enumerate(("pad", "unk", "bos", "sep", "mask")):
        getattr(writer, f"add_{kind}_token_id")(number)

    random = np.random.default_rng(0)

    def add(name, *shape, mean=0.0):
        writer.add_tensor(name, random.normal(mean, 0.15, shape).astype(np.float32))

    for name, rows in (
        ("token_embd", len(words)),
        ("token_types", 2),
        ("position_embd", positions),
    ):
        add(f"{name}.weight", rows, width)
    shapes = {f"attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    shapes |= {"ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    shapes |= {"attn_output_norm": (width,), "layer_output_norm": (width,)}
    layers = {f"blk.{n}.{name}": shape for n in range(2) for name, shape in shapes.items()}
    layers |= {"cls": (width, width), "cls.output": (1, width)} if classifies else {}
    for name, shape in (layers | {"token_embd_norm": (width,)}).items():
        add(f"{name}.weight", *shape, mean=float(len(shape) == 1))
        add(f"{name}.bias", shape[0])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
