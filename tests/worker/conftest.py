import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from jobs import TEXT

# Any of cpu, emulated and cuda, which is a real GPU.
DEVICES = os.environ.get("CARAVAN_TEST_DEVICES", "cpu emulated").split()


@pytest.fixture(scope="session")
def any_cpu(tmp_path_factory):
    """A cluster file, for the tests that need no probe."""
    path = tmp_path_factory.mktemp("cluster") / "cpu.toml"
    path.write_text("""
        version = 1
        accelerator = { name = "a CPU", kind = "cpu", memory = "2GiB", memory_bandwidth = "10GB/s", peak.fp32 = 5e10 }
        links.memory = { kind = "direct", bandwidth = "5GB/s", latency = "20us" }
    """)
    return path


@pytest.fixture(scope="session")
def nodes_of_two(any_cpu):
    """The same, with every two ranks a node of their own."""
    path = any_cpu.with_name("nodes.toml")
    network = 'gpus_per_node = 2\nlinks.network = { kind = "network", bandwidth = "1Gb/s" }'
    path.write_text(any_cpu.read_text().replace('"direct",', '"direct", span = 2,') + network)
    return path


@dataclass(frozen=True)
class Device:
    name: str
    any_cpu: Path
    folder: Path

    def cluster(self, like=None):
        """A cluster of CPUs, turned into one of this device."""
        like = like or self.any_cpu
        if self.name == "cpu":
            return like
        path = self.folder / like.name
        rate = re.sub(r"peak.fp32 = (\w+)", r"\g<0>, peak.bf16 = \1", like.read_text())
        path.write_text(rate.replace('"cpu"', '"gpu"'))
        return path

    def flags(self, like=None):
        """For a run in fp32. Later flags win."""
        return ["--device", "cpu" if self.name == "cpu" else "cuda", "--precision fp32 --cluster", self.cluster(like)]


def use_device(name, any_cpu, tmp_path_factory, monkeypatch):
    if name == "emulated":
        monkeypatch.setenv("CARAVAN_GPU", "emulated")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Device(name, any_cpu, tmp_path_factory.mktemp("device"))


@pytest.fixture(params=DEVICES)
def device(request, any_cpu, tmp_path_factory, monkeypatch):
    return use_device(request.param, any_cpu, tmp_path_factory, monkeypatch)


@pytest.fixture(params=[name for name in DEVICES if name != "cpu"])
def gpu(request, any_cpu, tmp_path_factory, monkeypatch):
    return use_device(request.param, any_cpu, tmp_path_factory, monkeypatch)


@pytest.fixture
def emulated(any_cpu, tmp_path_factory, monkeypatch):
    return use_device("emulated", any_cpu, tmp_path_factory, monkeypatch)


@pytest.fixture
def train(tmp_path, any_cpu):
    return lambda model, *flags: [
        "train",
        model,
        *([] if any("--data" in str(flag).split() for flag in flags) else ["--data", TEXT]),
        "--out",
        tmp_path / "out",
        "--cluster",
        any_cpu,
        "--fresh",
        *flags,
    ]
