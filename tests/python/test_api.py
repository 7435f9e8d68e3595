"""The Python API, with the command line as its oracle."""

import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from driver import ROOT, answer, refusal, run

import caravan

pytestmark = pytest.mark.filterwarnings("error::caravan.CaravanWarning")

JOB = {"cluster": "dgx-h100", "gpus": 8, "global_batch": 16}
JOB_FLAGS = "--cluster dgx-h100 --gpus 8 --global-batch 16"
RENT = {"offers": ROOT / "examples/dearer_gpu.csv", "tokens": "1B", "global_batch": 16}
RENT_FLAGS = ("--offers", RENT["offers"], "--tokens 1B --global-batch 16")
SMALL = "qwen3-0.6b"
MOE = "qwen3-30b-a3b"
CONFIG = json.loads((ROOT / "presets/models/qwen3-0.6b.json").read_text())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)


@pytest.fixture(scope="module")
def ranking():
    return caravan.plan(MOE, **JOB, framework="megatron", tokens="1B", top=3)


@pytest.fixture(scope="module")
def rental():
    return caravan.rent(SMALL, **RENT, framework="megatron", choose=2)


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_answers_are_the_commands(ranking):
    assert ranking.json == answer("plan", MOE, JOB_FLAGS, "--framework megatron --tokens 1B --top 3")
    assert caravan.model(SMALL, seq=512).json == answer("model", SMALL, "--seq 512")
    site = ROOT / "examples/own/h100-1024.toml"
    assert caravan.own(site).json == answer("own", site)
    serving = caravan.inference(SMALL, cluster="dgx-h100", context="2k", time_per_token=0.05, kv_cache="fp8")
    assert serving.json == answer(
        "inference", SMALL, "--cluster dgx-h100 --context 2048 --time-per-token 50ms --kv-cache fp8"
    )
    assert run("--version").stdout.split()[:2] == ["caravan", caravan.__version__]


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"tp": 2, "sequence_parallel": False, "overlap": True}, "--tp 2 --no-sequence-parallel --overlap"),
        ({"tp": None, "no_mtp": False, "overlap": None, "zero": 0}, "--zero 0"),
        ({"pp": 2, "layers_per_chunk": (18, 10)}, "--pp 2 --layers-per-chunk 18,10"),
        ({"method": "lora", "lora_targets": ["q_proj", "v_proj"]}, "--method lora --lora-targets q_proj,v_proj"),
        ({"tokens": 15e12, "time_limit": timedelta(hours=12)}, "--tokens 15T --time-limit 12h"),
    ],
)
def test_values_are_spelled_as_flags(keywords, flags):
    assert caravan.estimate(SMALL, **JOB, **keywords).json == answer("estimate", SMALL, JOB_FLAGS, flags)


def test_a_deadline_may_be_a_moment():
    moment = (datetime.now().astimezone() + timedelta(days=9)).replace(second=0, microsecond=0)
    assert datetime.fromisoformat(caravan.rent(SMALL, **RENT, deadline=moment).deadline) == moment


def test_a_framework_that_cannot_run_the_model_warns():
    with pytest.warns(caravan.CaravanWarning, match="cannot run this model"):
        caravan.plan("llama-4-scout", cluster="dgx-h100", gpus=64, framework="caravan", ep=8, top=1)


def test_lists_and_mappings_repeat_a_flag():
    changes = ["--method lora", "--tokens 2B"]
    rental = caravan.rent(SMALL, **RENT, quota={"L40S": 0, "example": 8}, spot=False, compare=changes)
    flags = ("--quota L40S=0 example=8 --no-spot", *(Path(f"--compare={change}") for change in changes))
    expected = answer("rent", SMALL, *RENT_FLAGS, *flags)
    # The sources' ages differ from one moment to the next.
    assert rental.json | {"sources": None} == expected | {"sources": None}
    assert [option.gpus for option in rental] == [8, 8]
    assert [(case.method, case.tokens) for case in rental.comparison] == [("lora", 10**9), ("full", 2 * 10**9)]


@pytest.mark.parametrize("name", ["-x y", "--help", "-", "[a,b]", "a=b; $c", "модель"])
def test_a_path_stays_a_path(name):
    Path(name).write_text(json.dumps(CONFIG))
    assert {caravan.model(form).layers for form in (name, Path(name), f"~/{name}")} == {CONFIG["num_hidden_layers"]}
    Path(name).write_bytes(RENT["offers"].read_bytes())
    assert len(caravan.offers([name])) == 3


def test_text_stays_text():
    estimate = caravan.estimate(SMALL, **JOB, framework="caravan", output="plan.json")
    expected = answer("export plan.json --to slurm", Path("--job-name=--json"), Path("--data=my shards"))
    with pytest.warns(caravan.CaravanWarning, match="random weights"):
        assert caravan.export(estimate, to="slurm", job_name="--json", data="my shards").json == expected
    with pytest.raises(caravan.InputError, match=r"--seq is (''|\"\")"):
        caravan.model(SMALL, seq="")


def test_a_config_may_be_a_dictionary():
    estimate = caravan.estimate(CONFIG | {"hidden_size": pd.Series([CONFIG["hidden_size"]])[0]}, **JOB)
    assert estimate.step_time_s == answer("estimate", SMALL, JOB_FLAGS)["step_time_s"]
    assert caravan.estimate(plan=estimate).stages == estimate.stages
    with pytest.raises(caravan.InputError, match=r"^model\.json.*hidden_size"):
        caravan.model(CONFIG | {"hidden_size": -1})


def test_plans_make_a_flat_table(ranking):
    table = pd.DataFrame(ranking)
    plans = ranking.json["plans"]
    assert table.map(pd.api.types.is_scalar).all(axis=None)
    assert table["ep"].tolist() == [plan["layout"]["ep"] for plan in plans]
    assert table["step_time_s"].tolist() == [plan["step_time_s"] for plan in plans]
    assert table["cost_usd"].tolist() == [plan["run"]["cost_usd"] for plan in plans]
    assert table[["model", "cluster", "gpus"]].to_numpy().tolist() == [[MOE, "dgx-h100", 8]] * 3
    assert pd.DataFrame(ranking[0].stages).to_dict("records") == plans[0]["stages"]


def test_offers_make_a_flat_table(rental):
    table = pd.DataFrame(rental)
    options = rental.json["options"]
    assert table.map(pd.api.types.is_scalar).all(axis=None)
    assert table["cost_usd"].tolist() == [option["cost_usd"] for option in options]
    assert table["step_time_s"].tolist() == [option["plan"]["step_time_s"] for option in options]
    assert table["tp"].tolist() == [option["plan"]["layout"]["tp"] for option in options]
    offers = pd.DataFrame(caravan.offers(RENT["offers"])).set_index("instance")
    assert offers.loc["l40s-8", ["chip", "gpus_per_node", "node_price_per_hour_usd"]].tolist() == ["l40s", 8, 8.0]


def test_a_sweep_of_serving_has_a_row_for_each_answer():
    answers = [caravan.inference(SMALL, cluster="dgx-h100", context=context) for context in (1024, 8192)]
    table = pd.DataFrame(answers)
    assert table["context"].tolist() == [1024, 8192]
    assert table["latency_s"].tolist() == [each.json["latency_s"] for each in answers]
    assert pd.DataFrame(answers[0].options)["tp"].tolist() == [each["tp"] for each in answers[0].json["options"]]


def test_cells_of_a_table_are_arguments():
    table = pd.DataFrame([caravan.estimate(SMALL, **JOB, tp=2)])
    cells = {name: table.at[0, name] for name in ("tp", "sequence_parallel", "recompute", "gpus", "global_batch")}
    assert caravan.estimate(SMALL, cluster="dgx-h100", **cells).step_time_s == table.at[0, "step_time_s"]


def test_answers_are_values(ranking, rental):
    for original in (ranking, rental):
        copy = pickle.loads(pickle.dumps(original))
        assert copy == original
        assert list(copy) == list(original)
        assert len({*copy, *original}) == len(original) == 3
    assert pickle.loads(pickle.dumps(ranking[1]))._file() == ranking[1]._file()
    with pytest.raises(FrozenInstanceError):
        ranking[0].stages = []


def test_the_best_plan_is_saved_as_the_command_saves_it(ranking):
    run("plan", MOE, JOB_FLAGS, "--framework megatron -o expected.json")
    ranking[0].save("plan.json")
    assert Path("plan.json").read_bytes() == Path("expected.json").read_bytes()
    expected = run("export expected.json --to megatron").stdout
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", caravan.CaravanWarning)
        assert {str(caravan.export(plan, to="megatron")) for plan in (ranking, ranking[0], "plan.json")} == {expected}


@pytest.mark.parametrize(
    "keywords",
    [
        {"framework": "megatron", "pp": 4, "versus": "--pp 2 --recomputed-per-chunk 3,3"},
        {"framework": "deepspeed", "pp": 2, "versus": "--recompute full"},
        {"framework": "megatron", "gpus": "4..8", "versus": "--pp 2 --layers-per-chunk 20,8"},
    ],
)
def test_every_plan_of_a_ranking_is_saved(keywords):
    ranking = caravan.plan(SMALL, **JOB | keywords, top=3)
    for plan in [*ranking, ranking.versus.plan, *(point.plan for point in ranking.scaling or [])]:
        plan.save("plan.json")
        done = run("estimate --plan plan.json --json")
        assert done.stderr == ""
        assert plan.json.items() <= json.loads(done.stdout).items()


def test_a_changed_plan_is_saved_with_the_change():
    caravan.estimate(SMALL, **JOB, output="first.json")
    caravan.estimate(plan="first.json", tp=2).save("second.json")
    assert answer("estimate --plan second.json") == answer("estimate", SMALL, JOB_FLAGS, "--tp 2")


def test_rent_saves_its_choice_alone(rental):
    run("rent", SMALL, *RENT_FLAGS, "--framework megatron --choose 2 -o expected.json")
    rental[1].plan.save("plan.json")
    assert Path("plan.json").read_bytes() == Path("expected.json").read_bytes()
    assert caravan.estimate(plan=rental).step_time_s == rental.choice.step_time_s
    with pytest.raises(caravan.InputError, match="choose="):
        caravan.export(rental[0], to="megatron")


def test_nothing_fits_is_a_whole_answer_and_a_warning():
    with pytest.warns(caravan.NothingFitsWarning) as said:
        estimate = caravan.estimate("llama-3.1-8b", cluster="dgx-h100", gpus=1, global_batch=8)
    assert estimate.json == answer("estimate llama-3.1-8b --cluster dgx-h100 --gpus 1 --global-batch 8", code=3)
    assert [warning.filename for warning in said] == [__file__]
    with pytest.raises(caravan.InputError, match="no plan file"):
        estimate.remedies[0].plan.save("plan.json")

    with pytest.warns(caravan.NothingFitsWarning) as said:
        rental = caravan.rent(SMALL, **RENT, budget=0.01)
    assert len(said) == 1
    assert pd.DataFrame(rental).empty
    assert {rejection.reason for rejection in rental.rejected} == {"budget"}


def test_notes_become_warnings():
    Path("loads.csv").write_text("layer,expert,tokens\n0,1,9\n0,2,1\n")
    with pytest.warns(caravan.CaravanWarning) as said:
        caravan.balance("loads.csv", ep=2)
    assert [f"caravan: {warning.message}\n" for warning in said] == [run("balance loads.csv --ep 2").stderr]


def test_bad_input_carries_the_programs_message():
    with pytest.raises(caravan.InputError) as caught:
        caravan.estimate(SMALL, **JOB, tp=3)
    assert f"caravan: {caught.value}\n" == refusal("estimate", SMALL, JOB_FLAGS, "--tp 3")
    with pytest.raises(TypeError, match="'globalbatch'; did you mean 'global_batch'"):
        caravan.plan(SMALL, cluster="dgx-h100", globalbatch=8)


@pytest.mark.parametrize(
    "keywords",
    [
        {"tp": True},
        {"tp": [1, 2]},
        {"spot": "no"},
        {"data": 3},
        {"seq": "1\0"},
        {"offers": []},
        {"teacher": {"a": ...}},
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(keywords):
    with pytest.raises(caravan.InputError, match=f"^{next(iter(keywords))} "):
        caravan.rent(SMALL, **RENT | keywords)


def test_threads_keep_their_answers_apart():
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(caravan.model, [CONFIG | {"num_hidden_layers": layers} for layers in range(1, 9)])
    assert [count.layers for count in counts] == list(range(1, 9))


def test_the_api_imports_only_the_standard_library():
    script = "import sys; old = {*sys.modules}; from caravan import *; plan; print(*{*sys.modules} - old)"
    assert {name.split(".")[0] for name in python("-c", script).split()} - sys.stdlib_module_names == {"caravan"}


def test_the_example_runs():
    printed = python(ROOT / "examples/sweep.py", "table.csv")
    table = pd.read_csv("table.csv")
    assert table["cluster"].nunique() == 3
    assert table["cost_usd"].is_monotonic_increasing
    assert f"--expert-model-parallel-size {table['ep'][0]} " in printed


def test_the_manual_runs():
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/scripting.md").read_text(), re.MULTILINE | re.DOTALL)
    assert "does not fit" in python("-c", "\n".join(blocks))
    assert answer("estimate --plan plan.json")["fits"]
