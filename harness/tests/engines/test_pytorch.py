"""The recorder and the sweep for PyTorch models, and `compare` on what they write."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from program import CHECK_FAILED, complaint, lockstep_json, token_list

import lockstep
from lockstep.errors import InputError
from lockstep.trace import read_trace
from outside.checkpoint import write_checkpoint
from outside.models import MODELS

SEQUENCES = [[5, 9, 2, 17, 31, 8], [4, 4, 19], [16, 1, 2, 3]]


@pytest.fixture
def model():
    write_checkpoint(Path("model"), MODELS["qwen3"])
    with torch.no_grad():
        yield transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32)


def nudge_in_batches(module):
    """As a kernel would whose order follows the batch size."""
    module.register_forward_hook(lambda _, __, y: y * 1.001 if len(y) > 1 else y)


def rounds_alike(model):
    """Every product in float64, so that no library's own drift comes first."""
    return model.double()


def test_a_loop_lines_up_with_a_padded_batch_and_compare_names_the_module(model):
    nudge_in_batches(model.model.layers[1].mlp.up_proj)
    found = lockstep.sweep(rounds_alike(model), SEQUENCES, batches=[1, 8], out="traces")
    assert found.repeats
    culprit = "model.layers.1.mlp.up_proj"
    assert [(row.batch, row.padding) for row in found.drifts] == [
        (batch, padding) for batch in (1, 3) for padding in ("left", "right")
    ]
    assert [row.first for row in found.drifts] == [None, None, culprit, culprit]
    assert 1e-6 < found.drifts[-1].relative < 1e-2
    assert culprit in str(found)

    files = (found.reference, found.drifts[2].trace)
    compared = lockstep_json("compare", *files, "--plot", "growth.svg", status=CHECK_FAILED)
    assert compared["first"]["node"] == culprit
    assert (compared["first"]["op"], compared["first"]["layer"]) == ("Linear", 1)
    assert compared["coverage"]["tokens"] == {"shared": 13, "only_in_a": 0, "only_in_b": 0}
    assert culprit in Path("growth.svg").read_text()


def test_a_trace_lines_up_with_ours_at_layers_and_logits(model):
    with lockstep.record(model, "torch.safetensors"):
        model(torch.tensor(SEQUENCES[:1]))
    words = ("-m", "model", "--kv-type", "f32", "--tokens", token_list(SEQUENCES[0]))
    lockstep_json("trace", *words, "--keep", "layer_output", "--keep", "logits", "-o", "ours.st")
    compared = lockstep_json(
        "compare", "ours.st", "torch.safetensors", "--plot", "growth.png", status=CHECK_FAILED
    )
    sizes = {node["node"]: node["values"]["relative"] for node in compared["nodes"]}
    assert list(sizes) == ["blk.0.layer_output", "blk.1.layer_output", "logits"]
    assert max(sizes.values()) < 1e-5
    assert Path("growth.png").read_bytes().startswith(b"\x89PNG")


def test_generation_continues_its_sequences(model):
    ids = torch.tensor([[0, 4, 4, 19], [16, 1, 2, 3]])
    mask = torch.tensor([[0, 1, 1, 1], [1, 1, 1, 1]])
    with lockstep.record(model, "a.safetensors"):
        text = model.generate(ids, attention_mask=mask, max_new_tokens=3, min_new_tokens=3)
    trace = read_trace("a.safetensors")
    for sequence, start in ((0, 1), (1, 0)):
        own = trace.tokens.sequence == sequence
        assert trace.tokens.id[own].tolist() == text[sequence, start:-1].tolist()
        assert trace.tokens.position[own].tolist() == list(range(own.sum()))
    assert trace.outputs.position.tolist() == [2, 3, 3, 4, 4, 5]
    assert trace.node("logits").rows == "outputs"
    assert all(node.digests is not None for node in trace.nodes)


def test_recording_changes_nothing_and_leaves_no_hook(model):
    ids = torch.tensor(SEQUENCES[:1])
    with lockstep.record(model, keep=["*"]) as recorder:
        logits = model(ids).logits
    assert torch.equal(logits, model(ids).logits)
    assert np.array_equal(recorder.trace().node("logits").values, logits[0].numpy())
    assert len(recorder.trace().tokens) == 6
    assert not any(module._forward_hooks for module in model.modules())


def test_a_model_without_tokens_has_a_row_for_each_input():
    relu = torch.nn.ReLU(inplace=True)
    net = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), relu, torch.nn.Conv2d(2, 2, 1), relu)
    with lockstep.record(net, keep=["*"]) as recorder:
        net(torch.randn(3, 1, 5, 5))
    trace = recorder.trace()
    assert [node.name for node in trace.nodes] == ["0", "1", "2", "1#2", "logits"]
    assert trace.node("0").values.shape == (3, 18)
    assert trace.node("0").values.min() < 0  # From before the next module wrote over it.


def test_a_classifier_is_swept_and_takes_its_mask_by_position():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=40, num_hidden_layers=1, **sizes)
    model = transformers.BertForSequenceClassification(config).double()
    nudge_in_batches(model.classifier)
    (drift,) = lockstep.sweep(model, SEQUENCES, batches=[3], paddings=["right"]).drifts
    assert (drift.first, drift.relative) == ("classifier", pytest.approx(1e-3, rel=0.01))
    with lockstep.record(model) as recorder:
        model(torch.tensor([[1, 2, 0]]), torch.tensor([[1, 1, 0]]))
    assert recorder.trace().outputs.position.tolist() == [1]


def test_mistakes_are_named(model):
    with pytest.raises(InputError, match="nothing was recorded"), lockstep.record(model, "a"):
        pass
    with pytest.raises(InputError, match="token ids"):
        lockstep.sweep(model, ["text"])
    with lockstep.record(model, "a", keep=[]):
        model(torch.tensor([[1]]))
    assert "no node has its values" in complaint("compare", "a", "a", "--plot", "a.png")
    assert ".png or .svg" in complaint("compare", "a", "a", "--plot", "a.pdf")


def test_torch_is_optional():
    code = "import sys; sys.modules['torch'] = None; import lockstep.report; lockstep.record"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "lockstep.record needs torch" in done.stderr
