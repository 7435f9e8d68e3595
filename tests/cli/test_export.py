"""Plan files and exports, without the frameworks. tests/exports/ has the checks against them."""

import ast
import json
import re

import pytest
from driver import ROOT, SHARED, answer, needs_shared, refusal, run
from plans import JOB, changed_preset, export, run_script, save

SAMPLE = ROOT / "tests/stored/plans/before-dispatch.json"


def edited(path, change):
    plan = json.loads(path.read_text())
    change(plan)
    path.write_text(json.dumps(plan))
    return path


def megatron(folder, *words):
    """The flags of an export, each with its values joined."""
    text = " ".join(["", *export(folder, "megatron", *words)["arguments"]])
    return {"--" + flag: values for flag, _, values in (part.partition(" ") for part in text.split(" --")[1:])}


@pytest.mark.parametrize(
    "flags",
    [
        "deepseek-v3 --cluster frontier --gpus 1024 --global-batch 1024 --pp 8 --ep 16 --no-mtp --routing-skew 1.3",
        "llama-3.1-8b --cluster gb200-nvl72 --gpus 8 --framework megatron --method lora --lora-rank 4 --no-overlap",
        "mixtral-8x7b --cluster aws-p5 --gpus 64 --tp 2 --pp 4 --vpp 2 --ep 2 --order tp-pp-dp --attention eager "
        "--optimizer muon --state-precision bf16 --gradient-precision fp32 --loss-chunks 4 --precision fp8 "
        "--recompute selective --selective feed-forward",
        "qwen3-8b --cluster dgx-h100 --gpus 2 --pp 2 --layers-per-chunk 20,16 --recomputed-per-chunk 5,0 --offload all",
    ],
)
def test_a_saved_plan_gives_the_same_answer_to_the_last_digit(tmp_path, flags):
    first = run("estimate --json", flags, "-o", tmp_path / "plan.json", code=(0, 3))
    again = run("estimate --json --plan", tmp_path / "plan.json", code=first.returncode)
    assert (again.stdout, again.stderr) == (first.stdout, "")


def test_the_best_plan_outlives_the_files_that_it_was_made_from(tmp_path):
    files = {
        "model.toml": "layers = 4\nhidden = 512\nvocabulary = 1000\n[attention]\nheads = 8\n[mlp]\nwidth = 1024",
        "cluster.toml": 'base = "dgx-h100"\nstraggling = 0.0123456789012\n[accelerator]\nlaunch = "3.14159265358us"',
        "profile.toml": 'base = "megatron"\n[speed]\ngemm = 0.123',
    }
    for name, text in files.items():
        (tmp_path / name).write_text("version = 1\n" + text)
    model, cluster, profile = (tmp_path / name for name in files)
    path = tmp_path / "plan.json"
    best = answer("plan", model, "--cluster", cluster, "--framework", profile, "--gpus 8 -o", path)["plans"][0]
    for name in files:
        (tmp_path / name).unlink()
    again = answer("estimate --plan", path)
    assert {key: again[key] for key in ("layout", "step_time_s", "stages")}.items() <= best.items()
    assert (again["model"], again["software"]["framework"]) == ("model", "profile")


def test_version_1_stays_readable():
    layout = answer("estimate --plan", SAMPLE)["layout"]
    assert (layout["pp"], layout["ep"], layout["dp"]) == (4, 8, 16)
    assert "--num-experts 8 " in run("export", SAMPLE, "--to megatron").stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda plan: plan.update(version=2), "reads versions up to 1"),
        (lambda plan: plan.pop("format"), "format is missing"),
        (lambda plan: plan.update(format="other"), "not a plan file"),
        (lambda plan: plan.pop("cluster"), "cluster"),
        (lambda plan: plan["model"].update(config="{"), "model.config"),
        (lambda plan: plan["job"].update(gpus=0), "job.gpus"),
        (lambda plan: plan["software"].update(framework="megatorn"), "did you mean 'megatron'"),
        (lambda plan: plan["layout"].update(tp=3), "--tp 3 does not suit"),
        (lambda plan: plan["layout"].update(dp=2), "unknown key 'layout.dp'"),
        (lambda plan: plan["layout"].update(layers_per_chunk=[7, 7, 7, 7]), "32"),
        (lambda plan: plan["layout"].update(recompute="full", recomputed_per_chunk=[1]), "recomputed"),
    ],
)
def test_a_damaged_plan_is_refused(tmp_path, change, cause):
    path = edited(save(tmp_path, "llama-3.1-8b --pp 4"), change)
    assert cause in refusal("estimate --plan", path)
    assert cause in refusal("export", path, "--to megatron")


def test_a_cut_file_and_flags_beside_a_plan_are_refused(tmp_path):
    assert "--gpus" in refusal("estimate --gpus 8 --plan", SAMPLE)
    assert "overlap" in refusal("estimate --no-overlap --plan", SAMPLE)
    (tmp_path / "cut.json").write_text(SAMPLE.read_text()[:500])
    assert "cut.json" in refusal("estimate --plan", tmp_path / "cut.json")


def test_a_legal_edit_is_estimated_anew_with_a_warning(tmp_path):
    path = edited(save(tmp_path, "llama-3.1-8b --pp 4 --zero 1"), lambda plan: plan["layout"].update(tp=2))
    done = run("estimate --json --plan", path)
    assert json.loads(done.stdout)["layout"]["dp"] == 8
    assert "edited" in done.stderr


def test_layout_flags_replace_the_saved_layout(tmp_path):
    other = answer("estimate --plan", save(tmp_path, "llama-3.1-8b --pp 4"), "--zero 3")
    assert other == answer("estimate llama-3.1-8b", JOB, "--zero 3")


def test_a_page_is_made_from_a_saved_plan(tmp_path):
    run("estimate --plan", SAMPLE, "--html", tmp_path / "plan.html")
    assert f"--plan {SAMPLE}" in (tmp_path / "plan.html").read_text()


def test_megatrons_defaults_are_overridden(tmp_path):
    flags = megatron(tmp_path, "mixtral-8x7b --tp 2 --pp 4 --ep 8 --zero 1")
    wanted = {
        "--expert-tensor-parallel-size": "1",
        "--moe-token-dispatcher-type": "alltoall",
        "--attention-dropout": "0",
        "--hidden-dropout": "0",
        "--disable-bias-linear": "",
        "--untie-embeddings-and-output-weights": "",
        "--position-embedding-type": "rope",
        "--rotary-base": "1000000",
        "--dist-ckpt-optim-fully-reshardable": "",
    }
    assert wanted.items() <= flags.items()


@pytest.mark.parametrize(("layers", "pp", "vpp"), [(30, 4, 1), (80, 16, 2), (62, 16, 4)])
def test_an_uneven_split_is_spelled_out_and_loses_no_layer(tmp_path, layers, pp, vpp):
    model = changed_preset(tmp_path / "model", "llama-3.1-8b", num_hidden_layers=layers)
    flags = megatron(tmp_path, model, "--pp", pp, "--vpp", vpp)
    spelled = re.sub(r"t\*(\d+)", lambda run: "t" * int(run[1]), flags["--pipeline-model-parallel-layout"])
    counts = [chunk.count("t") for chunk in spelled.split("|")]
    assert (spelled[0], spelled[-1], sum(counts), len(counts)) == ("E", "L", layers, pp * vpp)
    assert counts == answer("estimate --plan", tmp_path / "plan.json", code=(0, 3))["layout"]["layers_per_chunk"]
    assert not any("virtual" in flag for flag in flags)


def test_partial_recomputation_and_the_order(tmp_path):
    flags = megatron(tmp_path, "llama-3.1-8b --pp 4 --order tp-pp-dp --recomputed-per-chunk 3,3,3,3")
    assert (flags["--recompute-method"], flags["--recompute-num-layers"]) == ("block", "3")
    assert "--use-tp-pp-dp-mapping" in flags


@pytest.mark.parametrize(
    ("target", "flags", "cause"),
    [
        ("megatron", "llama-3.1-8b --pp 4 --schedule gpipe", "gpipe.*plan again with --framework megatron"),
        ("megatron", "llama-3.1-8b --pp 4 --recomputed-per-chunk 3,2,1,0", "same number of layers in every chunk"),
        ("megatron", "llama-3.1-8b --pp 4 --schedule zb-v", "zb-v"),
        ("torchtitan", "llama-3.1-8b --zero 3 --pp 4 --schedule zb-h1", "zb-h1"),
        ("megatron", "llama-3.1-8b --pp 2 --offload activations", "offloads activations"),
        ("megatron", "llama-3.1-8b --method lora", "lora.*--to trl"),
        ("megatron", "olmoe-1b-7b", "a norm on queries and keys"),
        ("torchtitan", "mixtral-8x7b --etp 2 --zero 3", "--etp"),
        ("megatron", "llama-3.1-8b --offload optimizer", "megatron offloads the optimizer only with --zero"),
        ("torchtitan", "mixtral-8x7b --tp 4 --ep 2 --zero 3", "torchtitan needs --ep 2 to be at least --tp 4"),
        ("torchtitan", "mixtral-8x7b --ep 8 --zero 0", "torchtitan spreads experts"),
        ("torchtitan", "deepseek-v3 --pp 4 --zero 3", "torchtitan cannot pipeline.*--no-mtp"),
        ("torchtitan", "llama-3.1-8b --pp 32 --micro-batch 8 --zero 3", "torchtitan cannot run --schedule 1f1b"),
        ("torchtitan", "llama-3.1-8b --zero 1", "--zero 1"),
        ("torchtitan", "llama-3.1-8b --zero 3 --pp 2 --order tp-pp-dp", "--order"),
        ("torchtitan", "llama-4-scout --zero 3", "chunked attention"),
        ("deepspeed", "llama-3.1-8b --pp 2", "--pp"),
        ("deepspeed", "llama-3.1-8b --recompute selective", "selective"),
        ("trl", "llama-3.1-8b --tp 2", "--tp"),
        ("trl", "deepseek-v3", "--no-mtp"),
        ("trl", "mixtral-8x7b --method qlora", "qlora"),
    ],
)
def test_what_a_target_lacks_is_refused_by_name(tmp_path, target, flags, cause):
    assert re.search(cause, refusal("export", save(tmp_path, flags), "--to", target))


@pytest.mark.parametrize("target", ["megatron", "torchtitan"])
@pytest.mark.parametrize("model", ["llama-3.1-70b", "qwen3-8b", "mixtral-8x7b", "qwen3-235b-a22b", "deepseek-v3"])
def test_a_plan_made_for_a_framework_exports_to_it(tmp_path, target, model):
    job = JOB.replace("--gpus 64", "--gpus 512").replace("256", "2048")
    assert export(tmp_path, target, model, "--framework", target, command="plan", job=job)["target"] == target


def test_a_plan_for_other_software_is_priced_again(tmp_path):
    path = save(tmp_path, "llama-3.1-70b --zero 1")
    notes = run("export", path, "--to megatron").stderr
    assert "does not fit" in notes
    assert "plan again with --framework megatron" in notes


def test_deepspeeds_batch_adds_up_and_experts_are_leaves(tmp_path):
    config = json.loads(export(tmp_path, "deepspeed", "mixtral-8x7b --zero 3 --micro-batch 2")["text"])
    assert (config["train_batch_size"], config["gradient_accumulation_steps"]) == (256, 2)
    assert config["zero_optimization"]["leaf_module"] == {"name_suffixes": ["experts"]}


def test_names_stay_text(tmp_path):
    model = changed_preset(tmp_path / 'a\'b"""\ntouch made $(touch made) {0} é\\', "llama-3.1-8b")
    launch = export(tmp_path, "megatron", model)
    assert run_script(tmp_path, launch["text"])[1][: len(launch["arguments"])] == launch["arguments"]
    assert not (tmp_path / "made").exists()
    for target in ("torchtitan", "trl"):
        tree = ast.parse(export(tmp_path, target, model, "--zero 3")["text"])
        assert str(model) in [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]


@needs_shared
@pytest.mark.parametrize(
    ("preset", "config"),
    [("llama-3.1-8b", "Meta-Llama-3.1-8B"), ("mixtral-8x7b", "Mixtral-8x7B-v0.1"), ("deepseek-v3", "DeepSeek-V3")],
)
def test_a_preset_launches_the_same_model_as_its_real_config(tmp_path, preset, config):
    models = (preset, SHARED / f"data/models/{config}.json")
    ours, real = (export(tmp_path, "megatron", model, "--framework megatron")["arguments"] for model in models)
    assert ours == real


def test_a_page_cannot_overwrite_the_saved_plan(tmp_path):
    assert "different files" in refusal("plan qwen3-8b", JOB, "-o", tmp_path / "same", "--html", tmp_path / "same")
