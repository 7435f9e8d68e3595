"""NVML's calls, against NVIDIA's header and a double of its library."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from driver import ROOT, answer

FIXTURES = Path(__file__).parent / "fixtures"
HEADERS = [path for folder in sys.path if (path := Path(folder, "nvidia/nvml_dev/include")).is_dir()]

pytestmark = pytest.mark.skipif(not HEADERS, reason="NVIDIA's nvidia-nvml-dev-cu12 is not installed")


def compile_with_nvml(*words: str | Path) -> None:
    subprocess.run(["g++", "-std=c++20", "-w", f"-I{HEADERS[0]}", f"-I{ROOT / 'src'}", *words], check=True)


def test_declarations_agree_with_the_header(tmp_path: Path) -> None:
    api = (ROOT / "src/importers/nvml_api.h").read_text()
    functions = re.findall(r'(k\w+)\{\s*"(nvml\w+)"\}', api)
    assert len(functions) == api.count("constexpr Function<")
    source = tmp_path / "agreement.cpp"
    assertions = "".join(f"static_assert(agrees({ours}, {theirs}));\n" for ours, theirs in functions)
    source.write_text(f'#include "{FIXTURES}/nvml_agreement.h"\n{assertions}')
    compile_with_nvml("-fsyntax-only", source)


@pytest.mark.parametrize(("driver", "used"), [("NEW_DRIVER", 300), ("OLD_DRIVER", 310)])
def test_the_double_is_read(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, driver: str, used: int) -> None:
    library = tmp_path / "libnvidia-ml.so.1"
    compile_with_nvml("-shared", "-fPIC", f"-D{driver}", FIXTURES / "nvml_double.cpp", "-o", library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    report = answer("monitor")
    sound, faulty, bare, _ = report["devices"]
    expected = {
        "uuid": "GPU-0",
        "bus_id": "00000000:00:00.0",
        "driver_version": "570.1",
        "utilization": 0.97,
        "memory_used_bytes": used,
        "memory_total_bytes": 800,
        "temperature_c": 61,
        "power_w": 612.5,
        "power_limit_w": 700,
        "energy_j": 9000000000.5,
        "clock_mhz": 1755,
        "throttling": ["sw_power_cap"],
        "ecc_corrected": 7,
        "last_xid": 0,
        "nvlinks_up": 12,
    }
    assert {key: sound[key] for key in expected} == expected
    assert (faulty["last_xid"], faulty["throttling"]) == (48, ["hw_thermal_slowdown"])
    assert bare["utilization"] is bare["last_xid"] is bare["ecc_uncorrected"] is None
    kinds = sorted((alert["subject"][-1], alert["kind"]) for alert in report["alerts"])
    faults = ["ecc", "ecc", "nvlink", "pcie", "temperature", "throttling", "xid"]
    assert kinds == [*(("1", kind) for kind in faults), ("3", "driver")]

    monkeypatch.setenv("NO_DRIVER", "1")
    report = answer("monitor")
    assert report["devices"] == []
    assert "Driver Not Loaded" in report["notes"][0]
