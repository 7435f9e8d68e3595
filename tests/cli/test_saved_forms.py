"""A model, cluster, profile or plan gives the same answer however it was saved, or else the cause is named."""

import gzip
import json
import lzma
import random
import re

import pytest
from driver import answer, refusal, run

JOB = "--gpus 4 --seq 64 --global-batch 8"
CONFIG = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
DESCRIPTION = """version = 1
layers = 2  # café, 2 €
hidden = 64
vocabulary = 99
[attention]
heads = 4
[moe]
experts = 4
top_k = 2
width = 32
"""
CLUSTER = """version = 1
name = "café €"
gpus_per_node = 2
[accelerator]
base = "h100-sxm"
memory = "40 GiB"
[links.inside]
kind = "mesh"
span = "node"
bandwidth = "50 GB/s"
[links.outside]
kind = "network"
bandwidth = "10 Gb/s"
latency = "50 us"
"""
PROFILE = 'version = 1\nbase = "generic"  # café\n[speed]\ngemm = 0.5\nstep = "5 ms"\n'
#: A file's name, and the command that reads it.
READERS = {
    "config.json": lambda path: ["model", path],
    "model.toml": lambda path: ["model", path],
    "cluster.toml": lambda path: ["estimate tiny-moe", JOB, "--cluster", path],
    "profile.toml": lambda path: ["estimate tiny-moe --cluster dgx-h100", JOB, "--framework", path],
    "plan.json": lambda path: ["estimate --plan", path],
}
FORMS = {
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "two marks": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "Windows-1252 after a mark": lambda text: "\ufeff".encode() + text.encode("cp1252"),
    "empty lines": lambda text: ("\n" + text).replace("\n", " \n\t\n").encode(),
}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    plan = tmp_path_factory.mktemp("plan") / "plan.json"
    run("estimate tiny-moe --cluster dgx-h100", JOB, "-o", plan)
    config = json.dumps(CONFIG | {"_name_or_path": "café"}, indent=1, ensure_ascii=False)
    return dict(zip(READERS, [config, DESCRIPTION, CLUSTER, PROFILE, plan.read_text()], strict=True))


@pytest.fixture
def reading(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return READERS[name](tmp_path / name)

    return save


@pytest.mark.parametrize("name", READERS)
def test_encodings_and_line_ends_do_not_change_the_answer(texts, reading, name):
    plain = answer(*reading(name, texts[name]))
    for form, save in FORMS.items():
        assert answer(*reading(name, save(texts[name]))) == plain, form


def misspelt(key):
    return key[:-2] + key[-1] + key[-2] if key[-1] != key[-2] else key + key[-1]


@pytest.mark.parametrize("name", ["model.toml", "cluster.toml", "profile.toml", "plan.json"])
@pytest.mark.parametrize("retype", [misspelt, str.upper])
def test_any_misspelt_key_of_our_own_gets_a_suggestion(texts, reading, name, retype):
    text = texts[name]
    # What follows the prediction is there for people.
    keys = re.finditer(r'(?m)^(?:\[| *")?(\w+)(?=[].]| =|":)', text[: text.find('"prediction"')])
    for key in keys:
        typed = retype(key[1])
        message = refusal(*reading(name, text[: key.start(1)] + typed + text[key.end(1) :]))
        assert typed in message
        assert f"did you mean '{key[1]}'" in message


def test_words_and_units_as_data_sheets_have_them(reading):
    retyped = CLUSTER.replace('"mesh"', '"Mesh"').replace('"node"', '"Node"').replace("50 us", "50\u00a0µs")
    plain = answer(*reading("cluster.toml", CLUSTER))
    assert answer(*reading("cluster.toml", retyped)) == plain


def test_a_plans_framework_is_a_preset_in_any_letter_case(texts, reading):
    def planned_for(name):
        return reading("plan.json", texts["plan.json"].replace('"framework": "generic"', f'"framework": "{name}"'))

    assert answer(*planned_for("Generic")) == answer(*planned_for("generic"))
    assert "plan.json: software.framework is 'generi'" in refusal(*planned_for("generi"))


def test_infinity_where_it_has_a_meaning_or_is_not_read(reading):
    mistral = CONFIG | {"model_type": "mistral", "num_key_value_heads": 4}
    plain = answer(*reading("config.json", json.dumps(mistral | {"sliding_window": None})), "--seq 8192")
    endless = dict.fromkeys(["sliding_window", "max_position_embeddings"], float("inf")) | {"x": [float("nan")]}
    assert answer(*reading("config.json", json.dumps(mistral | endless)), "--seq 8192") == plain


def test_a_whole_number_may_have_a_point(reading):
    config = json.loads(run("presets deepseek-v3").stdout)
    plain = answer(*reading("config.json", json.dumps(config | {"moe_layer_freq": 1})))
    assert answer(*reading("config.json", json.dumps(config | {"moe_layer_freq": 1.0}))) == plain


def config_with(old, new):
    return json.dumps(CONFIG).replace(old, new)


REFUSED = {
    "hidden_size is Infinity": ("config.json", config_with("64", "Infinity")),
    "attention_dropout is -Infinity": ("config.json", json.dumps(CONFIG | {"attention_dropout": float("-inf")})),
    "vocab_size is null": ("config.json", config_with("99", "null")),
    "n_layer is NaN": ("config.json", '{"model_type": "gpt2", "n_layer": NaN}'),
    "write 'Hidden Size' as 'hidden_size'": ("config.json", config_with("hidden_size", "Hidden Size")),
    "must be written text_config": ("config.json", '{"model_type": "gemma3", "Text_Config": {}}'),
    "did you mean 'model_type'": ("config.json", config_with("model_type", "Model_Type")),
    "did you mean 'llama'": ("config.json", config_with("llama", "Llama")),
    "is a web page": ("config.json", "\n<!doctype html><html>"),
    "Git LFS pointer": ("config.json", "version https://git-lfs.github.com/spec/v1\n"),
    "run git lfs pull": ("cluster.toml", "version https://git-lfs.github.com/spec/v1\n"),
    "pipe it through zcat": ("config.json", gzip.compress(b"{}")),
    "pipe it through xzcat": ("plan.json", lzma.compress(b"{}")),
    "is not a text file": ("cluster.toml", random.Random(0).randbytes(4096)),
    "The line is 'gemm = 0,5'": ("profile.toml", PROFILE.replace("0.5", "0,5")),
    "speed.gemm is nan": ("profile.toml", PROFILE.replace("0.5", "nan")),
    "memory is '40,5 GiB'": ("cluster.toml", CLUSTER.replace("40 GiB", "40,5 GiB")),
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_cause_is_named(reading, words):
    name, content = REFUSED[words]
    message = refusal(*reading(name, content))
    assert words in message
    assert name in message
