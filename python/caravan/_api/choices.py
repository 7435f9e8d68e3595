"""The words that flags take and answers hold."""

from typing import Literal

Attention = Literal["flash", "eager"]
Method = Literal["full", "lora", "qlora"]
NumberFormat = Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"]
Offload = Literal["none", "optimizer", "activations", "all"]
Optimizer = Literal["adamw", "muon", "sgd"]
Order = Literal["tp-dp-pp", "tp-pp-dp"]
Precision = Literal["bf16", "fp16", "fp8", "fp32"]
Recompute = Literal["none", "selective", "full"]
Routing = Literal["balanced", "dropless", "capacity"]
Schedule = Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"]
Target = Literal["megatron", "torchtitan", "deepspeed", "trl", "slurm"]
