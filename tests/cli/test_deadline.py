"""`rent --deadline`, against Python's calendar."""

import json
import math
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from driver import refusal, run

JOB = "rent qwen3-0.6b --tokens 1k --seq 128 --global-batch 8"
DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
# A rule and not a name, so that no database of zones is needed.
PARIS = "CET-1CEST,M3.5.0,M10.5.0/3"
YEAR = datetime.now(UTC).year + 2


class Typed:
    """A word of the command line that keeps its spaces."""

    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


@pytest.fixture
def rent(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", PARIS)
    (tmp_path / "quotes.csv").write_text("gpu,nodes,price per node hour\nH200,1,3\n")
    return JOB, "--offers", tmp_path / "quotes.csv", "--deadline"


def moment_and_now(rent, text):
    before = math.floor(time.time()) - 1
    found = json.loads(run(*rent, Typed(text), "--json", code=(0, 3)).stdout)
    moment = datetime.fromisoformat(found["deadline"])
    now = moment - timedelta(seconds=found["deadline_s"])
    assert before <= now.timestamp() <= time.time()
    return moment, now


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("01-08", "01-08T23:59:59+01:00"),
        ("01-08T17:00", "01-08T17:00:00+01:00"),
        ("07-08 17:00:30", "07-08T17:00:30+02:00"),
        ("07-08 at 5pm", "07-08T17:00:00+02:00"),
        ("07-08T17:00Z", "07-08T19:00:00+02:00"),
        ("01-08T17:00:00-08:00", "01-09T02:00:00+01:00"),
    ],
)
def test_a_date_is_in_local_time(rent, text, meant):
    assert moment_and_now(rent, f"{YEAR}-{text}")[0].isoformat() == f"{YEAR}-{meant}"


@pytest.fixture
def noon(rent, monkeypatch):
    """A zone in which it is now past noon, so that no day ends during a test."""
    hours = 12 - datetime.now(UTC).hour
    monkeypatch.setenv("TZ", f"LOC{-hours}")
    return datetime.now(timezone(timedelta(hours=hours))).replace(hour=12, minute=0, second=0, microsecond=0)


@pytest.mark.parametrize("ahead", [0, 1, 6])
def test_a_weekday_is_the_next_one_to_its_end(rent, noon, ahead):
    day = noon + timedelta(days=ahead)
    assert moment_and_now(rent, DAYS[day.weekday()].title())[0] == day.replace(hour=23, minute=59, second=59)


def test_days_take_an_hour(rent, noon):
    assert moment_and_now(rent, "tomorrow 9:30am")[0] == noon + timedelta(hours=21.5)
    assert moment_and_now(rent, "today 18:00")[0] == noon + timedelta(hours=6)
    assert moment_and_now(rent, f"{DAYS[noon.weekday()][:3]} 11:00")[0] == noon + timedelta(days=7, hours=-1)


def test_the_answer_says_what_was_meant(rent):
    weekday = DAYS[datetime(YEAR, 1, 8, tzinfo=UTC).weekday()].title()
    assert f"The deadline is {weekday} {YEAR}-01-08 17:00 CET, " in run(*rent, f"{YEAR}-01-08T17:00").stdout
    assert "The deadline is 3.00 d from now." in run(*rent, "3d").stdout
    found = json.loads(run(*rent, Typed("2 weeks"), "--json").stdout)
    assert (found["deadline_s"], found["deadline"]) == (14 * 86400, None)


def test_a_moment_binds(rent, noon):
    run(*rent, "today")
    late = json.loads(run(*rent, "today --experiments 100 --json", code=3).stdout)
    assert late["rejected"][0]["reason"] == "deadline"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2020-01-08", "Wednesday 2020-01-08 23:59 CET has passed"),
        ("9999-01-08", "100 years"),
        ("0", "above zero"),
        *((text, "a day such as friday") for text in (f"{YEAR}-02-30", "01/08/2030", "next friday", "friday 25:00")),
        *((text, "a day such as friday") for text in ("friday 5", "month", "3m", "1 day 2 hours")),
    ],
)
def test_what_is_unclear_is_refused(rent, text, words):
    message = refusal(*rent, Typed(text))
    assert f"--deadline is '{text}'" in message
    assert words in message
