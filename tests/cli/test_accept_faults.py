"""`accept` vouches only for what it checked: tests that died, drivers' faults, and evidence that could hide one."""

import itertools
import json
from datetime import UTC, datetime

import pytest
from driver import answer, refusal, run
from pages import parse

H100 = "--cluster dgx-h100"
SUMMARY = ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 100"]
NVIDIA = "[   11.000000] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15"
AMD = "amdgpu 0000:c5:00.0: amdgpu: "
XID = "NVRM: Xid (PCI:0000:c5:00): "


def banner(name="all_reduce", hosts=("n1", "n2", "n3", "n4"), groups=1):
    places = enumerate(itertools.product(hosts, range(8)))
    return [
        f"# Collective test starting: {name}_perf",
        "# nThread 1 nGpus 1 minBytes 67108864 maxBytes 4294967296 step: 4(factor) warmup iters: 5 iters: 20",
        "# Using devices",
        *(
            f"#  Rank {r} Group {r % groups} Pid 7 on {host} device {gpu} [0x18] NVIDIA H100"
            for r, (host, gpu) in places
        ),
        "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
    ]


def rows(bus, ranks, name="all_reduce", sizes=(2**26, 2**28, 2**30, 2**32)):
    rate = bus * ranks / (ranks - 1) / (2 if name == "all_reduce" else 1)
    halves = {size: f"{size / rate / 1e3:.1f} {rate:.2f} {bus:.2f} 0" for size in sizes}
    return [f"{size} {size // 4} float sum -1 {half} {half}" for size, half in halves.items()]


def whole(bus=330, name="all_reduce", hosts=("n1", "n2", "n3", "n4")):
    return banner(name, hosts) + rows(bus, 8 * len(hosts), name) + SUMMARY


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count()

    def write(*lines):
        path = tmp_path / f"file{next(numbers)}"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    return write


def named(result, name):
    return [check for check in result["checks"] if check["name"] == name]


def failures(*words):
    return [check for check in answer("accept", *words, code=1)["checks"] if check["status"] == "fail"]


@pytest.mark.parametrize("followed", [True, False])
@pytest.mark.parametrize("sizes", [0, 2, 4])
@pytest.mark.parametrize(
    "error",
    [
        "n2: Test NCCL failure common.cu:401 'unhandled system error / '",
        "n2: Test CUDA failure common.cu:100 'uncorrectable ECC error encountered'",
        "n2: Test timeout (600s) common.cu:523",
        "srun: error: n2: tasks 8-15: Killed",
        "ORTE has lost communication with a remote daemon.",
        "run.sh: line 5: 1234 Killed     ./build/all_reduce_perf -b 8",
        "mpirun noticed that process rank 9 with PID 7 on node n2 exited on signal 11 (Segmentation fault).",
        "slurmstepd: error: *** STEP 5.0 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
    ],
)
def test_a_test_that_died_fails_with_its_error(save, error, sizes, followed):
    log = save(*banner(), *rows(330, 32)[:sizes], error, *whole(name="all_gather") * followed)
    (check,) = failures(H100, "--evidence", log)
    assert (check["name"], error in check["detail"]) == ("all_reduce", True)


@pytest.mark.parametrize("sizes", [0, 2])
@pytest.mark.parametrize("then", ["all_reduce", "all_gather"])
def test_a_test_that_died_without_a_word_fails(save, sizes, then):
    log = save(*banner(), *rows(330, 32)[:sizes], *whole(name=then))
    assert [check["name"] for check in failures(H100, "--evidence", log)] == ["all_reduce"]


def test_a_test_that_died_before_its_banner_fails(save):
    error = "n2: Test CUDA failure common.cu:900 'system not yet initialized'"
    for log in (save(error), save(*whole(), error), save(error, *whole())):
        assert error in failures("--evidence", log)[0]["detail"]


def test_calibrate_leaves_out_a_test_that_died(save):
    died = [*banner(), *rows(30, 32)[:2], "n2: Test NCCL failure common.cu:401 'internal error'"]
    assert "internal error" in refusal("calibrate", save(*died))
    assert [test["name"] for test in answer("calibrate", save(*died, *whole(name="all_gather")))["collectives"]] == [
        "all_gather"
    ]


def test_other_benchmarks_that_died_fail(save):
    osu = [
        "srun -N 2 -n 2 osu_bw",
        "# OSU MPI Bandwidth Test v7.2",
        "4194304 45000.00",
        "srun: error: n2: task 1: Killed",
    ]
    assert [check["name"] for check in failures(H100, "--evidence", save(*osu))] == ["sendrecv"]
    jobs = [{"jobname": "a", "error": 0, "read": {"bw_bytes": 9e9}}, {"jobname": "b", "error": 5}]
    as_json = save(json.dumps({"fio version": "fio-3.35", "jobs": jobs}, indent=1))
    as_text = save("b: (g=0): rw=read", "b: (groupid=0, jobs=1): err= 5 (error=Input/output error)", " READ: bw=9GiB/s")
    for output in (as_json, as_text):
        assert [check["layer"] for check in failures("--evidence", output)] == ["storage"]


def side_by_side(one, other):
    return [line for pair in zip(one, other, strict=True) for line in pair]


@pytest.mark.parametrize(
    "mix", [side_by_side, lambda one, other: one[:12] + other[:12] + side_by_side(one[12:], other[12:])]
)
def test_copies_without_mpi_are_one_node_and_the_slowest_counts(save, mix):
    log = save(*mix(whole(470, hosts=["n1"]), whole(460, hosts=["n2"])))
    result = answer("accept", H100, "--evidence", log)
    (check,) = named(result, "all_reduce")
    assert (check["subject"], check["measured"]) == ("8 ranks on 1 node", 460e9)
    assert "the network between nodes" in result["not_checked"]
    spec = save("version = 1", 'required = ["network"]')
    assert answer("accept", H100, "--spec", spec, "--evidence", log, code=1)["required_but_skipped"] == ["network"]
    assert [c["name"] for c in failures("--spec", save("version = 1", "nodes = 2"), "--evidence", log)] == [
        "node_count"
    ]
    assert failures(H100, "--evidence", save(*mix(whole(470, hosts=["n1"]), whole(90, hosts=["n2"]))))


def test_a_copy_that_starts_late_has_not_died(save):
    one, other = whole(470, hosts=["n1"]), whole(460, hosts=["n2"])
    assert answer("accept", H100, "--evidence", save(*one[:13], *other[:13], *one[13:], *other[13:]))["accepted"]


def test_an_all_reduce_on_two_nodes_does_not_vouch_for_the_network(save):
    pair = save(*whole(350, hosts=["n1", "n2"]))
    result = answer("accept", H100, "--evidence", pair, save(*whole(470, hosts=["n1"])), code=1)
    assert named(result, "all_reduce")[0]["status"] == "warn"
    assert result["required_but_skipped"] == ["network"]
    assert answer("accept", H100, "--spec", save("version = 1", 'floors.all_reduce = "340GB/s"'), "--evidence", pair)
    spec = save("version = 1", "nodes = 2", 'required = ["network"]')
    assert answer("accept", H100, "--spec", spec, "--evidence", pair, code=1)["required_but_skipped"] == ["network"]
    gather = save(*whole(330, "all_gather", ["n1", "n2"]))
    assert (
        named(answer("accept", H100, "--spec", spec, "--evidence", pair, gather), "all_reduce")[0]["status"] == "pass"
    )
    assert failures(H100, "--evidence", save(*whole(90, hosts=["n1", "n2"])))


def test_calibrate_prefers_a_test_that_does_not_flatter(save):
    gather = save(*whole(170, "all_gather", ["n1", "n2"]))
    both = answer("calibrate", H100, gather, save(*whole(350, hosts=["n1", "n2"])))
    peak = both["collectives"][0]["points"][-1]
    assert peak["predicted_time_s"] == pytest.approx(peak["time_s"], rel=0.01)


def test_split_groups_leave_the_node_its_size(save, tmp_path):
    log = save(*banner(hosts=["n1", "n2"], groups=8), *rows(47, 2), *SUMMARY)
    (test,) = answer("calibrate", log, "-o", tmp_path / "ours.toml")["collectives"]
    assert (test["ranks"], test["nodes"]) == (2, 2)
    assert "gpus_per_node = 8" in (tmp_path / "ours.toml").read_text()
    assert answer("accept --spec", save("version = 1", "nodes = 2", "gpus_per_node = 8"), "--evidence", log)["accepted"]


def test_what_a_spec_states_is_required(save):
    terms = ["nodes = 4", "gpus_per_node = 8", 'gpu = "H100"', 'versions.driver = "570"', 'floors.alltoall = "9GB/s"']
    result = answer("accept --spec", save("version = 1", *terms), "--evidence", save(NVIDIA), code=1)
    assert result["required_but_skipped"] == ["node_count", "gpu_count", "gpu_model", "driver_version", "alltoall"]


def test_a_floor_is_for_all_of_the_specs_nodes(save):
    spec = save("version = 1", "nodes = 4", 'floors.all_reduce = "300GB/s"')
    narrow = save(*whole(470, hosts=["n1"]), *whole(name="all_gather"))
    assert answer("accept --spec", spec, "--evidence", narrow, code=1)["required_but_skipped"] == ["all_reduce"]
    assert answer("accept --spec", spec, "--evidence", narrow, save(*whole()))["accepted"]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (AMD + "{3}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", "fail"),
        (AMD + "{3}socket: 2, die: 0, 4 new uncorrectable hardware errors detected in umc block", "fail"),
        (AMD + "{3}socket: 2, die: 1, 0 uncorrectable hardware errors detected in total in umc block", "pass"),
        (AMD + "10 correctable hardware errors detected in umc block", "warn"),
        (AMD + "no uncorrectable hardware errors detected in gfx", "pass"),
        (AMD + "GPU reset(2) failed", "fail"),
        (AMD + "GPU mode1 reset failed", "fail"),
        (AMD + "Failed to export SMU metrics table!", "warn"),
        ("nvidia 0000:c5:00.0: Unable to change power state from D3cold to D0, device inaccessible", "fail"),
        ("NVRM: Attempting to remove device 0000:c5:00.0 with non-zero usage count!", "fail"),
        ("NVRM: GPU 0000:c5:00.0: some call that no table has failed", "warn"),
        ("pcieport 0000:c5:00.0: AER: device recovery failed", "fail"),
        ("mlx5_core 0000:c5:00.0: poll_health:819:(pid 0): Fatal error 1 detected", "fail"),
        (AMD + "GPU reset(2) succeeded!", "warn"),
        (AMD + "device lost from bus!", "fail"),
        (AMD + "RAS records:130 exceed threshold:128", "fail"),
        (AMD + "RAS records:120 exceeds 90% of threshold:128", "warn"),
        (AMD + "ring sdma0 timeout, signaled seq=5, emitted seq=7", "warn"),
        (AMD + "ring sdma0 uses VM inv eng 12 on hub 0", "pass"),
        ("amdgpu: probe of 0000:c5:00.0 failed with error -110", "fail"),
        ("NVRM: GPU 0000:c5:00.0: RmInitAdapter failed! (0x62:0x40:2015)", "fail"),
        ("NVRM: The NVIDIA GPU 0000:c5:00.0\nNVRM: fallen off the bus and is not responding to commands.", "fail"),
        ("nvidia 0000:c5:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible", "fail"),
        ("nvidia 0000:c5:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer", "warn"),
        (XID + "145, RLW_RXPIPE Fatal XC1 i0 Link 02 (0x00000004)", "fail"),
        (XID + "145, RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x00000004)", "warn"),
        (XID + "13, pid=9, name=fatal, Graphics Exception", "warn"),
        (XID + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", "fail"),
        (XID + "154, GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)", "pass"),
    ],
)
def test_the_drivers_own_severity_counts(save, message, status):
    log = save(NVIDIA, *(f"Mar  3 10:00:00 gpu-07 kernel: {line}" for line in message.splitlines()))
    (check,) = named(answer("accept --evidence", log, code=int(status == "fail")), "xid")
    assert check["status"] == status
    assert all((word in check["detail"]) == (status != "pass") for word in ("at 0000:c5:00", "gpu-07"))


def test_a_drivers_fault_is_found_without_stamps_and_in_a_jobs_log(save):
    fault = AMD + "GPU reset end with ret = -62"
    for log in (save(fault), save(*whole(), fault)):
        assert [check["name"] for check in failures("--evidence", log)] == ["xid"]


@pytest.mark.parametrize(
    "report",
    [
        [],
        ["index, temperature.gpu", "0, 30", "1, 31"],
        ["<nvidia_smi_log>", '<gpu id="0:1"/>', "</nvidia_smi_log>"],
        ["GPU 0: H100 (UUID: GPU-a)", " Link 0: 25 GB/s"],
        whole(),
    ],
)
@pytest.mark.parametrize(
    ("words", "subject"),
    [
        ("GPU5: 0000:AB:00.0: Unknown Error", "GPU 5 at 0000:AB:00.0"),
        ("GPU0000:AB:00.0: Unknown Error", "GPU at 0000:AB:00.0"),
        ("GPU 0000:AB:00.0: GPU is lost.  Reboot the system to recover this GPU", "GPU at 0000:AB:00.0"),
    ],
)
def test_a_lost_gpu_is_named(save, report, words, subject):
    (check,) = failures("--evidence", save(f"Unable to determine the device handle for {words}", *report))
    assert check["detail"].startswith(f"{subject}: the driver cannot reach it: {words.split(': ')[-1]}")


@pytest.mark.parametrize(
    ("name", "up", "cause"),
    [
        ("H100 PCIe", 12, None),
        ("H100 NVL", 12, None),
        ("H100 PCIe", 0, None),
        ("H100 PCIe", 8, "4 of 12 NVLinks down"),
        ("H100 80GB HBM3", 12, "6 of 18 NVLinks down"),
        ("H100 80GB HBM3", 0, "every NVLink is down, on it and on its peers"),
    ],
)
def test_only_wired_nvlinks_count(save, name, up, cause):
    links = [f" Link {link}: {'26.562 GB/s' if link < up else '<inactive>'}" for link in range(18)]
    output = save(*(line for gpu in range(8) for line in [f"GPU {gpu}: NVIDIA {name} (UUID: GPU-{gpu})", *links]))
    alerts = answer("monitor --from", output)["alerts"]
    assert {(alert["severity"], alert["cause"]) for alert in alerts} == ({("critical", cause)} if cause else set())


THROTTLING = "index, utilization.gpu [%], clocks_throttle_reasons.active"
WIDTH = "index, utilization.gpu [%], pcie.link.width.current, pcie.link.width.max"
ECC = "index, ecc.errors.uncorrected.volatile.total"


@pytest.mark.parametrize(
    ("name", "blind", "sighted"),
    [
        ("xid", ["[    5.000000] usb 1-1: new device"], [NVIDIA]),
        ("throttling", [THROTTLING, "0, 0 %, 0x1"], [THROTTLING, "0, 99 %, 0x0", "0, 0 %, 0x1"]),
        ("link_state", [WIDTH, "0, 0 %, 8, 16"], [WIDTH, "0, 0 %, 16, 16"]),
        ("ecc", [ECC, "0, 0", "1, [N/A]"], [ECC, "0, 0", "1, 0"]),
        ("all_reduce", [*banner(hosts=["n1"])[2:], *rows(0.1, 8, sizes=[4096]), *SUMMARY], whole()),
    ],
)
def test_evidence_that_could_hide_a_fault_meets_no_requirement(save, name, blind, sighted):
    spec = save("version = 1", f'required = ["{name}"]')
    result = answer("accept", H100, "--spec", spec, "--evidence", save(*blind), code=1)
    assert (named(result, name)[0]["status"], result["required_but_skipped"]) == ("warn", [name])
    assert named(answer("accept", H100, "--spec", spec, "--evidence", save(*sighted)), name)[0]["status"] == "pass"


def test_one_node_does_not_speak_for_the_others(save):
    spec = save("version = 1", "nodes = 2", "gpus_per_node = 8", 'required = ["ecc", "xid"]')
    nodes = [(save(ECC, *(f"{gpu}, 0" for gpu in range(8))), save(NVIDIA)) for _ in range(2)]
    words = ("accept --spec", spec, "--evidence", save(*whole(hosts=["n1", "n2"])), *nodes[0])
    assert answer(*words, code=1)["required_but_skipped"] == ["ecc", "xid"]
    assert answer(*words, *nodes[1])["accepted"]


def test_the_verdict_says_what_it_leaves_out(save):
    assert "Not checked: network, storage, training." in run("accept --evidence", save(NVIDIA)).stdout
    assert (
        "Nothing was judged"
        in run("accept --evidence", save("index, name, temperature.gpu", "0, H100, 30"), code=1).stdout
    )


def test_the_page_has_the_date_and_the_hosts(save, tmp_path):
    logs = [save(*whole(hosts=["n1", "n2"])), save("Mar  3 10:00:00 gpu-07 kernel: NVRM: loading")]
    days = [datetime.now(UTC).date().isoformat()]
    result = answer("accept --html", tmp_path / "page.html", "--evidence", *logs)
    days.append(datetime.now(UTC).date().isoformat())
    scope = parse((tmp_path / "page.html").read_text()).sections["scope"].text
    assert result["hosts"] == ["gpu-07", "n1", "n2"]
    assert all(word in scope for word in ["gpu-07, n1, n2", *map(str, logs)])
    assert any(day in scope.split("Hosts")[0] for day in days)


def test_evidence_that_could_show_no_fault_is_not_accepted(save):
    done = run("accept --evidence", save("[    0.000000] Linux version 6.8.0"), code=1)
    assert "Nothing was judged" in done.stdout


def test_the_hosts_own_faults_count(save):
    log = save(NVIDIA, "[  512.000000] EDAC MC0: 1 UE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0")
    assert "uncorrectable error in its memory" in failures("--evidence", log)[0]["detail"]


@pytest.mark.parametrize(("second", "status"), [("n1", "warn"), ("n2", "pass")])
def test_two_logs_of_one_host_are_one_node(save, second, status):
    logs = [save(f"Mar  3 10:00:00 {host} kernel: {NVIDIA}") for host in ("n1", second)]
    result = answer(
        "accept",
        H100,
        "--spec",
        save("version = 1", "nodes = 2"),
        "--evidence",
        *logs,
        save(*whole(330, "all_gather", ["n1", "n2"])),
    )
    assert named(result, "xid")[0]["status"] == status
