"""`own --sacct`, on accounts whose totals are worked by hand."""

import csv
import io

import pytest
from driver import ROOT, SHARED, answer, needs_shared, refusal

OWN = ("own", ROOT / "examples/own/h100-1024.toml", "--sacct-gpus 10 --sacct")
ROWS = [
    ["JobID", "JobName", "State", "Start", "Elapsed", "AllocTRES"],
    ["1", "a|b", "COMPLETED", "2024-02-28T00:00:00", "1-01:00:00", "cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9G"],
    ["1.batch", "batch", "COMPLETED", "2024-02-28T00:00:00", "1-01:00:00", "gres/gpu=4"],
    ["1.0", "train", "FAILED", "2024-02-28T00:00:00", "01:00:00", "gres/gpu=4"],
    ["2_7", "x", "OUT_OF_MEMORY", "2024-02-29T00:00:00", "10:00:00", "gres/gpu:a100=2,gres/gpu:h100=1"],
    ["3+0", "x", "CANCELLED by 500", "2024-02-29T00:00:00", "02:30:00", "gres/gpu=8"],
    ["4_[1-9]", "x", "PENDING", "Unknown", "00:00:00", ""],
    ["5", "x", "FAILED", "2024-02-29T00:00:00", "30:00", "cpu=1"],
    ["6", "x", "RUNNING", "2024-02-29T14:00:00", "10:00:00", "gres/gpu=1"],
]


def parsable(delimiter="|", end=""):
    return "".join(delimiter.join(row) + end + "\n" for row in ROWS)


def in_columns(widths=(12, 10, 10, 19, 10, 60)):
    def line(row):
        cells = zip(row, widths, strict=True)
        return "".join((cell.rjust(n) if len(cell) <= n else cell[: n - 1] + "+") + " " for cell, n in cells) + "\n"

    return "".join(map(line, [ROWS[0], ["-" * width for width in widths], *ROWS[1:]]))


def as_sheet(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(ROWS)
    return text.getvalue()


FORMS = {
    "parsable": parsable(),
    "last bar": parsable(end="|"),
    "long delimiter": parsable("|#"),
    "tabs": parsable("\t", "\r"),
    "columns": in_columns(),
    "sheet": as_sheet(),
    "all quoted": as_sheet(delimiter=";", quoting=csv.QUOTE_ALL),
    "decimal commas": as_sheet(delimiter=";").replace("1.0", "1,0"),
    "capitals": parsable().upper(),
    "title": "GPU jobs by JobID\n\n" + parsable(),
    "colours": parsable().replace("FAILED", "\x1b[31mFAILED\x1b[0m"),
}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(parsable(), "utf-16"), *((text, "utf-8") for text in FORMS.values())],
    ids=["utf-16", *FORMS],
)
def test_each_job_counts_once(tmp_path, text, encoding):
    (tmp_path / "jobs").write_text(text, encoding=encoding)
    result = answer(*OWN, tmp_path / "jobs")
    usage, (quote,) = result["sacct"], result["options"]
    assert [usage[f"{end}_gpu_hours"] for end in ("completed", "failed", "stopped", "running")] == [100, 30, 20, 10]
    assert [usage[count] for count in ("jobs", "steps", "other_jobs", "unreadable_rows")] == [4, 2, 2, 0]
    assert result["failed_share"] == pytest.approx(30 / 150)
    assert quote["utilisation"] == pytest.approx(160 / 480)
    assert quote["per_completed_job_usd"] == pytest.approx(150 * quote["per_used_gpu_hour_usd"])


def hours_of(folder, *rows):
    """Each row is a cluster, a state, the hour of its start and its length in hours, of job 1 on one GPU."""
    lines = [
        f"{name}|1|{state}|2024-02-28T{start:02}:00:00|{hours}:00:00|gres/gpu=1" for name, state, start, hours in rows
    ]
    (folder / "jobs").write_text("\n".join(["Cluster|JobID|State|Start|Elapsed|AllocTRES", *lines]))
    usage = answer(*OWN, folder / "jobs")["sacct"]
    return [usage[f"{end}_gpu_hours"] for end in ("completed", "stopped", "running")], usage["repeated_rows"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("other", "hours", "repeated"),
    [
        (("a", "COMPLETED", 5, 10), [10, 0, 0], 1),
        (("a", "RUNNING", 5, 4), [10, 0, 0], 1),
        # Cut by --truncate to periods that overlap.
        (("a", "RUNNING", 2, 6), [13, 0, 0], 1),
        (("a", "COMPLETED", 9, 6), [10, 0, 0], 1),
        # An earlier attempt, also across the hour in which the clocks go back.
        (("a", "REQUEUED", 0, 5), [10, 5, 0], 0),
        (("a", "REQUEUED", 0, 6), [10, 6, 0], 0),
        (("b", "COMPLETED", 5, 10), [20, 0, 0], 0),
    ],
)
def test_joined_exports_count_each_hour_once(tmp_path, order, other, hours, repeated):
    assert hours_of(tmp_path, *[("a", "COMPLETED", 5, 10), other][::order]) == (hours, repeated)


def test_the_end_stands_in_for_the_elapsed_time(tmp_path):
    text = (
        "JobID|State|Start|End|AllocTRES\n"
        "1|COMPLETED|2024-02-28T00:00:00|2024-02-29T01:00:00|gres/gpu=4\n"
        "2|CANCELLED by 5|None|2024-02-28T05:00:00|\n"
    )
    (tmp_path / "jobs").write_text(text)
    assert answer(*OWN, tmp_path / "jobs")["sacct"]["completed_gpu_hours"] == 100
    (tmp_path / "jobs").write_text(text + "3|RUNNING|2024-02-28T00:00:00|Unknown|gres/gpu=1\n")
    assert "job '3' has no End yet" in refusal(*OWN, tmp_path / "jobs")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (in_columns((12, 10, 10, 19, 10, 10)), "cut short"),
        (parsable().replace("AllocTRES", "ReqTRES"), "no column AllocTRES"),
        (parsable().replace("gres/gpu=8", "gres/gpu=800"), "said to have 10"),
        (parsable().replace("02-29T14", "02-30T14"), "job '6': Start"),
        (parsable().replace("RUNNING", "DONE"), "State is 'DONE'"),
        (parsable(","), "has commas"),
        (in_columns((5, 10, 10, 19, 10, 60)).replace("  2_7", "2_71+"), "JobID is '2_71+'"),
        ("".join(f"[12:00] {line}\n" for line in parsable().splitlines()), "no column JobID in '[12:00] JobID"),
        ("", "no heading"),
    ],
)
def test_mistakes_are_named(tmp_path, text, words):
    (tmp_path / "jobs").write_text(text)
    assert words in refusal(*OWN, tmp_path / "jobs")


@needs_shared
@pytest.mark.parametrize("name", ["sacct_all_fields.txt", "sacct_gpu_jobs.txt"])
def test_real_steps_count_only_through_their_job(tmp_path, name):
    sample = SHARED / "data/samples/slurm" / name
    assert "1 job step, 0 other jobs and 0 unreadable rows" in refusal(*OWN, sample)
    if "gpu" in name:
        heading, step = sample.read_text().splitlines()
        (tmp_path / "jobs").write_text("\n".join([heading, step.replace(".extern", ""), step]))
        assert answer(*OWN, tmp_path / "jobs")["sacct"]["running_gpu_hours"] == pytest.approx(93050 / 3600)
