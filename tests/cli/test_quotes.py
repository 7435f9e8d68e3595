"""Sheets of quotes, as people type and save them."""

import csv
import io
import json

import pytest
from driver import answer, refusal, run

CLEAN = """provider,gpu,gpus per node,region,price per node hour
Acme,H100 SXM,8,Oslo,19.92
Bolt,L40S,4,Paris,3.5
"""
HOUR = 3600
MONTH = 730 * HOUR


@pytest.fixture
def sheet(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "quotes.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def offers(path, *options):
    found = answer("offers", path, *options)
    return [offer | found["machines"][offer["machine"]] for offer in found["offers"]]


def prices(path, *options):
    return {offer["provider"]: offer["node_price_per_hour_usd"] for offer in offers(path, *options)}


def test_reads_a_clean_sheet(sheet):
    keys = ("provider", "instance", "region", "market", "chip", "gpus_per_node", "node_price_per_hour_usd")
    assert [tuple(offer[key] for key in keys) for offer in offers(sheet(CLEAN))] == [
        ("Acme", "8x H100 SXM", "Oslo", "on-demand", "h100-sxm", 8, 19.92),
        ("Bolt", "4x L40S", "Paris", "on-demand", "l40s", 4, 3.5),
    ]


SEMICOLONS = CLEAN.replace(",", ";")
UNTIDY = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("19.92", '"19,92"').replace("3.5", '"3,5"'),
    "signs": CLEAN.replace("19.92", "$19.92").replace("3.5", "US$ 3.50"),
    "signs behind": SEMICOLONS.replace("19.92", "19,92\u00a0$").replace("3.5", "3,50 USD"),
    "title": "GPU quotes, prices in USD\n\n" + CLEAN,
    "padded title": "Quotes for Q3 2026;;;;\n;;;;\n" + SEMICOLONS,
    "capitals": CLEAN.replace(CLEAN.splitlines()[0], CLEAN.splitlines()[0].upper()),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "remark": CLEAN + "Prices exclude tax\n",
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_sheet_equals_the_clean_one(sheet, kind):
    assert offers(sheet(UNTIDY[kind])) == offers(sheet(CLEAN))


@pytest.mark.parametrize(
    "headings",
    [
        "Vendor,GPU Model,GPU Count,Price per GPU-hour",
        "supplier,gpu_type,gpus_per_node,usd_per_gpu_hour",
        "Cloud,Accelerator,# GPUs,$/GPU/hr",
        "Provider,GpuName,NumGPUs,PricePerGPUHour",
        "Company,GPUs,Qty,Hourly rate (per GPU)",
        "PROVIDER,GPU,GPUS/NODE,PRICE (USD/GPU/H)",
        "provider,accelerator_name,accelerator_count,cost_per_gpu_hr",
    ],
)
def test_headings_may_be_worded_freely(sheet, headings):
    assert prices(sheet(f"{headings}\nAcme,H200,8,2.5\n")) == {"Acme": 20}


@pytest.mark.parametrize(
    ("headings", "cells", "hourly"),
    [
        ("price per node month", '"$14,600.00"', 20),
        ("price per node month", '"$14,600"', 20),
        ("monthly price per GPU", "1825", 20),
        ("price per node day", "480", 20),
        ("price per node year", "175200", 20),
        ("price", "$2.50/GPU/hr", 20),
        ("price,unit", "1825,per GPU per month", 20),
        ("price per GPU hour,price per node month", "2.5,14600", 20),
        ("storage price,price per node hour", "0.1,20", 20),
    ],
)
def test_prices_become_dollars_for_a_node_and_an_hour(sheet, headings, cells, hourly):
    assert prices(sheet(f"provider,gpu,gpus,{headings}\nAcme,H200,8,{cells}\n")) == {"Acme": pytest.approx(hourly)}


@pytest.mark.parametrize("command", ["offers", "rent qwen3-8b --tokens 1B --offers"])
@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("price", "H200,8,3.1"),
        ("hourly rate", "H200,4,14"),
        ("8-GPU price per hour", "H200,8,24"),
        ("GPU or node price per hour", "H200,8,24"),
        ("price per GPU", "H200,8,1900"),
        ("monthly price per GPU (24 h)", "H200,8,1900"),
        ("price", "RTX 4090,1,9"),
        ("price", "H100 SXM,1,0.04"),
    ],
)
def test_a_price_whose_unit_is_ambiguous_is_refused(sheet, command, heading, row):
    message = refusal(command, sheet(f"gpu,gpus,{heading}\n{row}\n"))
    assert all(word in message for word in ["line 2", heading, "ambiguous", "price per GPU hour"]), message


@pytest.mark.parametrize(
    ("headings", "cells"),
    [("price per node hour,spot price", "20,1.5"), ("price per GPU hour,monthly price", ",14000")],
)
def test_a_column_borrows_no_unit_that_cannot_be_its_own(sheet, headings, cells):
    assert "ambiguous" in refusal("offers", sheet(f"gpu,gpus,{headings}\nH200,8,{cells}\n"))


@pytest.mark.parametrize(
    ("heading", "cells", "hourly"),
    [
        ("price", "1,2.5", 2.5),
        ("price per GPU", "8,2.5", 20),
        ("hourly price per GPU (monthly billing)", "8,2.5", 20),
        ("price per GPU hour (8-GPU node)", "8,2.5", 20),
        ("hourly price per 8-GPU server", "8,20", 20),
        ("price per GPU node hour", "8,20", 20),
        ("price per node month (24 h a day)", "8,14600", 20),
    ],
)
def test_a_unit_that_can_be_read_only_one_way_is_read(sheet, heading, cells, hourly):
    assert prices(sheet(f"provider,gpu,gpus,{heading}\nAcme,H200,{cells}\n")) == {"Acme": pytest.approx(hourly)}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize(
    ("separator", "note"),
    [(",", "fast; cheap"), (",", "a; b; c; d; e; f; g"), (",", "a | b"), (",", "a\tb"), (";", "a, b, c, d, e, f, g")],
)
def test_notes_may_hold_another_separator(sheet, quoting, separator, note):
    text = io.StringIO()
    heading, *rows = (line.split(",") for line in CLEAN.splitlines())
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([[*heading, "notes"], *([*r, note] for r in rows)])
    assert prices(sheet(text.getvalue())) == {"Acme": 19.92, "Bolt": 3.5}


@pytest.mark.parametrize("command", ["offers", "rent tiny-moe --tokens 1M --global-batch 8 --offers"])
@pytest.mark.parametrize("form", ["", "--csv", "--json"])
def test_a_cell_cannot_steer_the_terminal(sheet, command, form):
    name = "Ac\x1b]0;title\x07\x1b[2J\x9b31m\x08\x7fme"
    done = run(command, sheet(CLEAN.replace("Acme", name)), form)
    assert "title" in done.stdout
    assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b\x08\x7f")
    if form == "--json":
        assert json.dumps(name) in json.dumps(json.loads(done.stdout))


@pytest.mark.parametrize(
    ("name", "chip", "gpus"),
    [
        ("8x NVIDIA H100 80GB HBM3", "h100-sxm", 8),
        ("h100 pcie x4", "h100-pcie", 4),
        ("8\u00d7A100-SXM4-80GB", "a100-sxm-80g", 8),
        ("GeForce RTX 4090", "rtx4090", 1),
        ("A10 GPU", "a10", 1),
        ("8 x AMD Instinct MI300X", "mi300x", 8),
    ],
)
def test_names_of_gpus(sheet, name, chip, gpus):
    (offer,) = offers(sheet(f"gpu,price per gpu hour\n{name},2\n"))
    assert (offer["chip"], offer["gpus_per_node"], offer["node_price_per_hour_usd"]) == (chip, gpus, 2 * gpus)


@pytest.mark.parametrize(
    ("text", "gigabits"),
    [("8x400G InfiniBand", 3200), ("3.2 Tb/s", 3200), ("100 GbE", 100), ("4x NDR", 1600), ("", 10)],
)
def test_networks(sheet, text, gigabits):
    (offer,) = offers(sheet(f"gpu,gpus,network,price per node hour\nH200,8,{text},20\n"))
    assert offer["network_bytes_per_s"] == pytest.approx(gigabits * 1e9 / 8)
    assert any("network" in phrase for phrase in offer["assumed"]) == (text == "")


def test_markets_and_commitments(sheet):
    path = sheet(
        "provider,gpu,gpus,market,commitment,nodes,price per node hour\n"
        "a,H200,8,On-Demand,none,,24\nb,H200,8,Spot,,,12\nc,H200,8,,6 months,16,18\n"
        "d,H200,8,reserved 1 year,,,16\ne,H200,8,reserved,3yr,,14\nf,H200,8,,month-to-month,,22\n"
    )
    assert {o["provider"]: (o["market"], o["commitment_s"], o["nodes_available"]) for o in offers(path)} == {
        "a": ("on-demand", None, None),
        "b": ("spot", None, None),
        "c": ("reserved", 6 * MONTH, 16),
        "d": ("reserved", 12 * MONTH, None),
        "e": ("reserved", 36 * MONTH, None),
        "f": ("reserved", MONTH, None),
    }


@pytest.mark.parametrize("heading", ["commitment", "market"])
def test_a_term_is_read_one_way_or_refused(sheet, heading):
    def quoting(term):
        return sheet(f'gpu,{heading},price per hour\nH200,"reserved {term}",5\n')

    for term in ("1 year, paid monthly", "12 months, billed yearly", "1 year (12 months)", "12 months, 1 month notice"):
        assert offers(quoting(term))[0]["commitment_s"] == 12 * MONTH
    message = refusal("offers", quoting("1 year 6 months"))
    assert all(word in message for word in ["line 2", heading, "such as"]), message


def test_a_column_for_each_market(sheet):
    path = sheet("gpu,on-demand $/h,spot $/h,reserved $/h,term (months)\nH200,4,1,3,12\n")
    assert [(o["market"], o["node_price_per_hour_usd"], o["commitment_s"]) for o in offers(path)] == [
        ("spot", 1, None),
        ("reserved", 3, 12 * MONTH),
        ("on-demand", 4, None),
    ]


def test_later_columns_have_the_first_one_s_unit(sheet):
    path = sheet("gpu,gpus,EUR per GPU month,Spot,1-year reserved\nH200,8,2920,730,2190\n")
    found = {offer["market"]: offer["node_price_per_hour_usd"] for offer in offers(path, "--exchange-rate EUR=2")}
    assert found == {"on-demand": 64, "spot": 16, "reserved": 48}


def test_a_reservation_s_unit_is_not_lent_to_spot(sheet):
    path = sheet("gpu,gpus,3 yr price per node month,spot price,price per GPU hour\nH200,8,7300,1,2\n")
    found = {offer["market"]: offer["node_price_per_hour_usd"] for offer in offers(path)}
    assert found == {"on-demand": 16, "spot": 8, "reserved": 10}


def test_a_spot_column_may_hold_answers(sheet):
    path = sheet("provider,gpu,price per hour,spot\na,H200,2,1\nb,H200,3,yes\nc,H200,4,0\n")
    assert [(o["spot"], o["node_price_per_hour_usd"]) for o in offers(path)] == [(True, 2), (True, 3), (False, 4)]


def test_an_unclear_answer_is_not_taken_for_no(sheet):
    assert offers(sheet("gpu,price per hour,spot\nH200,2,WAHR\n"))[0]["spot"]
    assert "'Spot' is 'kyll\u00e4', but must be yes or no" in refusal(
        "offers", sheet("gpu,price,Spot\nH200,2,kyll\u00e4\n")
    )
    hunted = "instance_name,location,price,gpu_count,gpu_name,spot\nbig,east,4,8,H200,{}\n"
    assert offers(sheet(hunted.format("Yes")))[0]["spot"]
    assert "spot is 'maybe'" in refusal("offers", sheet(hunted.format("maybe")))


def test_a_bare_decimal_comma_does_not_shift_a_catalog_s_cells(sheet):
    path = sheet("InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice\nbig,H200,8,30,5,12\n")
    assert "more cells than there are headings" in refusal("offers", path)


def test_a_term_in_a_heading_is_not_the_price_s_period(sheet):
    path = sheet("gpu,on-demand $/h,1-year reserved $/h,3 yr price per month\nH200,4,3,1460\n")
    assert [(o["market"], o["node_price_per_hour_usd"], o["commitment_s"]) for o in offers(path)] == [
        ("reserved", 2, 36 * MONTH),
        ("reserved", 3, 12 * MONTH),
        ("on-demand", 4, None),
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("provider;gpu;price per hour\nAcme;H200;2,50 \u20ac\n", "utf-8"),
        ("provider;gpu;price per hour\nAcme;H200;2,50 \u20ac\n", "cp1252"),
        ("provider,gpu,price (EUR/h)\nAcme,H200,2.5\n", "utf-16"),
        ("provider,gpu,price per hour,currency\nAcme,H200,2.5,eur\n", "utf-8"),
        ("All in euros\nprovider,gpu,price per hour\nAcme,H200,2.5\n", "utf-8"),
    ],
)
def test_another_currency_needs_its_rate(sheet, text, encoding):
    path = sheet(text, encoding)
    assert "--exchange-rate EUR=" in refusal("offers", path)
    assert prices(path, "--exchange-rate eur=1.2") == {"Acme": pytest.approx(3)}


def test_mixed_currencies_are_named(sheet):
    path = sheet("provider,gpu,price per hour\na,H200,$2\nb,H200,\u20ac2\nc,H200,\u00a32\n")
    assert "mixes currencies: EUR (line 3), GBP (line 4), USD (line 2)" in refusal("offers", path)
    assert "GBP=" in refusal("offers", path, "--exchange-rate EUR=1.1")
    assert prices(path, "--exchange-rate EUR=1.1 GBP=1.3") == pytest.approx({"a": 2, "b": 2.2, "c": 2.6})


@pytest.mark.parametrize("rate", ["EUR", "EUR=", "EUR=0", "EUR=-1", "EUR=nan", "EUR=1,08", "=1"])
def test_refuses_a_bad_rate(sheet, rate):
    assert rate in refusal("offers", sheet(CLEAN), "--exchange-rate", rate)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("8,,-2.5", ["-2.5", "negative"]),
        ("8,,-$2.50", ["-2.50", "negative"]),
        ("8,,($2.50)", ["2.50", "negative"]),
        ("8,,2-3", ["2-3", "price"]),
        ("8,,17k", ["17k", "price"]),
        ("8,,2,5", ["more cells"]),
        ("eight,,20", ["eight", "gpus"]),
        ("8,6,20", ["commitment", "unit"]),
    ],
)
def test_a_wrong_cell_is_named(sheet, cells, words):
    message = refusal("offers", sheet(f"gpu,gpus,commitment,price per node hour\nH200,8,,20\nH200,{cells}\n"))
    assert all(word in message for word in ["quotes.csv, line 3", *words]), message


def test_rows_without_an_offer_are_counted_and_named(sheet):
    path = sheet(CLEAN + "Cirrus,Z9000,8,Rome,5\nDune,H200,8,Rome,0\nEddy,H200,8,Rome,TBD\n")
    assert prices(path) == {"Acme": 19.92, "Bolt": 3.5}
    text = run("offers", path).stdout
    assert "5 rows, 3 skipped" in text
    assert any("unknown GPU" in line and "Z9000" in line and "line 4" in line for line in text.splitlines())
    assert "2  no price, or a price of zero" in text
    assert "Z9000" in run("offers", path, "--csv").stderr


def test_a_price_that_is_left_out_beside_another_is_named(sheet):
    path = sheet("gpu,price per node hour,spot price\nH200,\uff12\uff14,21\nH100,20,15\n")
    assert sorted(offer["node_price_per_hour_usd"] for offer in offers(path)) == [15, 20, 21]
    assert "line 2: 'price per node hour' is '\uff12\uff14', which is no price" in run("offers", path, "--csv").stderr


def test_a_markdown_table(sheet):
    heading, *rows = (f"| {line.replace(',', ' | ')} |" for line in CLEAN.splitlines())
    assert prices(sheet("\n".join([heading, "|---|:--|--:|---|---|", *rows]))) == {"Acme": 19.92, "Bolt": 3.5}


@pytest.mark.parametrize(("period", "price"), [("month", "17.500"), ("hour", '"2,125"')])
def test_a_price_that_is_absurd_by_its_mark_is_refused(sheet, period, price):
    assert "for a GPU and an hour" in refusal("offers", sheet(f"gpu,gpus,price per node {period}\nH200,8,{price}\n"))
    assert prices(sheet(CLEAN.replace("19.92", "19.925")))["Acme"] == 19.925


def test_a_sheet_without_offers_says_why(sheet):
    assert "Z9000" in refusal("offers", sheet("gpu,price\nZ9000,5\n"))
    assert "cents" in refusal("offers", sheet("gpu,price (cents per hour)\nH200,250\n"))
    assert "row of headings" in refusal("offers", sheet("name,age\nx,5\n"))


def test_a_formula_stays_text(sheet):
    text = run("offers", sheet(CLEAN.replace("Acme", "=1+1")), "--csv").stdout
    assert next(csv.DictReader(text.splitlines()))["provider"] == "'=1+1"
