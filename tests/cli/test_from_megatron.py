"""`--from` on Megatron-LM scripts. Bash says what a script means, and typed flags what its arguments do."""

import subprocess

import pytest
from driver import answer, refusal, run

WHERE = "--cluster dgx-h100 --gpus 32"
JOB = "--seq-length 4096 --global-batch-size 128 --micro-batch-size 1 --bf16"
LLAMA = (
    "--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 --group-query-attention "
    "--num-query-groups 8 --vocab-size 128256 --swiglu --normalization RMSNorm --disable-bias-linear "
    "--position-embedding-type rope --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0"
)
MIXTRAL = f"{LLAMA} --vocab-size 32000 --num-experts 8"
# What Megatron-LM does unless it is told otherwise.
PLAIN = "--framework megatron --seq 4096 --global-batch 128 --zero 0 --no-overlap --no-fused-loss"
PLAIN_EXPERTS = "--dispatch allgather --no-grouped-gemm --no-permute-fusion"


@pytest.fixture
def script(tmp_path):
    def write(text):
        path = tmp_path / "train.sh"
        path.write_text(text)
        return path

    return write


def started(*arguments):
    return "torchrun pretrain_gpt.py " + " ".join(arguments) + "\n"


def priced(result):
    return result["layout"], result["job"], result["stages"], pytest.approx(result["step_time_s"])


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("llama-3.1-8b", "--tp 2 --cp 2 --cp-comm all-gather --pp 2 --vpp 4 --zero 1 --precision fp8"),
        ("llama-3.1-8b", "--zero 3 --shard-degree 8 --recompute full --gradient-precision bf16"),
        ("llama-3.1-8b", "--tp 4 --zero 1 --offload all"),
        ("llama-3.1-8b", "--zero 1 --state-precision bf16"),
        ("llama-3.1-8b", "--pp 4 --order tp-pp-dp --layers-per-chunk 9,9,8,6 --recomputed-per-chunk 7,7,7,6"),
        ("gpt3-175b", "--tp 8 --pp 4 --precision fp16 --attention eager --recompute selective --no-overlap"),
        ("qwen3-0.6b", "--zero 1 --optimizer muon --cuda-graphs --no-fused-loss"),
        ("qwen3-30b-a3b", "--ep 8 --zero 1 --routing balanced --dispatch alltoall --no-grouped-gemm"),
        ("mixtral-8x7b", "--tp 2 --ep 4 --etp 2 --zero 1 --routing capacity --no-permute-fusion"),
        ("deepseek-v3", "--pp 2 --vpp 2 --ep 16 --zero 1 --recompute selective --precision fp8"),
        ("gpt-oss-20b", "--ep 8 --cp 2 --zero 1 --routing-skew 1.5"),
        ("glm-5", "--pp 2 --ep 16 --zero 1"),
        ("llama-4-maverick", "--ep 32 --zero 1"),
        ("qwen3.5-35b-a3b", "--ep 8 --zero 1"),
    ],
)
def test_an_export_reads_back_as_its_plan(tmp_path, script, model, flags):
    plan = tmp_path / "plan.json"
    job = "--framework megatron --seq 2048 --global-batch 128"
    planned = run("estimate", model, WHERE, job, flags, "-o", plan, code=(0, 3))
    expected = answer("estimate --plan", plan, code=planned.returncode)
    result = answer("estimate --from", script(run("export --to megatron", plan).stdout), WHERE, code=(0, 3))
    assert priced(result) == priced(expected)
    assert (result["software"], result["launch"]["unread"]) == (expected["software"], [])


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-oss-20b", "deepseek-v3", "gpt3-175b"])
def test_a_launch_that_was_read_exports_the_same_arguments(tmp_path, script, model):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    run("estimate", model, WHERE, "--framework megatron --zero 1 -o", first, code=(0, 3))
    run("estimate --from", script(run("export --to megatron", first).stdout), WHERE, "-o", second, code=(0, 3))
    assert answer("export --to megatron", second)["arguments"] == answer("export --to megatron", first)["arguments"]


def test_a_slurm_job_is_read_through_its_here_document(tmp_path, script):
    plan = tmp_path / "plan.json"
    expected = answer("estimate llama-3.1-8b --framework megatron --tp 2 --zero 1", WHERE, "-o", plan)
    result = answer("estimate --cluster dgx-h100 --from", script(run("export --to slurm", plan).stdout))
    assert (priced(result), result["launch"]["unread"]) == (priced(expected), [])


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("", ""),
        ("--tensor-model-parallel-size=2", "--tp 2 --no-sequence-parallel"),
        ("--use-distributed-optimizer --fp8-format hybrid", "--zero 1 --precision fp8 --fp8-recipe delayed"),
        ("--recompute-activations", "--recompute selective --recompute-modules core_attn"),
        ("--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2", "--pp 4 --vpp 4"),
        (
            "--pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 6 "
            "--decoder-last-pipeline-num-layers 4",
            "--pp 4 --layers-per-chunk 6,11,11,4",
        ),
        (
            "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|(t*10|)*2,t*8L'",
            "--pp 2 --vpp 2 --layers-per-chunk 4,10,10,8",
        ),
        (
            "--pipeline-model-parallel-size 2 --account-for-embedding-in-pipeline-split "
            "--account-for-loss-in-pipeline-split --recompute-granularity full --recompute-method block "
            "--recompute-num-layers 3",
            "--pp 2 --recomputed-per-chunk 3,3",
        ),
        ("--transformer-impl local", "--attention eager"),
    ],
)
def test_arguments_mean_what_the_flags_do(script, arguments, flags):
    result = answer("estimate --from", script(started(LLAMA, JOB, arguments)), WHERE, code=(0, 3))
    assert priced(result) == priced(answer("estimate llama-3.1-8b", WHERE, PLAIN, flags, code=(0, 3)))
    assert result["launch"]["unread"] == []


def test_experts_take_megatrons_defaults_and_those_that_have_changed_are_named(script):
    split = "--tensor-model-parallel-size 2 --sequence-parallel --expert-model-parallel-size 8"
    result = answer("estimate --from", script(started(MIXTRAL, JOB, split)), WHERE, code=(0, 3))
    expected = answer("estimate mixtral-8x7b --tp 2 --etp 2 --ep 8", WHERE, PLAIN, PLAIN_EXPERTS, code=(0, 3))
    assert priced(result) == priced(expected)
    assert [line.split()[1] for line in result["launch"]["unread"]] == [
        "--moe-token-dispatcher-type",
        "--moe-grouped-gemm",
    ]


def test_a_model_that_is_left_to_the_defaults_is_gpt(script):
    shape = "--num-layers 96 --hidden-size 12288 --num-attention-heads 96 --max-position-embeddings 2048"
    text = started(shape, "--vocab-size 51200 --seq-length 2048 --micro-batch-size 1 --fp16")
    result = answer("estimate --from", script(text), WHERE, code=3)
    flags = "--seq 2048 --global-batch 32 --precision fp16"
    assert priced(result) == priced(answer("estimate gpt3-175b", WHERE, PLAIN, flags, code=3))


@pytest.mark.parametrize(
    "text",
    [
        'A=2; export B="$((A * 2))" C=${UNSET:-1}\nSTART --micro-batch-size $((B > 3 ? A ** 2 : C))',
        'X=(--lr 1 # it\'s (low\n "--micro-batch-size 2"); Y=(); X+=("${Y[@]}" --seed 1)\nSTART ${X[@]}',
        'N=4\nif [ $N -lt 2 ]; then M=1; elif [[ $N == 4* && -z "$UNSET" ]]; then M=2; else M=4; fi\n'
        "START --micro-batch-size $M",
        "S=8B\ncase ${S,,} in 1b | 2b) M=1 ;; ?b) M=2 ;; *) M=4 ;; esac\nSTART --micro-batch-size $M",
        'M=1; [ $M = 1 ] && M=2 || M=4; false && M=1\nSTART \\\n `# why` --micro-batch-size "$M" 2>&1 | cat',
        "M=2\nO=$(cat <<END\n--micro-batch-size\n$M\nEND\n)\nSTART $O",
        "read -r -d '' O <<-'END'\n\t--micro-batch-size 2\n\tEND\nSTART $O",
        "C=\"START\n --micro-batch-size '4'\"\necho $C >/dev/null\neval ${C}",
        'M=$(expr 2 \\* 2)\nenv bash -x -c "cd .; START --micro-batch-size $M"',
        'go() { local m=$1; shift; START --micro-batch-size $m "$@"; }\ngo 2 --recompute-activations',
        "M=1; for i in 1 2; do ((M *= 2)); done; (M=1)\nSTART --micro-batch-size $M\nexit\nSTART --micro-batch-size 1",
        'M=2\nwhile [[ $# -gt 0 ]]; do M=$1; shift; done\n: "${K:=$M}"\nSTART --micro-batch-size ${K}',
    ],
)
def test_a_script_means_what_it_does_to_bash(tmp_path, script, text):
    text = "#SBATCH --nodes=4\n" + text.replace("START", started(LLAMA, JOB).strip()) + "\n"
    stand_in = 'torchrun() { echo "$@"; }; export -f torchrun\n'
    words = subprocess.run(["bash", "-c", stand_in + text], capture_output=True, text=True, check=True, cwd=tmp_path)
    expected = answer("estimate --from", script("torchrun " + words.stdout), WHERE, code=(0, 3))
    result = answer("estimate --from", script(text), WHERE, code=(0, 3))
    assert result["layout"]["micro_batch"] > 1
    assert (priced(result), result["launch"]["unread"]) == (priced(expected), [])


@pytest.mark.parametrize(
    ("before", "arguments", "unread"),
    [
        ("", "--lr $1 --data-path $2 $3 --save /x --log-interval 1", []),
        ("", "--use-nccl-ub --mlp-chunks-for-training 2", ["--use-nccl-ub", "--mlp-chunks-for-training 2"]),
        ("", "--context-parallel-size $(nproc) $EXTRA", ["--context-parallel-size $(nproc)", "$EXTRA"]),
        ('[ "$1" = on ] && O=--use-distributed-optimizer', "$O", ["--use-distributed-optimizer"]),
        ("source venv/bin/activate; . ./sizes.sh", "", [". ./sizes.sh"]),
        ("", "--optimizer lion", ["--optimizer lion"]),
        ("", "--pipeline-model-parallel-layout 't*99999999'", ["--pipeline-model-parallel-layout t*99999999"]),
    ],
)
def test_what_may_bear_on_the_cost_and_is_not_followed_is_named(script, before, arguments, unread):
    text = f"{before}\nif [ -d data ]; then {started(LLAMA, JOB, arguments)}fi"
    result = answer("estimate --from", script(text), WHERE, code=(0, 3))
    assert result["launch"]["unread"] == unread
    assert priced(result) == priced(answer("estimate llama-3.1-8b", WHERE, PLAIN, code=(0, 3)))


def test_a_model_that_depends_on_the_scripts_arguments_must_be_typed(script):
    path = script("if [ $1 = 8B ]; then L=32; else L=80; fi\n" + started(LLAMA, JOB, "--num-layers $L"))
    assert "give MODEL" in refusal("estimate --from", path, WHERE)
    assert answer("estimate qwen3-0.6b --from", path, WHERE)["job"]["global_batch"] == 128


def test_the_experts_of_a_typed_model_are_spread_as_the_script_says(script):
    path = script(started("$MODEL_ARGS", JOB, "--expert-model-parallel-size 8"))
    result = answer("estimate mixtral-8x7b --from", path, WHERE, code=(0, 3))
    assert (result["layout"]["ep"], result["launch"]["unread"]) == (8, ["$MODEL_ARGS"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (started(LLAMA, JOB, "--tensor-model-parallel-size two"), "takes a whole number above 0"),
        (started(LLAMA, JOB, "--swiglu false"), "takes no value"),
        (started(LLAMA, JOB, "--num-layers 100000"), "layers is 100000"),
        ("x=ab\n" + "x=$x$x\n" * 64 + started(LLAMA, JOB), "too long to follow"),
        ('x=\'eval "$x"\'; eval "$x"\n' + started(LLAMA, JOB), "levels deep"),
        ("$(" * 10000 + started(LLAMA, JOB), "levels deep"),
    ],
    ids=["word", "switch", "size", "doubling", "recursion", "nesting"],
)
def test_a_bad_script_is_refused_with_the_cause(script, text, cause):
    assert cause in refusal("estimate --from", script(text), WHERE)


def test_nothing_is_run(tmp_path, script):
    mark = tmp_path / "ran"
    run("estimate --from", script(f"touch {mark}; X=$(touch {mark})\n" + started(LLAMA, JOB)), WHERE, code=(0, 3))
    assert not mark.exists()


def test_the_changes_of_a_plan_lead_to_its_step_time(script):
    given = dict.fromkeys(["--use-distributed-optimizer", "--overlap-grad-reduce", "--sequence-parallel"], "")
    given |= {"--tensor-model-parallel-size": "8"}

    def launch():
        return script(started(LLAMA, JOB, *(f"{name} {value}".replace("|", "\\|") for name, value in given.items())))

    plan = answer("plan --top 1 --from", launch(), WHERE)
    assert plan["launch"]["changes"]
    for change in plan["launch"]["changes"]:
        given[change["argument"]] = change["new"]
    given = {name: value for name, value in given.items() if value is not None}
    assert answer("estimate --from", launch(), WHERE)["step_time_s"] == pytest.approx(plan["plans"][0]["step_time_s"])
