import csv

import pytest
from driver import SHARED, answer, needs_shared, run


@needs_shared
@pytest.mark.parametrize("subfolder", ["models", "new-models"])
def test_real_configs_have_the_parameters_that_transformers_counts(subfolder):
    folder = SHARED / "data" / subfolder
    with (folder / "parameters.csv").open() as file:
        expected = {row["file"]: int(row["parameters"]) for row in csv.DictReader(file)}
    assert expected
    assert {name: answer("model", folder / name)["parameters"] for name in expected} == expected


@needs_shared
@pytest.mark.parametrize(
    ("preset", "file"),
    [
        ("glm-5", "GLM-5"),
        ("gpt-oss-20b", "gpt-oss-20b"),
        ("gpt-oss-120b", "gpt-oss-120b"),
        ("kimi-k2", "Kimi-K2-Instruct"),
        ("llama-4-maverick", "Llama-4-Maverick-17B-128E-Instruct"),
        ("llama-4-scout", "Llama-4-Scout-17B-16E-Instruct"),
        ("minimax-m2.5", "MiniMax-M2.5"),
        ("qwen3.5-35b-a3b", "Qwen3.5-35B-A3B"),
    ],
)
def test_a_preset_gives_the_figures_of_its_real_config(preset, file):
    ours, real = (answer("model", model, "--seq 20000") for model in (preset, SHARED / f"data/models/{file}.json"))
    labels = {"name": None, "model_type": None, "left_out": None}
    assert ours | labels == real | labels


@pytest.mark.parametrize(
    ("preset", "line"),
    [
        ("qwen3.5-35b-a3b", "30 x linear attention, 32 heads with a state of 128 x 128"),
        ("llama-4-scout", "36 x attention, 40 heads of 128 with 8 for keys and values, chunks of 8192"),
        ("glm-5", "78 x latent attention, 64 heads from a latent of 512, the best 2048 by an indexer"),
        ("gpt3-175b", "96 x two-matrix MLP, width 49152"),
        ("minimax-m2.5", "Multi-token prediction adds 3 modules"),
    ],
)
def test_the_table_describes_the_blocks(preset, line):
    assert line in " ".join(run("model", preset).stdout.split())
