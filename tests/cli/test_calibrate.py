import json

import pytest
from driver import SHARED, answer, needs_shared, refusal, run

SAMPLES = SHARED / "data/samples"
HEADER = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"


def nccl_log(nodes=4, each=8, bus=100e9, overhead=200e-6, redop="sum", parted=False, in_place="0"):
    """A sweep whose time is exactly the overhead and the transfer."""
    ranks = nodes * each
    factor = (1 if parted else 2) * (ranks - 1) / ranks
    lines = ["# nThread 1 nGpus 1 minBytes 1048576 maxBytes 1073741824 step: 2(factor)", "# Using devices"]
    lines += [f"#  Rank {r} Group 0 Pid 7 on n{r // each} device 0 [0x1b] NVIDIA H100 80GB HBM3" for r in range(ranks)]
    lines.append(HEADER)
    for size in (2**power for power in range(20, 31)):
        time = overhead + size * factor / bus
        half = f"{time * 1e6:.2f} {size / time / 1e9:.2f} {size * factor / time / 1e9:.2f}"
        lines.append(f" {size} {size // 4 // (ranks if parted else 1)} float {redop} -1  {half} 0  {half} {in_place}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


@pytest.fixture
def save(tmp_path):
    def write(text, name="input.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_the_fit_recovers_a_known_network_and_plans_change(save, tmp_path):
    out = tmp_path / "ours.toml"
    got = answer("calibrate", save(nccl_log(bus=8e9)), "--cluster dgx-h100 -o", out)
    assert got["cluster"]["links"][1]["efficiency"] == pytest.approx(1 / 50, rel=1e-3)
    # The log has one protocol for every size, and the prediction NCCL's three.
    *smaller, peak = got["collectives"][0]["points"]
    assert peak["predicted_time_s"] == pytest.approx(peak["time_s"], rel=1e-3)
    for point in smaller:
        assert point["predicted_time_s"] == pytest.approx(point["time_s"], rel=0.1)
    values = [line for line in out.read_text().splitlines()[2:] if " = " in line]
    assert {line.split("  # ")[1].split(":")[0] for line in values} == {"nominal", "measured", "assumed"}
    job = "estimate llama-2-7b --gpus 32 --seq 4096 --global-batch 32 --zero 3 --cluster"
    assert answer(job, out)["step_time_s"] > 2 * answer(job, "dgx-h100")["step_time_s"]
    again = answer("calibrate", save(nccl_log(nodes=1), "node.txt"), "--cluster", out)["cluster"]["origins"]
    assert again["links.network.efficiency"]["source"].endswith("input.txt")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("all_reduce", {}),
        ("reduce_scatter", {"parted": True}),
        ("all_gather", {"parted": True, "redop": "none"}),
        ("alltoall", {"parted": True, "redop": "none", "in_place": "N/A"}),
    ],
)
def test_the_collective_is_inferred(save, name, options):
    assert answer("calibrate", save(nccl_log(**options)))["collectives"][0]["name"] == name


def test_prefixes_and_messages_inside_rows_change_nothing(save):
    plain = answer("calibrate", save(nccl_log()))["collectives"]
    broken = nccl_log().replace(" -1 ", " -1n0:7:7 [0] NCCL INFO Launch mode Parallel\n")
    for prefix in ("", " 0: ", "[1,0]<stdout>:"):
        text = "".join(prefix + line for line in broken.splitlines(keepends=True))
        assert answer("calibrate", save(text))["collectives"] == plain


def test_wrong_values_are_counted(save):
    assert answer("calibrate", save(nccl_log(in_place="3")))["collectives"][0]["wrong_values"] == 33


def test_osu_takes_its_ranks_from_the_command(save):
    text = "srun -N 2 -n 4 osu_alltoall\n# OSU MPI All-to-All Personalized Exchange Latency Test v7.4\n1000000 500.00\n"
    (curve,) = answer("calibrate", save(text))["collectives"]
    assert (curve["name"], curve["ranks"], curve["nodes"]) == ("alltoall", 4, 2)
    assert curve["peak_bus_bytes_per_s"] == pytest.approx(3e6 / 500e-6)


def test_fio_adds_the_jobs_of_a_group(save):
    jobs = [{"groupid": group, "read": {"bw": rate}} for group, rate in ((0, 300), (0, 300), (1, 500))]
    for text in (
        json.dumps({"fio version": "fio-2.2", "jobs": jobs}, indent=1),
        "Run status group 0 (all jobs):\n READ: bw=600KiB/s (614kB/s)\n",
        "Run status group 0 (all jobs):\n READ: io=1024MB, aggrb=600KB/s, minb=300KB/s\n",
    ):
        assert answer("calibrate", save(text))["cluster"]["storage_bytes_per_s"] == 600 * 1024


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("Run status group 0 (all jobs):\n READ: bw=600B/s\n", "storage_bandwidth"),
        (nccl_log(bus=9e3), "links.network.bandwidth"),
        (nccl_log(bus=100, nodes=1), "links.nvlink.bandwidth"),
    ],
    ids=["storage", "network", "nvlink"],
)
def test_a_rate_that_no_cluster_file_takes_is_refused_with_its_source(save, text, key):
    said = refusal("calibrate", save(text, "stalled.log"))
    assert f"{key} comes to" in said
    assert "stalled.log" in said


def test_bridged_pairs_get_a_level_of_their_own(save):
    rows = ["GPU0 GPU1 GPU2 GPU3 CPU Affinity", "GPU0 X NV4 SYS SYS", "GPU1 NV4 X SYS SYS", "GPU2 SYS SYS X NV4"]
    links = answer("calibrate", save("\n".join([*rows, "GPU3 SYS SYS NV4 X"])))["cluster"]["links"]
    assert [link["name"] for link in links] == ["nvlink", "pcie", "network"]
    assert links[0]["bandwidth_bytes_per_s"] == 100e9


def test_host_ranges_are_expanded(save):
    text = "SwitchName=a1 Nodes=r[1-2]n[01-03],x\nswitchname=a2 nodes=r2n[03,7]\nSwitchName=top Switches=a[1-2]\n"
    (tree,) = answer("calibrate", save(text))["switch_topologies"]
    assert (tree["nodes"], tree["groups"], tree["levels"]) == (8, 2, 2)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (nccl_log()[:-60], 46),
        ("".join(nccl_log().splitlines(keepends=True)[:40]), 40),
        ("# OSU MPI Latency Test v5.7\n4 25.21\n8 2", 3),
        ('{\n"fio version": "fio-3.1",\n"jobs": [', 3),
        ("GPU0 GPU1 CPU Affinity\nGPU0 X NV4 0-3\n", 2),
        ("SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-", 2),
        ("SwitchName=a Nodes=n[1-99999999999]\n", 1),
        ("SwitchName=a Nodes=n1\nNodes=n2\n", 2),
        ("Dear diary\n", 1),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_with_its_line(save, text, line):
    assert f"input.txt, line {line}" in refusal("calibrate", save(text))


def test_an_input_is_never_overwritten(save):
    log = save(nccl_log())
    assert "overwrite" in refusal("calibrate", log, "-o", log)


@needs_shared
@pytest.mark.parametrize(
    ("log", "ranks", "peaks"),
    [
        ("a100_1node_old_allreduce", 8, {"all_reduce": 235}),
        ("a100_1node_old_allgather", 8, {"all_gather": 223}),
        ("a100_1node_old_alltoall", 8, {"alltoall": 224}),
        ("h100_1node_8gpu_5collectives", 8, {"all_reduce": 482, "all_gather": 362, "alltoall": 348, "sendrecv": 367}),
        ("h100_10node_80gpu_5collectives", 80, {"all_reduce": 345, "all_gather": 324, "alltoall": 50.5}),
        ("h100_10node_10gpu_5collectives", 10, {"all_reduce": 48.9, "alltoall": 44.8, "sendrecv": 24.9}),
        ("h100_aws_p5_mpirun_tagged", 16, {"all_reduce": 488}),
        ("a100_8node_tcp_all_reduce", 32, {"all_reduce": 3.4}),
        ("a100_8node_libfabric_all_gather", 32, {"all_gather": 36.4}),
        ("a100_8node_libfabric_alltoall", 32, {"alltoall": 5.2}),
        ("a100_256node_libfabric_all_reduce", 1024, {"all_reduce": 30.9}),
        ("gh200_8node_all_reduce", 32, {"all_reduce": 92.1}),
        ("rccl_mi300x_1node_all_reduce", 8, {"all_reduce": 316}),
        ("rccl_mi300x_2node_all_reduce", 16, {"all_reduce": 357}),
        ("rccl_mi355x_2node_all_reduce", 16, {"all_reduce": 369}),
    ],
)
def test_real_logs_give_their_peaks(log, ranks, peaks):
    curves = {curve["name"]: curve for curve in answer("calibrate", SAMPLES / f"nccl/{log}.log")["collectives"]}
    for name, peak in peaks.items():
        assert curves[name]["ranks"] == ranks
        assert curves[name]["peak_bus_bytes_per_s"] / 1e9 == pytest.approx(peak, abs=0.5 if peak > 100 else 0.051)


@needs_shared
def test_the_other_real_files_are_read_together():
    files = [path for kind in ("osu/*", "fio/*", "topo/*", "slurm/topology*") for path in SAMPLES.glob(kind)]
    assert "Save it" in run("calibrate", *files).stdout


@needs_shared
def test_eight_nodes_predict_256():
    small, large = (SAMPLES / f"nccl/a100_{nodes}node_libfabric_all_reduce.log" for nodes in (8, 256))
    points = answer("calibrate", small, "--predict", large)["predictions"][0]["points"]
    errors = [point["predicted_time_s"] / point["time_s"] - 1 for point in points if point["size_bytes"] >= 2**27]
    assert len(errors) == 4
    assert max(map(abs, errors)) < 0.25
