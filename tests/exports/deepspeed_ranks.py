"""Takes a step under a DeepSpeed config, as one of several ranks on a CPU: deepspeed_ranks.py CONFIG"""

import json
import sys
from pathlib import Path

import deepspeed
import torch
import transformers


def step(path):
    config = json.loads(path.read_text())
    config["optimizer"]["params"]["torch_adam"] = True  # DeepSpeed would compile its own
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(config["caravan"]["model"])
    )
    whole = model.num_parameters()
    engine, *_ = deepspeed.initialize(model=model, config=config, model_parameters=model.parameters())
    for _ in range(config["gradient_accumulation_steps"]):
        tokens = torch.randint(32, (config["train_micro_batch_size_per_gpu"], config["caravan"]["seq"]))
        loss = engine(input_ids=tokens, labels=tokens, use_cache=False).loss
        engine.backward(loss)
        engine.step()
    held = sum(getattr(weight, "ds_tensor", weight).numel() for weight in engine.parameters())
    if engine.global_rank == 0:
        report = {"steps": engine.global_steps, "loss": loss.item(), "share": held / whole}
        path.with_suffix(".report").write_text(json.dumps(report))


if __name__ == "__main__":
    deepspeed.comm.torch.build_shm_op = lambda: None  # gloo does without it
    step(Path(sys.argv[1]))
    torch.distributed.destroy_process_group()
