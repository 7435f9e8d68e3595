"""Expert parallelism for transformers' models, and the all-to-all, dispatch and combine that it is made of."""

from caravan.torch._all_to_all import all_to_all
from caravan.torch._dispatch import combine, dispatch
from caravan.torch._gradients import clip_grad_norm_
from caravan.torch._loads import ExpertLoads
from caravan.torch._parallelize import expert_loads, expert_placements, parallelize
from caravan.torch._placement import sum_copy_gradients
from caravan.torch._routing import Route

__all__ = [
    "ExpertLoads",
    "Route",
    "all_to_all",
    "clip_grad_norm_",
    "combine",
    "dispatch",
    "expert_loads",
    "expert_placements",
    "parallelize",
    "sum_copy_gradients",
]
