"""`parallelize` against one process. Every rank runs this, and prints the checks that pass.

    torchrun --nproc-per-node 4 parallel_checks.py FOLDER [PATTERN]

It takes GPUs if there are any, and any number of ranks that divides 8.
"""

import contextlib
import csv
import fnmatch
import os
import sys
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path

import peft
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from small_moes import FAMILIES, adamw, assert_follows, assert_same_weights, batch, device, make, reference, train
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import MixedPrecisionPolicy

from caravan.torch import _balancer, expert_loads, expert_placements, parallelize


def degrees():
    """With and without several groups."""
    return sorted({min(2, dist.get_world_size()), dist.get_world_size()})


def saved(model, folder):
    if dist.get_rank() == 0:
        model.save_pretrained(folder)
    dist.barrier()
    return folder


def check_family(folder, family):
    expected, trained = reference(family)
    for ep in degrees():
        # One is read from its folder, a part by each rank.
        source = saved(make(family), folder / "start") if ep == degrees()[0] else make(family)
        model = parallelize(source, ep).train()
        assert_follows(train(model), expected)
    model.save_pretrained(folder / "end")
    assert_same_weights(transformers.AutoModelForCausalLM.from_pretrained(folder / "end").state_dict(), trained)


def check_optimizers_that_take_all_tensors_at_once(_):
    for ep, options in zip([1, *degrees()], [{"foreach": True}, {"fused": True}, {"foreach": True}], strict=False):
        model = parallelize(make(), ep, reshard_after_forward=False)
        assert [each.shape for each in model.parameters()] == [each.shape for each in make().parameters()]
        assert_follows(train(model, adamw(model, **options)), reference()[0])


def check_experts_that_fsdp_cannot_cut_evenly(_):
    keys = {"hidden_size": 33, "head_dim": 8}
    assert_follows(train(parallelize(make(**keys), degrees()[0])), train(make(**keys)))


def check_accumulation_checkpointing_and_the_balancing_loss(folder):
    run = partial(train, steps=range(3), micro_batches=2, output_router_logits=True)
    expected = run(make(router_aux_loss_coef=0.5))
    for ep in degrees():
        model = make(router_aux_loss_coef=0.5)
        model.activation_checkpointing_enable({"use_reentrant": False})
        assert_follows(run(parallelize(model, ep)), expected)
    expert_loads(model).write_csv(folder / "loads.csv")
    dist.barrier()
    tokens = sum(batch(0, rank).numel() for rank in range(dist.get_world_size())) * 3 * 2
    rows = list(csv.DictReader((folder / "loads.csv").read_text().splitlines()))
    assert [sum(int(row["tokens"]) for row in rows if row["layer"] == layer) for layer in "01"] == [2 * tokens] * 2


def check_reentrant_checkpoints(_):
    model = make()
    model.activation_checkpointing_enable({"use_reentrant": True})
    assert_follows(train(parallelize(model, degrees()[0])), reference()[0])


def check_sixteen_bits(_):
    expected = reference("gpt_oss")[0][:3]
    for ep in degrees():
        model = parallelize(make("gpt_oss"), ep)
        model.forward = torch.autocast(device().type, torch.bfloat16)(model.forward)
        mixed = parallelize(make("gpt_oss"), ep, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
        narrow = make("gpt_oss").bfloat16()
        narrow.model.layers[0].input_layernorm.float()
        for each in (model, mixed, parallelize(narrow, ep)):
            assert_follows(train(each, steps=range(3)), expected, rtol=0.06)
            assert each._caravan.layers[0].dtype == torch.bfloat16


def skewed(hot):
    """The first two experts, which one rank holds, get every token; or the first is one of each token's two."""
    model = make("gpt_oss")
    for layer in model.model.layers:
        layer.mlp.router.bias.data[:hot] += 8 if hot == 2 else 3
    return model


def check_a_rank_that_receives_no_token(_):
    expected = train(skewed(2))
    for ep in degrees():
        model = parallelize(skewed(2), ep, balance=False)
        assert_follows(train(model), expected)
        assert not model._caravan.layers[0].loads[2:].any()


@contextlib.contextmanager
def eager_to_move(model, flop_s=1e-6, byte_s=1e-9):
    model._caravan.balancer.rates = flop_s, byte_s
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_balancer, "UNTYPICAL_STEPS", 0)
        yield


def is_in_order(model):
    return all([expert for row in table for expert in row] == list(range(8)) for table in expert_placements(model))


def check_migrations_and_copies_change_nothing(folder):
    alone = skewed(1)
    expected = train(alone, steps=range(12), micro_batches=2)
    for ep in degrees()[: 2 * (dist.get_world_size() > 1)]:
        model = skewed(1)
        model.activation_checkpointing_enable()
        optimizer = adamw(parallelize(model, ep))
        run = partial(train, model, optimizer, micro_batches=2)
        with eager_to_move(model):
            assert_follows(run(range(8)), expected[:8])
            tables = expert_placements(model)
            assert any(len(row) > 8 // ep for table in tables for row in table), "no expert was copied"
            assert any(
                row[: 8 // ep] != list(range(8))[rank * 8 // ep :][: 8 // ep]
                for table in tables
                for rank, row in enumerate(table)
            )
            # Between the backward pass and the step, the gradients have to go back too.
            assert_follows(
                run(range(8, 10), after_backward=lambda step, own=model: step == 8 and own.state_dict()), expected[8:10]
            )
            assert not is_in_order(model)
            dcp.save(dict(zip("mo", get_state_dict(model, optimizer), strict=True)), checkpoint_id=folder / str(ep))
            assert is_in_order(model)

        resumed = parallelize(make("gpt_oss"), dist.get_world_size() if ep == 2 else 2)
        optimizer = adamw(resumed)
        state = dict(zip("mo", get_state_dict(resumed, optimizer), strict=True))
        dcp.load(state, checkpoint_id=folder / str(ep))
        set_state_dict(resumed, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
        assert_follows(train(resumed, optimizer, range(10, 12), micro_batches=2), expected[10:])
        assert_same_weights(resumed.state_dict(), alone.state_dict(), atol=1e-3)


def check_nothing_moves_over_a_link_that_is_too_slow(_):
    if dist.get_world_size() > 1:
        model = parallelize(skewed(1), dist.get_world_size())
        with eager_to_move(model, byte_s=1):
            train(model)
        assert is_in_order(model)


def check_the_balancer_measures_for_itself(_):
    steps = range(_balancer.UNTYPICAL_STEPS + 6)
    assert_follows(
        train(parallelize(skewed(1), dist.get_world_size()), steps=steps), train(skewed(1), steps=steps), 2e-3
    )


def with_adapters(model):
    torch.manual_seed(1)
    stacks = ["experts.gate_up_proj", "experts.down_proj"]
    config = peft.LoraConfig(
        r=2, target_modules=["q_proj", "o_proj"], target_parameters=stacks, init_lora_weights=False
    )
    return peft.get_peft_model(model, config)


def check_adapters_before_or_after(folder):
    for start in (make, partial(skewed, 1)):
        alone = with_adapters(start())
        expected = train(alone, micro_batches=2)
        for ep in degrees():
            for model in (parallelize(with_adapters(start()), ep), with_adapters(parallelize(start(), ep))):
                with eager_to_move(model) if ep > 1 else contextlib.nullcontext():
                    assert_follows(train(model, micro_batches=2), expected)
                model.save_pretrained(folder, is_main_process=dist.get_rank() == 0)
                dist.barrier()
                assert_same_weights(peft.load_peft_weights(str(folder)), peft.get_peft_model_state_dict(alone))


def trainer(model, folder, accumulation, **settings):
    generator = torch.Generator().manual_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 64, (128, 12), generator=generator)]
    settings |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": accumulation, "max_steps": 6}
    settings |= {"learning_rate": 3e-3, "weight_decay": 0.1, "logging_steps": 1, "disable_tqdm": True}
    args = transformers.TrainingArguments(folder, use_cpu=device().type == "cpu", save_steps=4, **settings)
    run = transformers.Trainer(model, args, train_dataset=rows, eval_dataset=rows[:16])
    run.remove_callback(transformers.PrinterCallback)
    return run


def logged(run):
    return torch.tensor([[entry["loss"], entry["grad_norm"]] for entry in run.state.log_history if "loss" in entry])


def check_the_trainer_follows_ddp_and_resumes_under_another_ep(folder):
    for name, adapt in {"full": lambda model: model, "lora": with_adapters}.items():
        plain = trainer(adapt(make()), folder / "ddp", 2, ddp_find_unused_parameters=True)
        plain.train()
        first = trainer(adapt(parallelize(make(), degrees()[0])), folder / name, 2)
        first.train()
        assert_follows(logged(first), logged(plain))
        best = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
        second = trainer(adapt(parallelize(make(), degrees()[-1])), folder / "resumed", 2, **best)
        second.train(resume_from_checkpoint=str(folder / name / "checkpoint-4"))
        assert_follows(logged(second), logged(plain))
        assert type(plain) is transformers.Trainer
    opened = transformers.AutoModelForCausalLM.from_pretrained(folder / "full/checkpoint-6")
    assert "caravan" not in (folder / "full/checkpoint-6/config.json").read_text()
    assert not opened.model.layers[0].mlp.experts.down_proj.equal(make().model.layers[0].mlp.experts.down_proj.cpu())
    peft.PeftModel.from_pretrained(make(), folder / "lora/checkpoint-6")


def check_evaluating_changes_nothing(_):
    model = parallelize(make(), degrees()[0], reshard_after_forward=False)

    def evaluate(_=None):
        with torch.no_grad():
            model(batch(0, 0))

    evaluate()
    assert_follows(train(model, after_backward=evaluate), reference()[0])


def check_weights_of_another_type_stay_equal_on_all_ranks(_):
    model = make("gpt_oss").bfloat16()
    attention = model.model.layers[0].self_attn
    attention.sinks.data = attention.sinks.data.float()
    train(parallelize(model, degrees()[0]), adamw(model, foreach=True), range(2))
    for weight in model.state_dict().values():
        whole = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
        dist.broadcast(first := whole.clone(), 0)
        assert whole.equal(first)


def check_generating(_):
    prompt = batch(0, dist.get_rank())
    expected = make().eval().generate(prompt, max_new_tokens=3)
    assert parallelize(make(), degrees()[0]).eval().generate(prompt, max_new_tokens=3).equal(expected)


def check_weights_in_fp8(folder):
    from safetensors.torch import load_file, save_file

    model = make(hidden_size=32)
    model.config.quantization_config = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [8, 8],
    }
    file = saved(model, folder) / "model.safetensors"
    if dist.get_rank() == 0:
        tensors = load_file(file)
        for name in [name for name in tensors if "proj" in name]:
            tensors[f"{name}_scale_inv"] = torch.rand([size // 8 for size in tensors[name].shape]) + 0.5
            tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        save_file(tensors, file)
    dist.barrier()
    whole = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=transformers.FineGrainedFP8Config(dequantize=True)
    )
    for ep in degrees():
        assert_same_weights(parallelize(folder, ep).state_dict(), whole.state_dict(), atol=0)


def check_the_planner_chooses(folder):
    assert_follows(train(parallelize(make())), reference()[0])
    if dist.get_world_size() != 4:
        return
    cluster = folder / f"{dist.get_rank()}.toml"
    cluster.write_text("""version = 1
        accelerator = { name = "a CPU", kind = "cpu", memory = "8GiB", memory_bandwidth = "10GB/s", peak.fp32 = 5e10 }
        links.slow = { kind = "direct", bandwidth = "10MB/s" }
    """)
    # Few tokens are cheaper to send than the experts, and many are not.
    chosen = [len(expert_placements(parallelize(make(), cluster=cluster, tokens=n))[0]) for n in (16, 4096)]
    assert chosen == [4, 1]
    with pytest.raises(ValueError, match=r"give ep=.*no-such-cluster"):
        parallelize(make(), cluster="no-such-cluster")


def check_what_would_go_wrong_is_refused(folder):
    model = parallelize(make(), dist.get_world_size())
    for wrapper in (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel):
        with pytest.raises(RuntimeError, match="would mix the different experts"):
            wrapper(torch.nn.Sequential(model))
    with pytest.raises(ValueError, match="sharded already"):
        parallelize(model, 1)
    with pytest.raises(ValueError, match="ep=3 must divide"):
        parallelize(make(), 3)
    with pytest.raises(ValueError, match="pass its folder"):
        parallelize(make().to("meta"), 1)
    with pytest.raises(ValueError, match="has no experts"):
        parallelize(make(mlp_only_layers=[0, 1]), 1)
    args = transformers.TrainingArguments(folder, use_cpu=device().type == "cpu")
    args.fsdp = True
    with pytest.raises(ValueError, match="without FSDP"):
        transformers.Trainer(model, args)
    with pytest.raises(ValueError, match="no whole sharded_state"):
        trainer(model, folder, 1).train(resume_from_checkpoint=str(saved(make(), folder / "plain")))
    stale = adamw(late := make())
    with pytest.raises(RuntimeError, match="make it afterwards"):
        train(parallelize(late, 1), stale)
    with pytest.raises(ValueError, match=r"lacks model\.layers\.2"):
        parallelize(folder / "plain", 1, num_hidden_layers=3)
    copied = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"]))
    with pytest.raises(RuntimeError, match="get_peft_model before parallelize"):
        copied(batch(0, 0))


def check_a_model_with_the_same_config_is_left_alone(folder):
    plain = make()
    parallelize(type(plain)(plain.config), dist.get_world_size())
    assert_follows(train(plain), reference()[0])
    saved(plain, folder)


CHECKS = {f"family_{family}": partial(check_family, family=family) for family in FAMILIES}
CHECKS |= {name[6:]: check for name, check in globals().items() if name.startswith("check_") and name != "check_family"}

if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=timedelta(seconds=120))
    failed = False
    for name in fnmatch.filter(CHECKS, sys.argv[2] if sys.argv[2:] else "*"):
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        try:
            CHECKS[name](folder)
        except (Exception, pytest.fail.Exception):
            failed = True
            print(f"{name} failed on rank {dist.get_rank()}:\n{traceback.format_exc()}", file=sys.stderr)
        else:
            print(f"{name}\n", end="", flush=True)
        dist.barrier()
    dist.destroy_process_group()
    sys.exit(failed)
