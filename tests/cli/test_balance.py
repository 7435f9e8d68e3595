import csv
import random
from collections import Counter

import pytest
from driver import SHARED, answer, needs_shared, refusal, run

LOADS = [[900, 1250, 30, 4500, 20, 310, 75, 640], [5, 0, 2200, 1800, 410, 95, 12000, 7]]


def long_form(layers, row="{},{},{}", header="layer,expert,tokens"):
    rows = [row.format(layer, *pair) for layer, loads in enumerate(layers) for pair in enumerate(loads)]
    return "\n".join([header, *rows]) + "\n"


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "loads.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def imbalance(placement, loads):
    holders = Counter(expert for held in placement for expert in held)
    return (
        max(sum(loads[expert] / holders[expert] for expert in held) for held in placement) * len(placement) / sum(loads)
    )


def checked(path, layers, ep, spare, options=""):
    """The answer's layers, after each figure has been worked out again from the placement."""
    found = answer("balance", path, f"--ep {ep} --spare-slots {spare} {options}")["layers"]
    for layer, loads in zip(found, layers, strict=True):
        each, placement = len(loads) // ep, layer["placement"]
        start = [range(rank * each, (rank + 1) * each) for rank in range(ep)]
        assert sorted(expert for held in placement for expert in held[:each]) == list(range(len(loads)))
        assert all(len(set(held)) == len(held) <= each + spare for held in placement)
        assert layer["imbalance_before"] == pytest.approx(imbalance(start, loads))
        assert layer["imbalance_after"] == pytest.approx(imbalance(placement, loads))
        assert layer["experts_moved"] == sum(
            len(set(new) - set(old)) for new, old in zip(placement, start, strict=True)
        )
        assert layer["copies"] == sum(map(len, placement)) - len(loads)
    return found


def skewed():
    draw = random.Random(1)
    return [[round(1000 * draw.lognormvariate(0, 0.8)) for _ in range(64)] for _ in range(4)]


@pytest.mark.parametrize(("ep", "spare", "bound"), [(4, 0, 1.02), (16, 1, 1.05), (32, 1, 1.15), (64, 2, 1.15)])
def test_skewed_loads_are_levelled(saved, ep, spare, bound):
    found = checked(saved(long_form(skewed())), skewed(), ep, spare)
    assert max(layer["imbalance_after"] for layer in found) <= bound < max(layer["imbalance_before"] for layer in found)


@needs_shared
@pytest.mark.parametrize(("ep", "spare", "bound"), [(8, 0, 1.04), (16, 1, 1.05), (32, 1, 1.15)])
def test_olmoe_on_code(ep, spare, bound):
    path = SHARED / "data/samples/moe/olmoe_github_expert_counts.csv"
    layers = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        layers.setdefault(row["layer"], []).append(int(row["tokens"]))
    assert max(layer["imbalance_after"] for layer in checked(path, layers.values(), ep, spare)) <= bound


def test_each_move_must_earn_the_least_gain(saved):
    path, moved = saved(long_form(skewed())), []
    for gain in (0, 0.02, 10):
        found = checked(path, skewed(), 16, 1, f"--min-gain {gain}")
        for layer in found:
            assert layer["imbalance_before"] - layer["imbalance_after"] >= gain * layer["experts_moved"]
        moved.append(sum(layer["experts_moved"] for layer in found))
    assert moved[0] > moved[1] > moved[2] == 0


def test_even_and_idle_layers_stay(saved):
    for layer in answer("balance", saved(long_form([[7] * 4, [0] * 4])), "--ep 2 --spare-slots 1")["layers"]:
        assert (layer["imbalance_after"], layer["placement"]) == (1, [[0, 1], [2, 3]])


def test_the_table(saved):
    path = saved(long_form([[10, 2]]))
    assert "One expert alone has 1.67 times" in run("balance", path, "--ep 2").stdout
    rows = [line.split() for line in run("balance", path, "--ep 2 --spare-slots 1 --placement").stdout.splitlines()]
    assert ["0", "1.667", "1.000", "2", "2"] in rows
    assert rows[-2:] == [["0", "1.000", "0", "1"], ["1", "1.000", "1", "0"]]


NUMBERED = [[layer, *loads] for layer, loads in enumerate(LOADS)]
FORMS = {
    "bom and crlf": long_form(LOADS).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": long_form(LOADS).replace(",", "\t").encode("utf-16"),
    "joined, each with a mark": "".join("\ufeff" + lines([["layer", *range(8)], row]) for row in NUMBERED).encode(),
    "decimal commas": long_form(LOADS, "{};{};{},0", "Layer;Expert ID;TOKENS"),
    "grouped digits": long_form(LOADS, '"{}","{}","{:,}"'),
    "title, gaps and total": "Loads, run 7\n,,\n" + long_form(LOADS).replace("\n", "\n\n") + "Total,,24242\nA note\n",
    "other columns": long_form(LOADS, "{2},x,{1},{0}", "count,note,expert,layer"),
    "rows reversed": lines([["layer,expert,tokens"], *([row] for row in long_form(LOADS).split()[:0:-1])]),
    "steps add up": "".join(
        long_form(part, f"{step},{{}},{{}},{{}}", "step,layer,expert,tokens")
        for step, part in enumerate(
            [[[n // 3 for n in row] for row in LOADS], [[n - n // 3 for n in row] for row in LOADS]]
        )
    ),
    "long without header": long_form(LOADS, header=""),
    "wide": "Loads\n" + lines([["Layer", *(f"Expert {i}" for i in range(8))], *NUMBERED], ";"),
    "wide from 1": lines([["layer", *range(1, 9)], *NUMBERED]),
    "wide with totals": lines([["layer", *range(8), "Total"], *([*row, sum(row[1:])] for row in NUMBERED)]),
    "wide, reordered": lines([[*range(7, -1, -1), "layer", "Remarks"], *([*row[::-1], "ok"] for row in NUMBERED)]),
    "long in floats": long_form(LOADS, "{:e},{:e},{:e}"),
    "pandas": lines([["", *range(8)], *NUMBERED]),
    "pandas without index": lines([range(8), *LOADS]),
    "numpy": lines([[f"{load:.18e}" for load in loads] for loads in LOADS], " "),
    "row per expert": lines([["expert", 0, 1], *zip(range(8), *LOADS, strict=True)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(saved, form):
    assert [layer["layer"] for layer in checked(saved(FORMS[form]), LOADS, 4, 1)] == [0, 1]


REFUSED = {
    "has no loads": "layer,expert,tokens\n",
    "line 3: the load of expert 1 is '-4'": long_form([[1, -4]]),
    "line 2: the load of expert 0 is 'many'": long_form([["many", 1]]),
    "line 3: the load of expert 1 is missing": "layer,e0,e1\n0,1,2\n1,3\n",
    "line 4: layer '0' has expert 1 twice": long_form([[1, 2]]) + "0,1,5\n",
    "line 4: layer '1' has no load for expert 1": long_form([[1, 2], [3]]),
    "the column before expert 1 is headed ''": "layer,,1,2\n0,5,6,7\n",
    "line 2 has 4 cells": long_form([["1,5", 2]]),
    "line 1: no column holds the loads": long_form([[1, 2]], header="layer,expert,colour"),
    "may hold the loads; rename one": "layer,expert,tokens (prefill),tokens (decode)\n0,0,1,2\n0,1,3,4\n",
    "line 1: the load of expert 0 is 'nan'": "nan 2 9\n5 6 7\n",
    "line 1 names no expert": "name,price\na,2\n",
    "may hold loads or number the rows": lines(NUMBERED),
    "which may mean": "layer;0;1\n0;1.250;3\n",
    "line 2: this makes 1 layer of 2,000,000,000 experts": "layer,expert,tokens\n0,2000000000,1\n",
    "line 1026: this makes 1,025 layers": long_form([[1]] * 1025),
    "--ep is 2, but must divide the 3 experts": long_form([[1, 2, 3]]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_files_are_refused_with_the_cause(saved, words):
    message = refusal("balance", saved(REFUSED[words]), "--ep 2")
    assert words in message
    assert "loads.csv" in message
