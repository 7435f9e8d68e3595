"""Stand-ins for the packages of Megatron-LM that cannot be installed without CUDA.

Transformer Engine's layers hold parameters of the documented shapes, and compute nothing. All else is a mock.
"""

import importlib.machinery
import sys
import types
from unittest.mock import MagicMock

import torch

PACKAGES = {"transformer_engine", "transformer_engine_torch", "fused_weight_gradient_mlp_cuda", "deep_ep", "fla"}
PACKAGES |= {"flash_mla", "cudnn"}


class Layer(torch.nn.Module):
    def __init__(self, params_dtype=None, device="cuda", **_):
        super().__init__()
        self.placement = {"dtype": params_dtype, "device": device}

    def hold(self, name, *shape):
        self.register_parameter(name, torch.nn.Parameter(torch.empty(shape, **self.placement)))
        return getattr(self, name)

    def reset_parameters(self, **_):
        pass

    def project(self, suffix, inputs, outputs, *, bias, parallel_mode=None, tp_size=1, **_):
        cut = {"column": 0, "row": 1, None: None}[parallel_mode]
        shape = [size // (tp_size if axis == cut else 1) for axis, size in enumerate((outputs, inputs))]
        split = {"tensor_model_parallel": True, "partition_dim": cut, "partition_stride": 1}
        vars(self.hold(f"weight{suffix}", *shape)).update({} if cut is None else split)
        if bias:
            vars(self.hold(f"bias{suffix}", shape[0])).update(split if cut == 0 else {})
        else:
            setattr(self, f"bias{suffix}", torch.empty(0))
        vars(self).update(in_features=shape[1], out_features=shape[0], use_bias=bias, tp_size=tp_size)
        self.parallel_mode = parallel_mode


class Linear(Layer):
    def __init__(self, in_features, out_features, **options):
        super().__init__(**options)
        self.project("", in_features, out_features, **options)


class LayerNormLinear(Linear):
    def __init__(self, in_features, out_features, normalization="LayerNorm", **options):
        super().__init__(in_features, out_features, **options)
        for part in ["weight", "bias"] if normalization == "LayerNorm" else ["weight"]:
            self.hold(f"layer_norm_{part}", in_features)


class GroupedLinear(Layer):
    def __init__(self, num_gemms, in_features, out_features, **options):
        super().__init__(**options)
        self.num_gemms = num_gemms
        for expert in range(num_gemms):
            self.project(expert, in_features, out_features, **options)


class RMSNorm(Layer):
    parts = ("weight",)

    def __init__(self, normalized_shape, **options):
        super().__init__(**options)
        for part in self.parts:
            self.hold(part, normalized_shape)


class LayerNorm(RMSNorm):
    parts = ("weight", "bias")


class DotProductAttention(Layer):
    def __init__(self, num_attention_heads, softmax_type="vanilla", tp_size=1, **options):
        super().__init__(**options)
        if softmax_type == "learnable":
            self.hold("softmax_offset", num_attention_heads // tp_size)

    def set_context_parallel_group(self, *_):
        pass


LAYERS = {layer.__name__: layer for layer in (Linear, LayerNormLinear, GroupedLinear, RMSNorm, LayerNorm)}
LAYERS["DotProductAttention"] = DotProductAttention


class FusedAdam(torch.optim.Optimizer):
    def __init__(
        self,
        params,
        master_weight_dtype=None,
        exp_avg_dtype=None,
        exp_avg_sq_dtype=None,
        use_decoupled_grad=False,
        **options,
    ):
        super().__init__(params, options)


class Anything(type):
    """Megatron derives from some of what it imports, and asks whether tensors are instances of the rest."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return MagicMock()


class Package(types.ModuleType):
    __version__ = "2.19.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name[0].isupper():
            known = LAYERS | {"FusedAdam": FusedAdam, "FusedSGD": torch.optim.SGD}
            value = known.get(name) or Anything(name, (), {"__init__": lambda *_, **__: None})
        else:
            value = importlib.import_module(f"{self.__name__}.{name}")
        setattr(self, name, value)
        return value

    def __call__(self, *_, **__):
        return MagicMock()


class Finder:
    def find_spec(self, name, *_):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.split(".")[0] in PACKAGES else None

    def create_module(self, spec):
        return Package(spec.name)

    def exec_module(self, module):
        pass


def install():
    sys.meta_path.append(Finder())
