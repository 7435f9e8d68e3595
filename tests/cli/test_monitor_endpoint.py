"""The endpoint and the live view, with Prometheus itself as the judge."""

import http.client
import json
import os
import pty
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from driver import command, refusal, run
from test_monitor_job import start, write_run

NAME = 'a "b" \\ c} é'
LABELS = f'gpu="0",Hostname="n1",modelName={json.dumps(NAME, ensure_ascii=False)}'
READINGS = {
    "GPU_TEMP": 71,
    "XID_ERRORS": 79,
    "CLOCK_THROTTLE_REASONS": 64,
    "TOTAL_ENERGY_CONSUMPTION": 5,
    "SM_CLOCK": 9,
}

needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


@pytest.fixture
def source(tmp_path: Path) -> Path:
    path = tmp_path / "gpus.prom"
    path.write_text("".join(f"DCGM_FI_DEV_{name}{{{LABELS}}} {value}\n" for name, value in READINGS.items()))
    return path


@contextmanager
def started(words: list[str], **streams: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(words, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(source: Path, address: str = "0") -> Iterator[int]:
    words = command("monitor --interval 50ms --from", source, "--listen", address)
    with started(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as monitor:
        assert monitor.stderr
        found = re.search(r"http://127\.0\.0\.1:(\d+)/metrics", monitor.stderr.readline())
        assert found
        yield int(found[1])
        monitor.terminate()
        assert monitor.wait() == 0


def get(port: int, path: str = "/metrics", method: str = "GET") -> tuple[int, str]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def eventually(ask: Callable[[], Any]) -> Any:
    for _ in range(1200):
        with suppress(ConnectionError, json.JSONDecodeError):
            if found := ask():
                return found
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_idle_and_wrong_clients_do_not_block_it(source: Path) -> None:
    with serving(source, ":0") as port, ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(b"GET /met")
        assert "caravan_gpu_temperature_celsius{" in get(port)[1]
        assert [get(port, "/other")[0], get(port, method="DELETE")[0]] == [404, 405]
        assert get(port, method="HEAD") == (200, "")
        with suppress(ConnectionError):
            assert get(port, "/metrics?" + "x" * 9000)[0] == 414
        assert "in use" in refusal("monitor --from", source, "--listen", port)


def test_it_follows_a_file_and_outlasts_its_loss(source: Path) -> None:
    with serving(source) as port:
        text = source.read_text()
        source.unlink()
        eventually(lambda: 'kind="source"' in get(port)[1])
        assert "} 71\n" in get(port)[1]
        source.write_text(text.replace(" 71", " 72"))
        eventually(lambda: "} 72\n" in get(port)[1])
        assert 'kind="source"' not in get(port)[1]


@pytest.mark.parametrize("address", ["127.0.0.1", "65536", "localhost:x"])
def test_a_bad_address_is_refused(source: Path, address: str) -> None:
    assert "PORT or HOST:PORT" in refusal("monitor --from", source, "--listen", address)


def test_a_terminal_is_redrawn(tmp_path: Path) -> None:
    write_run(tmp_path, [{}] * 7)
    ours, theirs = pty.openpty()
    with started(command("monitor --run", tmp_path, "--interval 50ms"), stdout=theirs), open(ours, "rb") as screen:
        os.close(theirs)
        shown = b""
        while shown.count(b"\x1b[H") < 3:
            shown += screen.readline()
    assert shown.count(b"500 tokens/s") == 2


@needs_prometheus
def test_promtool_accepts_the_metrics_and_the_rules(source: Path, tmp_path: Path) -> None:
    history = [start(0, 50, 1, 9, "lost"), start(60, 90, 5, 30, "failed")]
    write_run(tmp_path, [{"slowest_rank": 5, "slowest_rank_lag_s": 0.6}] * 30, history)
    metrics = run("monitor --metrics --from", source, source, "--run", tmp_path).stdout
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    rules = run("monitor --rules").stdout
    (tmp_path / "rules.yml").write_text(rules)
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yml"], check=True)
    assert set(re.findall(r"caravan_\w+", rules)) <= set(re.findall(r"caravan_\w+", metrics))


@needs_prometheus
def test_prometheus_scrapes_it_and_fires_a_rule(source: Path, tmp_path: Path) -> None:
    (tmp_path / "rules.yml").write_text(run("monitor --rules").stdout)
    with serving(source) as port:
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "200ms"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "caravan", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
        }
        (tmp_path / "config.yml").write_text(json.dumps(config))
        flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
        log = tmp_path / "log"
        with log.open("w") as file, started(["prometheus", *flags], cwd=tmp_path, stderr=file):
            web = int(eventually(lambda: re.search(r"address=127\.0\.0\.1:([1-9]\d*)", log.read_text()))[1])

            def ask(path: str) -> Any:
                return json.loads(get(web, f"/api/v1/{path}")[1])["data"]

            (series,) = eventually(lambda: ask("query?query=caravan_gpu_temperature_celsius")["result"])
            assert (series["metric"]["name"], series["value"][1]) == (NAME, "71")
            (alert,) = eventually(lambda: [each for each in ask("alerts")["alerts"] if each["state"] == "firing"])
            assert alert["labels"]["severity"] == "critical"
            assert alert["annotations"]["summary"] == "n1 GPU 0 has Xid 79: the GPU has fallen off the bus"
