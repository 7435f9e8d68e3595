"""No price in another currency passes for dollars."""

import pytest
from driver import answer, refusal

CATALOG = "InstanceType,AcceleratorName,AcceleratorCount,{}\nbig,H200,8,{}\n"


@pytest.fixture
def sheet(tmp_path):
    def write(text):
        (tmp_path / "quotes.csv").write_text(text)
        return tmp_path / "quotes.csv"

    return write


def price(path, *options):
    (offer,) = answer("offers", path, *options)["offers"]
    return offer["node_price_per_hour_usd"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("gpu,price per hour\nH200,5 KES", "KES"),
        ("gpu,price per hour\nH200,5 Ft", "HUF"),
        ("gpu,price per hour\nH200,5 quetzales", "QUETZALES"),
        ("gpu,price per hour\nH200,5 \u043b\u0432", "\u043b\u0432"),
        ("gpu,price per hour\nH200,\u20b85", "\u20b8"),
        ("gpu,price per hour\nH200,RD$5", "RD$"),
        ("gpu,price per hour\nH200,5 $ CA", "CAD"),
        ("gpu,price per hour\nH200,$5 COP", "COP"),
        ("gpu,price (RON/h)\nH200,5", "RON"),
        ("gpu,price_kzt_per_hour\nH200,5", "KZT"),
        ("gpu,hourly price in pesos\nH200,$5", "PESO"),
        ("gpu,price (CAD/h)\nH200,$5", "CAD"),
        ("gpu,price per hour,currency\nH200,$5,MXN", "MXN"),
        ("gpu,price per hour,currency\nH200,5,Taka", "TAKA"),
        ("gpu,price,unit\nH200,5,EUR per hour", "EUR"),
        ("In Australian dollars\ngpu,price per hour\nH200,$5", "AUD"),
        ("All prices in MAD\ngpu,price per hour\nH200,5", "MAD"),
        ("# Prices in QAR\ngpu,price per hour\nH200,5", "QAR"),
        ("gpu,price per hour\nH200,5\nPrices are in euros, before tax", "EUR"),
    ],
)
def test_any_currency_needs_its_rate(sheet, text, code):
    assert f"--exchange-rate {code}=" in refusal("offers", sheet(text))
    assert price(sheet(text), f"--exchange-rate {code}=0.5") == 2.5


@pytest.mark.parametrize(
    "text",
    [
        "All AMD and NVIDIA GPUs in all regions\ngpu,price per hour\nH200,5",
        "gpu,all-in price per hour\nH200,5",
        "gpu,price per hour\nH200,ca. $5 (negotiable)",
        "gpu,price per hour\nH200,from 5 / hr excl. VAT",
        "gpu,price per hour\nH200,\u22485\u00a0/h",
        "gpu,GPU$/hr\nH200,5",
        "gpu,price (EUR/h)\nH200,$5",
        "gpu,hourly price (USD or EUR)\nH200,$5",
        "gpu,price per hour,currency\nH200,$5,-",
        "Billed in CAD\ngpu,price per hour\nH200,US$5",
    ],
)
def test_other_words_leave_dollars_alone(sheet, text):
    assert price(sheet(text)) == 5


@pytest.mark.parametrize(
    "text", ["gpu,hourly price in USD (from EUR)\nH200,5", "gpu,price per hour,currency\nH200,5,EUR/USD"]
)
def test_a_label_with_two_currencies_is_refused(sheet, text):
    assert "names both USD and EUR; leave only" in refusal("offers", sheet(text), "--exchange-rate EUR=2")


def test_a_row_that_contradicts_itself_is_refused(sheet):
    message = refusal("offers", sheet("gpu,price per hour,currency\nH200,$5,EUR"), "--exchange-rate EUR=2")
    assert "line 2: 'price per hour' is written in dollars, but the row's currency is 'EUR'" in message


def test_an_unknown_word_in_a_heading_is_pointed_out(sheet):
    path = sheet("gpu,price (kwacha/h)\nH200,5")
    (warning,) = answer("offers", path)["sources"]["warnings"]
    assert "taken to be in US dollars; if 'kwacha' is a currency" in warning
    assert price(path, "--exchange-rate kwacha=0.5") == 2.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CATALOG.format("Price (EUR)", 5), "'Price (EUR)' is in EUR"),
        (CATALOG.format("Price (per month)", 5), "another unit"),
        ("Prices in GBP\n" + CATALOG.format("Price", 5), "in GBP"),
        (CATALOG.format("Price,Currency", "5,SEK"), "its currency is 'SEK'"),
    ],
)
def test_a_catalog_is_in_dollars_by_the_hour(sheet, text, words):
    assert words in refusal("offers", sheet(text))
