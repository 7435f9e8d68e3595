"""`accept --evidence`: verdicts on other tools' files, the spec, the baseline and the reports."""

import json
import xml.etree.ElementTree as ET

import pytest
from driver import ROOT, SHARED, answer, needs_shared, refusal, run
from pages import HOSTILE, parse

SAMPLES = SHARED / "data/samples"
PERSISTENCE = "Persistence Mode: Persistence mode for GPU 0 is disabled."


def write(path, text):
    path.write_text(text)
    return path


def nccl_log(path, bus, nodes=2, wrong=0):
    """An all-reduce over whole nodes that reaches `bus` GB/s."""
    ranks = 8 * nodes
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5 iters: 20"]
    lines += ["# Using devices"]
    lines += [f"#  Rank {r} Group 0 Pid 1 on node{r // 8} device {r % 8} [0x18] NVIDIA H100" for r in range(ranks)]
    lines += ["#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    lines += ["#  (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)"]
    rate = bus * ranks / (2 * (ranks - 1))
    for size in (2**30, 2**32):
        half = f"{size / rate / 1e3:.1f} {rate:.2f} {bus:.2f} {wrong}"
        lines.append(f"{size} {size // 4} float sum -1 {half} {half}")
    lines += [f"# Out of bounds values : {4 * wrong} {'FAILED' if wrong else 'OK'}", f"# Avg bus bandwidth : {bus}"]
    return write(path, "\n".join(lines) + "\n")


def dcgm_report(path, **tests):
    tests = [{"name": name, "results": results} for name, results in tests.items()]
    report = {"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}, "metadata": {"version": "4.2.3"}}
    return write(path, f"Successfully ran diagnostic for group.\n{json.dumps(report, indent=1)}\n$ \n")


def mllog(key, minutes, **metadata):
    return f" 0: :::MLLOG {json.dumps({'time_ms': 60000 * minutes, 'key': key, 'value': None, 'metadata': metadata})}\n"


def checks(*words, code=0):
    return {check["name"]: check for check in answer("accept", *words, code=code)["checks"]}


def statuses(*words, code=0):
    return {name: check["status"] for name, check in checks(*words, code=code).items()}


@pytest.fixture
def log(tmp_path):
    return nccl_log(tmp_path / "good.log", 300)


@needs_shared
@pytest.mark.parametrize(
    ("sample", "cluster", "name", "status"),
    [
        ("nccl/a100_8node_tcp_all_reduce.log", "dgx-a100-40g", "all_reduce", "fail"),
        ("nccl/h100_1node_8gpu_5collectives.log", "dgx-h100", "all_reduce", "pass"),
        ("health/dmesg_xid119.log", "dgx-h100", "xid", "fail"),
        ("nvidia-smi/h100_query_gpu_load.csv", "dgx-h100", "throttling", "pass"),
        ("dcgm/diag_old_fail.json", "dgx-h100", "dcgm_persistence_mode", "warn"),
        ("dcgm/diag_v4_gb10_level2-plugins-gated.json", "dgx-h100", "dcgm_software", "warn"),
        ("dcgm/diag_v4_gb10_level2-partial-skip.json", "dgx-h100", "dcgm_memory", "skipped"),
    ],
)
def test_real_files(sample, cluster, name, status):
    assert statuses("--cluster", cluster, "--evidence", SAMPLES / sample, code=int(status == "fail"))[name] == status


@needs_shared
@pytest.mark.parametrize(("sample", "minutes"), [("llama31_405b_64node", 230.62), ("llama2_70b_lora_mi300x", 28.26)])
def test_time_to_train_is_the_published_one(sample, minutes):
    check = checks("--evidence", SAMPLES / f"mlperf/v5.0_{sample}.log")["time_to_train"]
    assert check["measured"] / 60 == pytest.approx(minutes, abs=0.005)


def test_what_did_not_run_is_skipped(log):
    found = statuses("--evidence", log)
    assert {name for name, status in found.items() if status != "skipped"} == {"wrong_values"}
    assert {"all_reduce", "ecc", "xid", "storage_read", "step_time"} <= set(found)


def test_wrong_values_fail_a_fast_network(tmp_path):
    found = statuses("--cluster dgx-h100 --evidence", nccl_log(tmp_path / "a.log", 300, nodes=4, wrong=3), code=1)
    assert (found["all_reduce"], found["wrong_values"]) == ("pass", "fail")


def test_the_cost_is_the_planners_on_a_cluster_that_slow(tmp_path):
    job = "--cluster dgx-h100 --nodes 2 --global-batch 16"
    plan = tmp_path / "plan.json"
    run("plan llama-2-7b", job, "-o", plan)
    slow = nccl_log(tmp_path / "slow.log", 30)
    result = answer("accept --model llama-2-7b", job, "--evidence", slow, code=1)
    assert result["cost"] == answer("accept --cluster dgx-h100 --plan", plan, "--evidence", slow, code=1)["cost"]

    (check,) = (check for check in result["checks"] if check["name"] == "all_reduce")
    rate = 50e9 * check["measured"] / check["expected"]
    cluster = write(tmp_path / "slow.toml", f'version = 1\nbase = "dgx-h100"\nlinks.network.bandwidth = "{rate}B/s"\n')
    framework = json.loads(plan.read_text())["software"]["framework"]
    launch = write(tmp_path / "launch", run("export", plan, "--to", framework).stdout)
    for key, where in (("healthy_step_time_s", "dgx-h100"), ("degraded_step_time_s", cluster)):
        direct = answer("estimate --from", launch, "--cluster", where)
        assert result["cost"][key] == pytest.approx(direct["step_time_s"], rel=1e-3)
    assert result["cost"]["slowdown"] > 0.1


@pytest.mark.parametrize(
    ("results", "status"),
    [
        (["Pass", "Pass"], "pass"),
        (["Pass", "Skip"], "skipped"),
        (["Skip", "Fail"], "fail"),
        (["Not Run"], "skipped"),
        ([], "skipped"),
        ([("Fail", PERSISTENCE)], "warn"),
        ([("Fail", PERSISTENCE, "A row remap failed {")], "fail"),
        ([("Fail", PERSISTENCE), "Fail"], "fail"),
        ([("Pass", "Could not allocate")], "warn"),
    ],
)
def test_a_dcgm_test_is_as_bad_as_its_worst_gpu(tmp_path, results, status):
    results = [(result,) if isinstance(result, str) else result for result in results]
    gpus = [
        {"entity_id": i, "status": r[0], "warnings": [{"warning": w} for w in r[1:]]} for i, r in enumerate(results)
    ]
    report = dcgm_report(tmp_path / "diag.json", software=gpus)
    assert statuses("--evidence", report, code=int(status in ("fail", "skipped")))["dcgm_software"] == status


def test_an_mlperf_run_that_misses_its_target_fails(tmp_path):
    path = write(tmp_path / "run.log", mllog("run_start", 5) + mllog("run_stop", 7, status="aborted"))
    assert checks("--evidence", path, code=1)["time_to_train"]["measured"] is None


def test_files_that_are_cut_off_are_named_with_the_line(tmp_path):
    whole = mllog("run_start", 5) + mllog("run_stop", 7, status="success")
    report = dcgm_report(tmp_path / "diag.json", memory=[{"status": "Pass"}]).read_text()
    for text, line in ((whole[:-9], 2), (mllog("run_start", 5), 1), ("\n".join(report.splitlines()[:6]), 6)):
        assert f"cut.log, line {line}" in refusal("accept --evidence", write(tmp_path / "cut.log", text))


@pytest.mark.parametrize(
    ("terms", "name", "status", "code"),
    [
        ("nodes = 2", "node_count", "pass", 0),
        ("nodes = 3", "node_count", "fail", 1),
        ("gpus_per_node = 4", "gpu_count", "fail", 1),
        ('gpu = "h100"', "gpu_model", "pass", 0),
        ('gpu = "H200"', "gpu_model", "fail", 1),
        ('versions.dcgm = "4.2"', "dcgm_version", "pass", 0),
        ('versions.dcgm = ">=3.10"', "dcgm_version", "pass", 0),
        ('versions.dcgm = ">=4.10"', "dcgm_version", "fail", 1),
        ('versions.driver = "550"', "driver_version", "skipped", 1),
        ('floors.all_reduce = "299GB/s"', "all_reduce", "pass", 0),
        ('floors.all_reduce = "301GB/s"', "all_reduce", "fail", 1),
        ('ceilings.time_to_train = "3min"', "time_to_train", "pass", 0),
        ('ceilings.time_to_train = "1min"', "time_to_train", "fail", 1),
        ('required = ["wrong_values", "training", "dcgm_memory"]', "wrong_values", "pass", 0),
        ('required = ["network"]', "wrong_values", "pass", 1),
        ('required = ["alltoall"]', "alltoall", "skipped", 1),
        ('required = ["storage"]', "storage_read", "skipped", 1),
        ('required = ["dcgm"]', "dcgm_pcie", "skipped", 1),
    ],
)
def test_the_spec(tmp_path, log, terms, name, status, code):
    report = dcgm_report(tmp_path / "diag.json", memory=[{"status": "Pass"}], pcie=[{"status": "Skip"}])
    mlperf = write(tmp_path / "run.log", mllog("run_start", 5) + mllog("run_stop", 7, status="success"))
    spec = write(tmp_path / "spec.toml", f"version = 1\n{terms}\n")
    assert statuses("--spec", spec, "--evidence", log, report, mlperf, code=code)[name] == status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes = 2", "version"),
        ("version = 2", "reads versions up to 1"),
        ("version = 1\nnoeds = 2", "did you mean 'nodes'"),
        ('version = 1\nfloors.allreduce = "1GB/s"', "did you mean 'all_reduce'"),
        ('version = 1\nrequired = ["trottling"]', "did you mean 'throttling'"),
        ('version = 1\nversions.driver = "<550"', "must be a version"),
        ("version = 1\ntolerance.model = { warn = 0.5, fail = 0.9 }", "tolerance.model.warn"),
    ],
)
def test_a_bad_spec(tmp_path, log, text, message):
    error = refusal("accept --spec", write(tmp_path / "spec.toml", text), "--evidence", log)
    assert message in error
    assert "spec.toml" in error


def test_the_example_spec_wants_more_than_one_log(tmp_path):
    log = nccl_log(tmp_path / "a.log", 480, nodes=1)
    result = answer("accept --spec", ROOT / "examples/acceptance.toml", "--evidence", log, code=1)
    assert result["required_but_skipped"] == ["ecc", "throttling", "link_state", "driver_version", "storage_read"]


@pytest.mark.parametrize(("bus", "status"), [(290, "pass"), (255, "warn"), (200, "fail")])
def test_a_baseline(tmp_path, log, bus, status):
    saved = tmp_path / "saved.json"
    assert answer("accept -o", saved, "--evidence", log) == json.loads(saved.read_text())
    later = nccl_log(tmp_path / "later.log", bus)
    check = checks("--baseline", saved, "--evidence", later, code=int(status == "fail"))["baseline"]
    assert (check["status"], check["measured"], check["expected"]) == (status, bus * 1e9, 300e9)


def test_the_reports_agree_and_keep_text_as_text(tmp_path):
    failed = [{"status": "Fail", "warnings": [f'{HOSTILE} & "\x07']}]
    report = dcgm_report(tmp_path / "diag.json", memory=failed, pcie=[{"status": "Pass"}])
    spec = write(tmp_path / "spec.toml", 'version = 1\nrequired = ["ecc"]')
    xml, html = tmp_path / "out.xml", tmp_path / "out.html"
    found = answer("accept --spec", spec, "--junit", xml, "--html", html, "--evidence", report, code=1)["checks"]

    suites = ET.parse(xml).getroot()
    assert len(suites.findall(".//testcase")) == len(found) + 1
    assert len(suites.findall(".//skipped")) == sum(check["status"] == "skipped" for check in found)
    fault, unmet = suites.findall(".//failure")
    assert HOSTILE in fault.attrib["message"]
    assert "requires" in unmet.attrib["message"]

    page = parse(html.read_text())
    assert not page.all("script")
    assert HOSTILE in page.sections["summary"].text
    hardware = [check["status"] for check in found if check["layer"] == "hardware"]
    assert [row["Status"] for row in page.sections["hardware"].rows] == hardware


def test_flags_that_make_no_sense(tmp_path, log):
    assert "overwrite" in refusal("accept --junit", log, "--evidence", log)
    assert "--cluster" in refusal("accept --model llama-2-7b --evidence", log)
    assert "--spec" in refusal("accept --nodes 2 --evidence", log)
    assert "accept -o" in refusal("accept --baseline", write(tmp_path / "b.json", "{}"), "--evidence", log)


MATRIX = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV18\t0-7\nGPU1\tNV18\t X \t0-7\n"
OSU_BW = "srun -N 2 -n 2 osu_bw\n# OSU MPI Bandwidth Test v7.2\n# Size Bandwidth (MB/s)\n4194304 {:.2f}\n"


@pytest.mark.parametrize(
    "opening",
    [
        "[1650000000.123456] [node0:1234 :0] parser.c:1895 UCX  WARN  unused variable\n",
        "Linux kernel: 5.15\n",
        MATRIX,
        MATRIX[:-20] + "\n",
    ],
)
def test_what_a_job_prints_first_does_not_hide_its_benchmark(tmp_path, opening):
    job = write(tmp_path / "job.out", opening + nccl_log(tmp_path / "slow.log", 3).read_text())
    got = statuses("--cluster dgx-h100 --evidence", job, code=1)
    assert (got["all_reduce"], got["xid"]) == ("fail", "skipped")


def test_each_tool_in_a_jobs_log_is_read(tmp_path, log):
    xid = "[ 12.345678] NVRM: Xid (PCI:0000:9b:00): 79, pid=1, GPU has fallen off the bus.\n"
    run_log = mllog("run_start", 1) + mllog("run_stop", 3, status="success")
    got = checks(
        "--evidence", write(tmp_path / "job.out", xid + OSU_BW.format(900) + log.read_text() + run_log), code=1
    )
    assert got["xid"]["status"] == "fail"
    measured = [got[name]["measured"] for name in ("sendrecv", "all_reduce", "time_to_train")]
    assert measured == pytest.approx([900e6, 300e9, 120])


@pytest.mark.parametrize(("rate", "status", "code"), [(45000, "pass", 0), (1200, "fail", 1)])
def test_osu_bw_is_judged(tmp_path, rate, status, code):
    evidence = write(tmp_path / "bw.txt", OSU_BW.format(rate))
    assert statuses("--cluster dgx-h100 --evidence", evidence, code=code)["sendrecv"] == status


def test_a_matrix_counts_gpus_and_the_driver_may_be_required(tmp_path):
    spec = write(tmp_path / "spec.toml", "version = 1\ngpus_per_node = 8\nrequired = ['gpu_driver']\n")
    labelled = "".join(f"0: {line}\n" for line in MATRIX.splitlines())
    got = checks("--spec", spec, "--evidence", write(tmp_path / "topo.txt", labelled), code=1)
    assert (got["gpu_count"]["status"], got["gpu_count"]["measured"]) == ("fail", 2)
    assert got["gpu_driver"]["status"] == "skipped"
