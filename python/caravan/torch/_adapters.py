"""PEFT's LoRA on the experts' stacks."""

import contextlib
import sys
from collections.abc import Iterator

from torch import nn

from caravan.torch._experts import Adapter


def is_expert_adapter(module: nn.Module) -> bool:
    lora = sys.modules.get("peft.tuners.lora.layer")
    return bool(lora and isinstance(module, lora.ParamWrapper) and hasattr(module.get_base_layer(), "_caravan_layer"))


def reroute(wrapper: nn.Module) -> None:
    """PEFT would add its product to the whole stack, which no rank has. So it hands its factors to the layer."""
    adapters = wrapper.get_base_layer()._caravan_layer.adapters

    @contextlib.contextmanager
    def activate(names: list[str]) -> Iterator[None]:
        before = len(adapters)
        adapters.extend(
            Adapter(wrapper.parameter_name, *wrapper.get_delta_factors(name))
            for name in names
            if name in wrapper.lora_A
        )
        try:
            yield
        finally:
            del adapters[before:]

    wrapper._activate_lora = activate
