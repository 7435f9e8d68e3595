"""`ways`, against `inference`, `plan` and its own straight lines."""

import itertools

import pytest
from driver import answer, run
from pages import parse

WAYS = "ways qwen3-32b --smaller qwen3-8b --cluster dgx-h100 --gpu-price 3"


@pytest.fixture(scope="module")
def ways():
    return {each["way"]: each for each in answer(WAYS)["options"]}


@pytest.mark.parametrize(("way", "model", "context"), [("retrieval", "qwen3-32b", 6144), ("smaller", "qwen3-8b", 2048)])
def test_a_request_costs_what_inference_says(ways, way, model, context):
    served = answer("inference", model, "--cluster dgx-h100 --gpu-price 3 --time-per-token 50ms --context", context)
    assert ways[way]["cost_per_request_usd"] == pytest.approx(served["cost_per_request_usd"])


def test_training_costs_what_plan_says_and_a_teacher_its_forward_pass(ways):
    way = ways["pretraining"]
    planned = answer(
        "plan qwen3-8b --cluster dgx-h100 --gpu-price 3 --gpus", way["training_gpus"], "--tokens", way["trained_tokens"]
    )
    assert way["training_cost_usd"] == pytest.approx(planned["plans"][0]["run"]["cost_usd"], rel=0.1)
    each = {
        name: ways[name]["training_cost_usd"] / ways[name]["trained_tokens"] for name in ("distilling", "pretraining")
    }
    assert each["distilling"] / each["pretraining"] == pytest.approx(1 + 32 / 8 / 3, rel=0.25)


@pytest.mark.parametrize("only", ["", "--only retrieval,distilling,pretraining"])
def test_the_cheapest_changes_where_it_says(only):
    stretches = answer(WAYS, only)["cheapest"]
    assert len(stretches) > 1
    for before, after in itertools.pairwise(stretches):
        for times, expected in ((0.99, before), (1.01, after)):
            assert (
                answer(WAYS, only, "--requests", round(times * after["from_requests"]))["options"][0]["way"]
                == expected["way"]
            )


def test_training_goes_past_gpus_that_need_offloading():
    way = answer("ways gpt-oss-120b --smaller gpt-oss-20b --cluster dgx-h100 --only smaller")["options"][0]
    planned = answer("plan gpt-oss-20b --cluster dgx-h100 --gpus 8 --global-batch 8 --tokens 100M")["plans"][0]
    assert way["training_cost_usd"] < 1.15 * planned["run"]["cost_usd"]


def test_a_way_that_is_not_possible_says_why():
    assert "provides for" in answer(WAYS, "--retrieved-tokens 64k --only retrieval", code=3)["rejected"][0]["reason"]


def test_the_page_has_a_chart_and_leaves_quality_to_the_user(tmp_path):
    run("ways qwen3-30b-a3b --cluster dgx-h100 --html", tmp_path / "page.html")
    page = parse((tmp_path / "page.html").read_text())
    assert page.sections["volume"].all("svg")
    assert len(page.sections["options"].rows) == 5
    assert "yours to measure" in page.text
