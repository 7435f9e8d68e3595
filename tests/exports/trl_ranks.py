"""Runs an exported TRL script as one of several ranks on a CPU: trl_ranks.py SCRIPT [its arguments]."""

import json
import os
import sys
from pathlib import Path

import accelerate
import torch
import transformers
from torch.distributed.tensor import DTensor


def allow_fsdp():
    """accelerate starts FSDP only on accelerators, though FSDP2 itself runs under gloo."""
    start = accelerate.state.AcceleratorState.__init__

    def with_fsdp(state, *arguments, fsdp_plugin=None, **options):
        start(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            state.fsdp_plugin = fsdp_plugin
            state.distributed_type = accelerate.DistributedType.FSDP
            if state.mixed_precision != "no":
                fsdp_plugin.set_mixed_precision(state.mixed_precision)

    accelerate.state.AcceleratorState.__init__ = with_fsdp


def main():
    script = {"__name__": "train"}
    exec(Path(sys.argv.pop(1)).read_text(), script)
    settings, trainer, seen = script["settings"], script["trainer"], {}

    def on_cpu(output, **others):
        args = settings(output, use_cpu=True, logging_steps=1, **others)
        if args.fsdp:
            args.distributed_state.distributed_type = accelerate.DistributedType.FSDP
        return args

    def watched(*arguments):
        run = seen["run"] = trainer(*arguments)
        run.add_callback(Steps())
        return run

    def counted(*arguments, **options):
        result = load(*arguments, **options)
        model = result[0] if options.get("output_loading_info") else result
        seen["loaded"] = sum(weight.numel() for weight in model.parameters() if not weight.is_meta)
        return result

    class Steps(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            seen["steps_run"] = seen.get("steps_run", 0) + 1

    allow_fsdp()
    load, transformers.AutoModelForCausalLM.from_pretrained = transformers.AutoModelForCausalLM.from_pretrained, counted
    script.update(settings=on_cpu, trainer=watched)
    script["main"]()
    run = seen["run"]
    held = [weight.to_local() if isinstance(weight, DTensor) else weight for weight in run.model.parameters()]
    report = {
        "loaded": seen["loaded"],
        "steps_run": seen["steps_run"],
        "held": sum(weight.numel() for weight in held),
        "losses": [entry["loss"] for entry in run.state.log_history if "loss" in entry],
        "norms": [entry["grad_norm"] for entry in run.state.log_history if "loss" in entry],
    }
    Path(run.args.output_dir, f"rank-{os.environ['RANK']}.json").write_text(json.dumps(report))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
