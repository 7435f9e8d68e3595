"""Other tools' output and training logs, as people save them and past their limits."""

import csv
import io
import json
import re
import resource
import subprocess

import pytest
from driver import answer, command, refusal
from test_calibrate import nccl_log
from test_diagnose import MEGATRON, titan_step
from test_monitor_devices import LINKS, ROCM, SOUND_XML, XID, dcgm
from test_monitor_job import start, write_run

MIB = 2**20
HEADER = ["index", "name", "memory.total [MiB]", "power.draw [W]", "clocks_throttle_reasons.hw_slowdown"]
ROW = ["0", 'H100, "SXM"; 80|GB', "81559 MiB", "1000.50 W", "Active"]
MATRIX = "GPU0 GPU1 CPU Affinity\nGPU0 X NV{0} 0-3\nGPU1 NV{0} X 0-3\n"


@pytest.fixture
def save(tmp_path):
    def write(text, name="output"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def table(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def with_decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


def diagnostic(status):
    tests = [{"name": "memory", "results": [{"status": status}]}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}})


@pytest.mark.parametrize(
    "text",
    [
        *(table(HEADER, ROW, delimiter=separator) for separator in ",;\t|"),
        table(HEADER, ROW, quoting=csv.QUOTE_ALL),
        table(["GPUs of rack 7"], [], ["", *HEADER], ["", *ROW], [""] * 6),
        table([cell.upper() for cell in HEADER], [*ROW[:2], *(cell.upper() for cell in ROW[2:])]),
        table([cell.replace(".", " ").title() for cell in HEADER], ROW),
        table(HEADER, [*ROW[:2], "81,559", "1,000.50", "Active"]),
        table(HEADER, [*ROW[:2], "81.559", "1.000,50", "Active"], delimiter=";"),
        table(HEADER, [*ROW[:2], "81 559 MiB", "1000,5 W", "Active"], delimiter=";"),
    ],
    ids=range(11),
)
def test_a_query_survives_a_spreadsheet(save, text):
    (gpu,) = answer("monitor --from", save(text))["devices"]
    assert (gpu["name"], gpu["memory_total_bytes"], gpu["power_w"]) == (ROW[1], 81559 * MIB, 1000.5)
    assert gpu["throttling"] == ["hw_slowdown"]


@pytest.mark.parametrize(("unit", "cell"), [("MiB", "80 GiB"), ("GiB", "80")])
def test_another_unit_is_refused(save, unit, cell):
    assert "GiB" in refusal("monitor --from", save(f"index, memory.total [{unit}]\n0, {cell}\n"))


def test_the_labels_of_pdsh_name_the_hosts(save):
    text = "a: index, temperature.gpu\nb: index, temperature.gpu\nb: 0, 41\na: 0, 40\n"
    devices = answer("monitor --from", save(text))["devices"]
    assert [(gpu["host"], gpu["temperature_c"]) for gpu in devices] == [("b", 41), ("a", 40)]


@pytest.mark.parametrize("text", [ROCM, LINKS.format("25 GB/s"), dcgm(DEV_GPU_TEMP=40), diagnostic("Pass")])
def test_other_prefixes_are_named(save, text):
    assert "prefix" in refusal("accept --evidence", save("".join(f"node7: {line}\n" for line in text.splitlines())))


@pytest.mark.parametrize(
    ("words", "text", "key"),
    [
        ("calibrate", nccl_log(), "collectives"),
        ("calibrate", "# OSU MPI Latency Test v7\n8 1.75\n", "transfers"),
        ("calibrate", "Run status group 0 (all jobs):\n READ: bw=12.5MiB/s\n", "storage"),
        ("monitor --from", LINKS.format("12.562 GB/s"), "devices"),
        ("monitor --from", dcgm(DEV_POWER_USAGE=8.969), "devices"),
        ("monitor --from", ROCM.replace("44.0", "44.5"), "devices"),
        ("diagnose", MEGATRON + "    optimizer .....: (10.25, 12.50)\n" * 3, "measured"),
        ("diagnose", " iteration 1/ 9 | elapsed time per iteration (s): 2.125 |\n", "measured"),
        ("diagnose", titan_step(1, 6785) + titan_step(2, 6785, 9), "measured"),
    ],
    ids=range(9),
)
def test_decimal_commas_change_nothing(save, words, text, key):
    assert answer(words, save(text))[key] == answer(words, save(with_decimal_commas(text)))[key]


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        (MATRIX.format(4), MATRIX.format(4).lower()),
        (MATRIX.format(4), '"";"GPU0";"GPU1";"CPU Affinity"\nGPU0; X ;NV4;0-3\nGPU1;NV4; X ;0-3\n'),
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a\n", 'SwitchName="a" Nodes="n1"\nSWITCHNAME=b Switches=a\n'),
    ],
    ids=range(3),
)
def test_a_topology_survives_case_and_quotes(save, text, saved):
    assert answer("calibrate", save(saved)) == answer("calibrate", save(text))


def test_metrics_saved_as_one_list_keep_every_step(save):
    steps = [{"step": number, "step_time_s": time} for number, time in enumerate((90, 2, 2), 1)]
    assert answer("diagnose", save(json.dumps(steps)))["measured"]["step_time_s"] == 2


def test_every_report_of_a_file_counts(save):
    for gap in ("", "\n"):
        checks = answer("accept --evidence", save(diagnostic("Pass") + gap + diagnostic("Fail")), code=1)["checks"]
        assert [check["status"] for check in checks if check["name"] == "dcgm_memory"] == ["pass", "fail"]
    got = answer("calibrate", save(MATRIX.format(18) * 2 + MATRIX.format(12)))
    assert [node["nvlinks"] for node in got["node_topologies"]] == [18, 12]
    assert got["cluster"]["links"][0]["bandwidth_bytes_per_s"] == 12 * 25e9


def test_a_second_format_in_a_file_is_not_passed_over(save):
    report = answer("monitor --from", save(SOUND_XML + XID.format(48) + dcgm(DEV_GPU_TEMP=99)))
    assert [alert["kind"] for alert in report["alerts"]] == ["xid"]
    assert "line 9 looks like dcgm-exporter" in report["notes"][0]


@pytest.mark.parametrize("indent", [None, 1])
def test_the_json_of_nccl_tests_agrees_with_its_table(save, indent):
    text = nccl_log(in_place="3")
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]

    def half(cells):
        return dict(zip(("time", "alg_bw", "bus_bw", "nwrong"), map(float, cells), strict=True))

    processes = [{"group": 0, "hostname": f"n{n // 2}", "device_info": "NVIDIA H100 80GB HBM3"} for n in range(8)]
    report = {
        "args": ["/opt/gather/all_reduce_perf_mpi", "-g", "4"],
        "config": {"nthreads": 1, "ngpus": 4, "minimum_bytes": MIB, "devices": processes},
        "results": [{"size": int(row[0]), "out_of_place": half(row[5:9]), "in_place": half(row[9:])} for row in rows],
        "out_of_bounds": {"count": 0},
    }
    expected = answer("calibrate", save(text))
    got = answer("calibrate", save(json.dumps(report, indent=indent)))
    assert (got["collectives"], got["warnings"]) == (expected["collectives"], [])


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        (SOUND_XML, 8),
        ("GPU0 NIC0 CPU Affinity\nGPU0 X PIX 0-3\n", 8),
        ("index, memory.used\n4, 0\n5, 0\n", 8),
        ("index, memory.used\n0, 0\n1, 0\n", 2),
        (MATRIX.format(18), 2),
    ],
    ids=range(5),
)
def test_only_a_whole_listing_shrinks_the_node_of_a_base(save, text, gpus):
    got = answer("calibrate", save(text), "--cluster dgx-h100")
    assert got["cluster"]["gpus_per_node"] == gpus
    assert any("of the base's 8 GPUs" in note for note in got["notes"]) == (gpus == 8)
    assert got["cluster"]["links"][-1]["bandwidth_bytes_per_s"] == 50e9


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")])
@pytest.mark.parametrize("steps", [3, 2000])
def test_a_run_that_was_saved_again_is_read(tmp_path, encoding, end, steps):
    write_run(tmp_path, [{}] * steps, [start(0, 50, 1, steps, "finished")])
    expected = answer("monitor --run", tmp_path)["job"]
    metrics = tmp_path / "metrics.jsonl"
    metrics.write_bytes(end.join(metrics.read_text().splitlines()[:-1]).encode(encoding))
    assert answer("monitor --run", tmp_path)["job"] == expected


def test_a_misspelt_key_gets_a_suggestion(tmp_path, save):
    log = save(nccl_log())
    result = json.dumps(answer("accept --cluster dgx-h100 --evidence", log, code=(0, 1)))
    for key in ("version", "checks", "measured"):
        baseline = save(result.replace(f'"{key}"', f'"{key[:-1]}"'), "baseline.json")
        assert f"did you mean '{key}'" in refusal("accept --evidence", log, "--baseline", baseline)
    assert "did you mean 'version'" in refusal("accept --evidence", log, "--spec", save("verson = 1\n", "spec.toml"))
    assert "did you mean 'Nodes'" in refusal("calibrate", save("BlockName=a Nodes=n1\nBlockName=b Node=n2\n"))
    write_run(tmp_path, [{}], [{"first_step": 1, "endng": "failed"}])
    assert "did you mean 'ending'" in refusal("monitor --run", tmp_path)
    save('{"step": 1, "step_time": 2}\n', "metrics.jsonl")
    (tmp_path / "run.json").unlink()
    assert "did you mean 'step_time_s'" in refusal("monitor --run", tmp_path)
    assert 'line 1 looks like a step, but has no "step_time_s"' in refusal("diagnose", tmp_path)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@pytest.mark.parametrize(
    ("words", "make", "limit"),
    [
        ("calibrate", lambda: '{"fio version": 3, "jobs":\n' + "[" * 10**6 + "\n}", "nested"),
        ("calibrate", lambda: '{"minimum_bytes": "' + "8" * 2 * MIB + '"}', "1 MiB"),
        ("calibrate", lambda: "SwitchName=a Nodes=[0-999][0-999][0-999]\n", "262144"),
        ("monitor --from", lambda: "memory.used" + "," * 10**6 + "\n", "4096"),
        ("monitor --from", lambda: "<nvidia_smi_log>\n" + ("<a>" * 10**5 + "\n") * 30, "2000000"),
        ("monitor --from", lambda: LINKS.format("<inactive>") + "Link 2: 25 GB/s\n" * 1000, "1000"),
        ("diagnose", lambda: "".join(f'"step":{n},"step_time_s":1,\n' for n in range(2_000_001)), "2,000,000"),
    ],
    ids=range(7),
)
def test_a_file_past_a_limit_is_refused_in_little_memory(save, words, make, limit):
    if subprocess.run(command("--version"), preexec_fn=cap_memory, capture_output=True, check=False).returncode:
        pytest.skip("a sanitizer needs more memory than the cap")
    line = command(words, save(make()))
    done = subprocess.run(line, preexec_fn=cap_memory, capture_output=True, text=True, check=False)
    assert (done.returncode, limit in done.stderr) == (2, True), done.stderr
