from collections.abc import Callable, Sequence

ALGORITHMS: list[str]

class InputError(ValueError): ...

class Block:
    source: int
    destination: int

class Message:
    peer: int
    blocks: list[int]

class Hop:
    sends: list[Message]
    receives: list[Message]

class SendRecvPlan:
    blocks: list[Block]
    hops: list[Hop]

class HopPlan:
    hops: int
    def __init__(self, algorithm: str, topology: Sequence[tuple[int, int, int]], /) -> None: ...
    def next(self, hop: int, holder: int, destination: int, /) -> int: ...
    def send_recv_plan(self, member: int, /) -> SendRecvPlan: ...

class Autotuner:
    def __init__(self, topology: Sequence[tuple[int, int, int]], /) -> None: ...
    def tune(self, block_bytes: int, equal: bool, timer: Callable[[str, int], float], /) -> None: ...
    def winner(self, block_bytes: int, equal: bool, /) -> str | None: ...

class LoadHistory:
    def record(self, loads: Sequence[float], /) -> None: ...
    def propose(
        self, current: Sequence[Sequence[int]], redundant: int, token_s: float, transfer_s: float, refreshes: int, /
    ) -> list[list[int]] | None: ...

def discover_topology(
    member: int, rank: int, world_size: int, cluster: str, all_gather: Callable[[bytes], list[bytes]], /
) -> list[tuple[int, int, int]]: ...
def candidates(topology: Sequence[tuple[int, int, int]], block_bytes: float, /) -> list[str]: ...
