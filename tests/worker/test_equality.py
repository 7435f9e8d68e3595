"""Loss and gradient norm against PyTorch's, at every step, on each device. PyTorch stays on the CPU."""

import copy
import json

import oracle
import pytest
import torch
import transformers
from driver import ROOT, SHARED, needs_shared, read_lines, run

TEXT = ROOT / "LICENSE"


def assert_same_steps(actual, expected):
    for key in ("loss", "grad_norm"):
        assert [step[key] for step in actual] == pytest.approx([step[key] for step in expected], rel=2e-4), key


@pytest.fixture
def train(tmp_path, device):
    def train(model, flags, cluster=None):
        files = ["--data", TEXT, "--out", tmp_path / "out", *device.flags(cluster)]
        run("train", model, *files, oracle.FLAGS, "--fresh", flags)
        return read_lines(tmp_path / "out/metrics.jsonl")

    return train


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Tied, with a dense layer, a balancing loss, and five layers, which no pipeline divides."""
    folder = tmp_path_factory.mktemp("model")
    keys = {"num_hidden_layers": 5, "mlp_only_layers": [1], "tie_word_embeddings": True, "router_aux_loss_coef": 0.3}
    steps, model = oracle.reference(lambda model: model.save_pretrained(folder), TEXT, **keys)
    return folder, steps, model.state_dict()


@pytest.mark.parametrize(
    "layout",
    [
        "--micro-batch 8",
        "--micro-batch 2 --kernels plain",
        "--micro-batch 4 --threads 2",
        "--micro-batch 4 --kernels fused",
        "--ranks 2",
        "--ranks 4 --tp 2 --ep 4 --zero 1 --kernels fused",
        "--ranks 2 --ep 2 --kernels plain --recompute full",
        "--ranks 3 --pp 3 --micro-batch 4",
        "--ranks 4 --zero 1",
        "--ranks 2 --zero 2 --no-overlap",
        "--ranks 4 --ep 2 --zero 3 --recompute full",
        "--ranks 4 --tp 2 --ep 2 --zero 3",
        "--ranks 4 --pp 2 --zero 3 --schedule zb-v",
        "--ranks 4 --pp 2 --zero 2",
        "--ranks 2 --pp 2 --vpp 2",
        "--ranks 2 --pp 2 --layers-per-chunk 4,1",
        "--ranks 4 --pp 2 --ep 2 --schedule gpipe",
        "--ranks 5 --pp 5 --zero 1",
        "--ranks 8 --ep 8",
        "--ranks 8 --pp 2 --ep 2",
        "--ranks 8 --pp 2 --ep 2 --zero 1 --recompute full",
        "--ranks 2 --ep 2 --no-overlap --dispatch flat --zero 1",
        "--ranks 3 --pp 3 --schedule zb-h1 --recompute selective",
        "--ranks 4 --pp 2 --ep 2 --schedule zb-v",
        "--ranks 4 --pp 2 --ep 2 --schedule dualpipe-v --zero 1",
        "--ranks 4 --pp 2 --ep 2 --vpp 2 --layers-per-chunk 0,3,2,0 --recompute full --recomputed-per-chunk 0,2,1,0",
        "--ranks 2 --tp 2 --micro-batch 2",
        "--ranks 4 --tp 2 --ep 4 --zero 1 --recompute selective",
        "--ranks 8 --tp 2 --pp 2 --ep 2 --etp 2 --schedule dualpipe-v",
    ],
)
def test_every_layout_follows_pytorch(reference, train, tmp_path, layout):
    folder, steps, trained = reference
    assert_same_steps(train(folder, layout), steps)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/final").state_dict()
    torch.testing.assert_close(saved, trained, rtol=0, atol=2e-4)


@pytest.mark.parametrize("layout", ["--ranks 8 --ep 8 --dispatch dedup", "--ranks 4 --ep 4 --dispatch flat"])
def test_dispatch_between_nodes_follows_pytorch(reference, train, nodes_of_two, layout):
    folder, steps, _ = reference
    assert_same_steps(train(folder, layout, nodes_of_two), steps)


def rope(kind, **keys):
    return {"max_position_embeddings": 16, "rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **keys}}


SCALED = {"factor": 2.0, "original_max_position_embeddings": 8}


@pytest.mark.parametrize(
    "keys",
    [
        {"attention_bias": True, "norm_topk_prob": False, "decoder_sparse_step": 2, "rms_norm_eps": 0.01},
        {"use_sliding_window": True, "sliding_window": 5, "pad_token_id": ord(" "), "num_experts_per_tok": 8},
        *({"hidden_act": name, "mlp_only_layers": [0]} for name in ("gelu", "gelu_pytorch_tanh", "relu", "relu2")),
        rope("linear", factor=3.0),
        rope("dynamic", factor=3.0),
        rope("yarn", **SCALED),
        rope("llama3", low_freq_factor=0.25, high_freq_factor=1.0, **SCALED),
        rope("longrope", short_factor=[1.0] * 6, long_factor=[1.0, 1.5, 2.0, 3.0, 4.0, 5.0], **SCALED),
    ],
    ids=str,
)
def test_every_option_of_the_config(train, tmp_path, keys):
    steps, _ = oracle.reference(lambda model: model.save_pretrained(tmp_path), TEXT, num_hidden_layers=2, **keys)
    assert_same_steps(train(tmp_path, "--micro-batch 4"), steps)


@pytest.mark.parametrize("original_names", [True, False])
def test_mixtral(train, tmp_path, original_names):
    def save(model):
        model.save_pretrained(tmp_path, save_original_format=original_names)

    keys = {"model_type": "mixtral", "num_hidden_layers": 2, "vocab_size": 256, "sliding_window": 7}
    steps, model = oracle.reference(save, TEXT, **keys)
    assert_same_steps(train(tmp_path, "--ranks 2 --tp 2 --ep 2"), steps)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/final").state_dict()
    torch.testing.assert_close(saved, model.state_dict(), rtol=0, atol=2e-4)


def test_stacked_bf16_shards_and_a_config_from_transformers_4(train, tmp_path):
    def save_rounded(model):
        rounded = copy.deepcopy(model).bfloat16()
        rounded.save_pretrained(tmp_path / "model", max_shard_size="50kB", save_original_format=False)
        model.load_state_dict(rounded.state_dict())

    steps, _ = oracle.reference(save_rounded, TEXT, **rope("yarn", **SCALED))
    old = oracle.SMALL | {"model_type": "qwen3_moe", "rope_theta": 100.0, "rope_scaling": {"type": "yarn", **SCALED}}
    (tmp_path / "model/config.json").write_text(json.dumps(old))
    assert_same_steps(train(tmp_path / "model", "--ranks 2 --ep 2"), steps)


def test_a_seed_gives_one_run_under_every_layout_even_with_dropout(train, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(oracle.SMALL | {"model_type": "qwen3_moe"}))
    undropped = train(config, "--seed 5 --micro-batch 8")
    config.write_text(json.dumps(oracle.SMALL | {"model_type": "qwen3_moe", "attention_dropout": 0.3}))
    alone = train(config, "--seed 5 --micro-batch 8")
    assert_same_steps(train(config, "--seed 5 --ranks 4 --pp 2 --ep 2 --recompute full"), alone)
    for other in (undropped, train(config, "--seed 6 --micro-batch 8")):
        assert other[0]["grad_norm"] != pytest.approx(alone[0]["grad_norm"], rel=1e-3)


@needs_shared
@pytest.mark.parametrize("layout", ["--ranks 1", "--ranks 8 --pp 2 --ep 2"])
def test_the_published_reference(tmp_path, device, layout):
    folder = SHARED / "data/reference/qwen3_moe"
    files = ["--data", SHARED / "data/text/shakespeare.txt", "--out", tmp_path, *device.flags()]
    run("train", folder, *files, oracle.FLAGS, "--seq 64 --global-batch 16 --aux-loss 0 --bias-rate 0", layout)
    assert_same_steps(read_lines(tmp_path / "metrics.jsonl"), read_lines(folder / "expected.jsonl"))
