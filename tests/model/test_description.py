import re

import pytest
from driver import ROOT, answer, refusal

SMALL = "version = 1\nlayers = 4\nhidden = 64\nvocabulary = 100\n[attention]\nheads = 4\n[mlp]\nwidth = 96\n"

SAME_AS_PRESET = {
    "deepseek-v3": """
        layers = 61
        hidden = 7168
        vocabulary = 129280
        predictors = 1
        attention = { heads = 128, q_rank = 1536, kv_rank = 512 }
        mlp = { width = 18432 }
        moe = { experts = 256, top_k = 8, width = 2048, shared_width = 2048, dense_layers = 3 }""",
    "gpt3-175b": """
        layers = 96
        hidden = 12288
        vocabulary = 51200
        tied = true
        positions = 2048
        norm_bias = true
        attention = { heads = 96, bias = true }
        mlp = { width = 49152, gated = false, bias = true }""",
    "qwen3-30b-a3b": """
        layers = 48
        hidden = 2048
        vocabulary = 151936
        attention = { heads = 32, kv_heads = 4, head_dim = 128, qk_norm = true }
        moe = { experts = 128, top_k = 8, width = 768 }""",
}


@pytest.fixture
def write(tmp_path):
    def to_file(text):
        (tmp_path / "model.toml").write_text(text)
        return tmp_path / "model.toml"

    return to_file


@pytest.mark.parametrize("preset", SAME_AS_PRESET)
def test_a_description_gives_the_figures_of_the_config(write, preset):
    ours = answer("model", write("version = 1" + SAME_AS_PRESET[preset]), "--seq 8192")
    labels = {"name": None, "model_type": None}
    assert ours | labels == answer("model", preset, "--seq 8192") | labels


def test_two_matrix_experts_in_every_other_layer(write):
    figures = answer("model", write(SMALL + "[moe]\nexperts = 8\ntop_k = 2\nwidth = 10\ngated = false\nevery = 2\n"))
    assert figures["expert_parameters"] == 2 * 8 * (2 * 64 * 10)


def test_a_window_spares_all_but_the_full_layers(write):
    def flops(text):
        return answer("model", write(text), "--seq 1000")["unmasked_flops_per_token"]

    windowed = SMALL.replace("heads = 4", "heads = 4\nwindow = 100\nfull_every = 4")
    assert flops(SMALL) - flops(windowed) == 3 * 12 * 64 * (1000 - 100)


def test_the_manuals_example_has_the_size_that_it_states(write):
    manual = (ROOT / "docs/models.md").read_text()
    count = answer("model", write(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]))["parameters"]
    assert f"{count:,} parameters" in manual


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("hidden", "hiden", "did you mean 'hidden'"),
        ("heads = 4", "heads = 4\nkv_head = 2", "did you mean 'kv_heads'"),
        ("version = 1", "version = 2", "reads versions up to 1"),
        ("version = 1", "", "has no version"),
        ("heads = 4", "heads = 4\nkv_heads = 3", "must divide the 4 heads"),
        ("heads = 4", "heads = 100", "unless head_dim is given"),
        ("heads = 4", "heads = 4\nq_rank = 8", "needs kv_rank"),
        ("heads = 4", "heads = 4\nkv_rank = 8\nwindow = 8", "does not apply to latent attention"),
        ("[mlp]", "[moe]\nexperts = 2\ntop_k = 3", "3 cannot be chosen from 2 experts"),
        ("[mlp]", "[moe]\nexperts = 2\ntop_k = 1\ndense_layers = 1", "mlp.width is missing"),
    ],
)
def test_a_mistake_is_named(write, old, new, words):
    assert words in refusal("model", write(SMALL.replace(old, new)))
