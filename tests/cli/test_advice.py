"""`plan --from`: making the changes that it lists gives the plan that it promises."""

import shlex

import pytest
from driver import answer, refusal, run
from plans import save

H100 = "--cluster dgx-h100"
LLAMA = """
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 --vocab-size 128256
    --group-query-attention --num-query-groups 8 --swiglu --normalization RMSNorm --disable-bias-linear
    --position-embedding-type rope --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0
    --seq-length 4096 --micro-batch-size 1 --global-batch-size 256 --bf16 --use-distributed-optimizer
    --tensor-model-parallel-size 8 --sequence-parallel --pipeline-model-parallel-size 4
    --num-layers-per-virtual-pipeline-stage 2
"""
EXPERTS = "--num-experts 8 --moe-router-topk 2 --expert-model-parallel-size 8 --expert-tensor-parallel-size 1"
EXPERTS += " --moe-token-dispatcher-type alltoall --moe-grouped-gemm"


def arguments(text):
    found = {}
    for word in text.split():
        if word.startswith("--"):
            values = found[word] = []
        else:
            values.append(word)
    return found


def script(folder, given, head="", nodes=8):
    words = shlex.join(word for name, values in given.items() for word in (name, *values))
    path = folder / "launch.sh"
    path.write_text(f"{head}\ntorchrun --nnodes {nodes} --nproc-per-node 8 pretrain_gpt.py {words}\n")
    return path


@pytest.mark.parametrize("model", [LLAMA, LLAMA + EXPERTS], ids=["dense", "experts"])
@pytest.mark.parametrize("typed", ["", "--seq 16k --global-batch 64", "--precision fp8", "--zero 3"])
def test_a_megatron_script_with_the_changes_is_the_best_plan(tmp_path, model, typed):
    given = arguments(model)
    written = answer("estimate --from", script(tmp_path, given), H100)
    result = answer("plan --from", script(tmp_path, given), H100, typed)
    assert result["launch"]["plan"]["step_time_s"] == written["step_time_s"]
    for change in result["launch"]["changes"]:
        if change["new"] is None:
            given.pop(change["argument"], None)
        elif change["argument"].startswith("--"):
            given[change["argument"]] = change["new"].split()
    assert "--num-layers-per-virtual-pipeline-stage" not in given
    changed = answer("estimate --from", script(tmp_path, given), H100)
    assert (changed["job"], changed["layout"]) == (result["job"], result["plans"][0]["layout"])
    assert changed["step_time_s"] == pytest.approx(result["plans"][0]["step_time_s"])


def test_a_batch_that_was_left_to_the_default_is_kept(tmp_path):
    given = arguments(
        LLAMA.replace("--global-batch-size 256", "").replace("--micro-batch-size 1", "--micro-batch-size 8")
    )
    del given["--num-layers-per-virtual-pipeline-stage"]
    changes = answer("plan --from", script(tmp_path, given), H100)["launch"]["changes"]
    assert {"argument": "--global-batch-size", "old": None, "new": "16"} in changes


def test_fsdp_comes_with_the_environment_that_it_needs(tmp_path):
    changes = answer("plan --from", script(tmp_path, arguments(LLAMA)), H100, "--zero 3")["launch"]["changes"]
    assert {"argument": "CUDA_DEVICE_MAX_CONNECTIONS", "old": "1", "new": "32"} in changes


def test_the_best_launch_is_left_as_it_is(tmp_path):
    launch = tmp_path / "launch.sh"
    launch.write_text(run("export", save(tmp_path, "mixtral-8x7b", command="plan"), "--to megatron").stdout)
    assert answer("plan --from", launch, H100)["launch"]["changes"] == []
    assert "Keep its layout" in run("plan --from", launch, H100).stdout


def test_the_size_comes_from_slurms_header(tmp_path):
    launch = script(tmp_path, arguments(LLAMA), "#SBATCH --nodes=16  # of eight", nodes="${SLURM_NNODES:-1}")
    assert answer("estimate --from", launch, H100)["job"]["gpus"] == 128


def test_a_dispatcher_in_the_launch_lets_nothing_through_that_cannot_be_launched(tmp_path):
    launch = script(tmp_path, arguments(LLAMA + EXPERTS))
    assert "use --framework trl" in refusal("plan --from", launch, H100, "--method lora")


def test_padding_to_a_larger_capacity_costs_more(tmp_path):
    def step(factor):
        padded = f" --moe-expert-capacity-factor {factor} --moe-pad-expert-input-to-capacity"
        launch = script(tmp_path, arguments(LLAMA + EXPERTS + padded))
        return answer("estimate --from", launch, H100, code=(0, 3))["phases"]["forward_s"]

    assert step(4) > 2 * step(1)


def test_a_job_file_of_torchtitan_with_the_changes_is_the_best_plan(tmp_path):
    keys = {"model.name": '"llama3"', "model.flavor": '"70B"', "training.local_batch_size": 8, "training.seq_len": 8192}
    keys |= {"parallelism.tensor_parallel_degree": 8, "activation_checkpoint.mode": '"full"'}

    def ask(verb):
        tables = {}
        for key, value in keys.items():
            table, name = key.split(".")
            tables[table] = tables.get(table, f"[{table}]\n") + f"{name} = {value}\n"
        (tmp_path / "job.toml").write_text("".join(tables.values()))
        return answer(verb, "--from", tmp_path / "job.toml", H100, "--gpus 64")

    result = ask("plan")
    assert result["launch"]["changes"]
    keys |= {change["argument"]: change["new"] for change in result["launch"]["changes"]}
    changed = ask("estimate")
    assert (changed["job"], changed["layout"]) == (result["job"], result["plans"][0]["layout"])


def test_a_slow_step_is_saved_several_times_within_the_time_limit(tmp_path):
    plan = save(tmp_path, "llama-3.1-70b --framework trl --method lora --zero 3 --recompute full --global-batch 1024")
    steps = int(900 / answer("estimate --plan", plan)["step_time_s"])
    assert 1 <= steps < 500
    assert f'"--save-steps", type=int, default={steps},' in run("export", plan, "--to slurm --time 1h").stdout
