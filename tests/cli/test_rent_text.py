"""What `rent` tells someone who runs it for the first time."""

import json

from driver import run

JOB = "rent qwen3-0.6b --seq 128 --tokens 1M"


def test_the_answer_leads_and_equal_regions_share_a_row(tmp_path):
    for name, rows in {"a": ["north,3", "south,3"], "b": ["west,3"], "c": ["east,4"]}.items():
        lines = ["gpu,nodes,region,price per node hour", *(f"H200,1,{row}" for row in rows)]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    done = run(JOB, "--global-batch 8 --billing-minimum 1h --storage-price 0 --offers", tmp_path)
    lines = done.stdout.splitlines()
    assert lines[2].startswith("The cheapest costs $3.00 and takes")
    assert [(line.split()[0], "north and 2 more" in line) for line in lines[6:8]] == [("1", True), ("4", False)]
    assert lines[-1].startswith("3 files: 4 rows, 0 skipped")
    assert done.stderr == ""


def test_example_prices_and_a_batch_for_pretraining_are_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    done = run(JOB, "--quota 1")
    assert done.stdout.startswith("No catalog was found")
    assert "leaves only 1 step" in done.stderr
    assert "example prices" in run(JOB, "--quota 1 --csv").stderr


def test_a_trace_without_a_drop_gives_no_infinite_lifetime(tmp_path):
    (tmp_path / "quotes.csv").write_text("gpu,nodes,spot price per node hour\nH200,1,3\n")
    (tmp_path / "trace.json").write_text(json.dumps({"metadata": {"gap_seconds": 60}, "data": [1, 1]}))
    done = run(JOB, "--global-batch 8 --offers", tmp_path / "quotes.csv", "--spot-trace", tmp_path / "trace.json")
    assert "The trace shows no preemption" in done.stdout
