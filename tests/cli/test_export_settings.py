"""No export drops a setting: each one changes the launch, is refused, or is only an assumption of the prediction."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path

import pytest
from driver import answer, refusal, run
from plans import changed_preset, save

MOE = "mixtral-8x7b --ep 8"
DENSE = "llama-3.1-8b"
DISPATCHERS = ["flat", "dedup", "as-routed", "auto", "deepep", "hybridep", "allgather"]
# For each setting, a plan in which it matters, and values away from its default.
CHANGES = {
    "--tp": (f"{DENSE} --no-sequence-parallel", ["--tp 2"]),
    "--cp": (DENSE, ["--cp 2"]),
    "--pp": (DENSE, ["--pp 2"]),
    "--vpp": (f"{DENSE} --pp 2", ["--vpp 2"]),
    "--ep": ("mixtral-8x7b", ["--ep 8"]),
    "--etp": (MOE, ["--etp 2"]),
    "--micro-batch": (DENSE, ["--micro-batch 2"]),
    "--zero": (DENSE, ["--zero 3"]),
    "--shard-degree": (DENSE, ["--shard-degree 8"]),
    "--recompute": (DENSE, ["--recompute selective", "--recompute full"]),
    "--offload": (DENSE, ["--offload optimizer", "--offload activations", "--offload all"]),
    "--sequence-parallel": (f"{DENSE} --tp 2", ["--no-sequence-parallel"]),
    "--schedule": (DENSE, ["--schedule gpipe", "--schedule zb-h1"]),
    "--order": (f"{DENSE} --pp 2", ["--order tp-pp-dp"]),
    "--layers-per-chunk": (f"{DENSE} --pp 2", ["--layers-per-chunk 20,12"]),
    "--recomputed-per-chunk": (f"{DENSE} --recompute full", ["--recomputed-per-chunk 5"]),
    "--precision": (DENSE, ["--precision fp32", "--precision fp16", "--precision fp8"]),
    "--attention": (DENSE, ["--attention eager"]),
    "--fp8-recipe": (f"{DENSE} --precision fp8", ["--fp8-recipe blockwise"]),
    "--dispatch": (f"{MOE} --dispatch alltoall", [f"--dispatch {kind}" for kind in DISPATCHERS]),
    "--tp-overlap": (f"{DENSE} --tp 2 --framework megatron", ["--no-tp-overlap"]),
    "--ep-overlap": (f"{MOE} --zero 1 --framework megatron", ["--no-ep-overlap"]),
    "--cp-comm": (f"{DENSE} --cp 2", ["--cp-comm all-to-all"]),
    "--cuda-graphs": (f"{DENSE} --zero 1 --framework megatron", ["--cuda-graphs"]),
    "--compile": (f"{DENSE} --framework trl", ["--compile"]),
    "--fused-loss": (f"{DENSE} --framework trl", ["--no-fused-loss"]),
    "--grouped-gemm": ("mixtral-8x7b", ["--no-grouped-gemm"]),
    "--permute-fusion": ("mixtral-8x7b", ["--no-permute-fusion"]),
    "--recompute-modules": (f"{MOE} --recompute selective", ["--recompute-modules moe"]),
    "--overlap": (DENSE, ["--no-overlap"]),
    "--selective": (f"{DENSE} --recompute selective --attention eager", ["--selective feed-forward"]),
    "--method": (DENSE, ["--method lora", "--method qlora"]),
    "--lora-rank": (f"{DENSE} --method lora", ["--lora-rank 4"]),
    "--lora-targets": (f"{DENSE} --method lora", ["--lora-targets o_proj"]),
    "--routing": ("mixtral-8x7b", ["--routing capacity", "--routing balanced"]),
    "--routing-skew": (MOE, ["--routing-skew 1.5"]),
    "--optimizer": (DENSE, ["--optimizer muon", "--optimizer sgd"]),
    "--state-precision": (DENSE, ["--state-precision bf16", "--state-precision int8"]),
    "--gradient-precision": (f"{DENSE} --gradient-precision fp32", ["--gradient-precision bf16"]),
    "--loss-chunks": (DENSE, ["--loss-chunks 4"]),
    "--released": (DENSE, ["--released 2026-12"]),
    "--token-size": (DENSE, ["--token-size 2B"]),
}
CASES = [(flag, plan, change) for flag, (plan, changes) in CHANGES.items() for change in changes]
CASES += [("--selective", f"{DENSE} --recompute selective", "--selective feed-forward")]
ASSUMPTIONS = {"--routing balanced", "--routing-skew 1.5", "--token-size 2B", "--released 2026-12"}
# What these do without being told.
ALREADY_SO = {
    (target, f"--dispatch {kind}")
    for target in ("megatron", "torchtitan", "deepspeed")
    for kind in ("flat", "as-routed")
}
ALREADY_SO |= {("caravan", "--selective feed-forward")}

Exports = dict[str, str | None]


def flags_under(title: str) -> set[str]:
    group = next(part for part in run("estimate --help").stdout.split("\n\n") if part.startswith(title))
    return set(re.findall(r"^  (--[\w-]+)", group, re.MULTILINE))


@functools.cache
def targets() -> dict[str, str]:
    """The flags for each. A Slurm job stands for the runners that print nothing of their own."""

    def choices(flags: str) -> list[str]:
        return flags.strip().split("one of: ")[1].split(", ")

    plan = Path(__file__).parents[1] / "stored/plans/before-dispatch.json"
    runners = choices(refusal("export", plan, "--to slurm --framework none"))
    writers = [name for name in choices(refusal("export", plan, "--to none")) if name != "slurm"]
    return {name: f"--to slurm --framework {name}" for name in runners} | {name: f"--to {name}" for name in writers}


@pytest.fixture(scope="module")
def exports(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Exports]:
    """For each target, what it runs and what it tells the user's script to do; None if it refuses."""
    folder = tmp_path_factory.mktemp("plans")

    @functools.cache
    def of(flags: str, *, with_carried_plan: bool) -> Exports:
        plan = save(folder, "--zero 2", flags)
        found: Exports = {}
        for target, words in targets().items():
            done = run("export", plan, words, "--json", code=(0, 2))
            if done.returncode == 2:
                assert re.search("cannot express .*; (plan again with|use --to|--to trl)", done.stderr)
                found[target] = None
                continue
            launch = json.loads(done.stdout)
            carried = json.dumps(json.loads(plan.read_text())["layout"]) if with_carried_plan else ""
            lines = launch["text"].replace(plan.read_text(), carried).splitlines()
            duties = [note for note in launch["notes"] if "your script" in note or "leaves to the model" in note]
            found[target] = "\n".join([line for line in lines if not line.startswith("# ")] + duties)
        return found

    return of


def test_every_setting_is_walked() -> None:
    assert set(CHANGES) == (flags_under("Layout") | flags_under("Software")) - {"--framework", "--no-mtp"}


@pytest.mark.parametrize(("flag", "plan", "change"), CASES)
def test_a_setting_changes_the_launch_or_is_refused(
    exports: Callable[..., Exports], flag: str, plan: str, change: str
) -> None:
    # Caravan's trainer reads its layout from the plan that the job carries.
    is_layout = flag in flags_under("Layout")
    before, after = (exports(flags, with_carried_plan=is_layout) for flags in (plan, f"{plan} {change}"))
    assert any(before.values())
    if change in ASSUMPTIONS:
        # DeepSpeed's config has no comments, so it keeps them under a key that DeepSpeed passes over.
        assert change in after["deepspeed"]
        assert {**after, "deepspeed": None} == {**before, "deepspeed": None}
        return
    unchanged = {target for target, launch in after.items() if launch is not None and launch == before[target]}
    assert unchanged == {target for target, own in ALREADY_SO if own == change and before[target]}


@pytest.mark.parametrize(
    ("flags", "to", "cause"),
    [
        (f"{DENSE} --no-overlap", "torchtitan", "--no-overlap; plan again with --overlap"),
        (f"{MOE} --dispatch auto", "megatron", "--dispatch auto; plan again with --dispatch flat"),
        (f"{MOE} --dispatch dedup --routing capacity", "megatron", "capacity; plan again with --dispatch alltoall"),
        (f"{DENSE} --gradient-precision fp16", "megatron", "plan again with --gradient-precision bf16"),
        (f"{DENSE} --no-overlap --framework torchtitan", "slurm", "--no-overlap; plan again with --overlap"),
        (f"{DENSE} --loss-chunks 4", "trl", "--loss-chunks 4; plan again without --loss-chunks"),
        (f"{DENSE} --optimizer sgd", "slurm --framework caravan", "sgd with Caravan's trainer; plan again with"),
    ],
)
def test_a_refusal_names_the_flag_and_the_remedy(tmp_path: Path, flags: str, to: str, cause: str) -> None:
    assert cause in refusal("export", save(tmp_path, flags, "--zero 2"), "--to", to)


def test_a_setting_with_nothing_to_act_on_is_passed_over(tmp_path: Path) -> None:
    plain = answer("export", save(tmp_path, DENSE), "--to trl")
    idle = "--dispatch dedup --routing capacity --selective cheap"
    assert answer("export", save(tmp_path, DENSE, idle), "--to trl") == plain


def test_a_job_files_slurm_flags_are_passed_over_for_other_targets(tmp_path: Path) -> None:
    plan, job = save(tmp_path, DENSE), tmp_path / "job.toml"
    job.write_text('version = 1\nframework = "nanotron"\naccount = "lab"\nsteps = 5\n')
    assert answer("export", plan, "--to trl --job", job) == answer("export", plan, "--to trl")
    assert "--framework is 'nanotron'" in refusal("export", plan, "--to slurm --job", job)
    assert "--account=lab" in answer("export", plan, "--to slurm --framework trl --job", job)["text"]


def test_unreadable_numerics_stop_only_what_needs_them(tmp_path: Path) -> None:
    plan = save(tmp_path, changed_preset(tmp_path / "model", DENSE, rope_scaling={"type": "novel"}, rms_norm_eps="x"))
    assert answer("export", plan, "--to trl")["text"]
    assert "rms_norm_eps" in refusal("export", plan, "--to megatron")
