"""Topology-aware all-to-all, dispatch and combine over a `torch.distributed` process group."""

from caravan.torch._all_to_all import all_to_all
from caravan.torch._dispatch import combine, dispatch
from caravan.torch._loads import ExpertLoads
from caravan.torch._placement import sum_copy_gradients
from caravan.torch._routing import Route

__all__ = ["ExpertLoads", "Route", "all_to_all", "combine", "dispatch", "sum_copy_gradients"]
