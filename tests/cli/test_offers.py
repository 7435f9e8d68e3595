"""Catalogs that programs write, and where they are found."""

import csv
import functools
import http.server
import os
import threading

import pytest
from driver import SHARED, answer, needs_shared, refusal, run

HEADER = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone"
SAMPLES = SHARED / "data/samples/catalog"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "home"


def write(folder, *rows, header=HEADER, end="\n"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vms.csv").write_bytes(end.join([header, *rows, ""]).encode())
    return folder


def row(instance, gpu="H200", count=8, price=30, spot="", info="", region="r", zone="", cpus=96):
    return f"{instance},{gpu},{count},{cpus},{8 * cpus},{info},{price},{spot},{region},{zone}"


def gpu_info(size, total):
    return f"\"{{'Gpus': [{{'Count': 8, 'MemoryInfo': {{'SizeInMiB': {size}}}}}], 'TotalGpuMemoryInMiB': {total}}}\""


class Listed:
    def __init__(self, *words):
        found = answer("offers", *words)
        self.offers = [offer | found["machines"][offer["machine"]] for offer in found["offers"]]
        self.prices = {(o["instance"], o["market"]): o["node_price_per_hour_usd"] for o in self.offers}
        self.chips = {o["instance"]: o["chip"] for o in self.offers}
        self.files = found["sources"]["files"]
        self.skipped = {entry["reason"]: entry for file in self.files for entry in file["skipped"]}
        self.warnings = "\n".join(found["sources"]["warnings"])


def test_columns_are_found_by_name(tmp_path):
    header = "Region,SpotPrice,Price,AcceleratorCount,AcceleratorName,InstanceType"
    found = Listed(write(tmp_path / "runpod", "CA,1.5,4,1.0,H200,one", header=header, end="\r\n"))
    assert found.prices == {("one", "spot"): 1.5, ("one", "on-demand"): 4}
    assert {(o["provider"], o["region"]) for o in found.offers} == {("runpod", "CA")}
    assert "RunPod took spot out" in found.warnings


@pytest.mark.parametrize(
    ("gpu", "info", "chip"),
    [
        ("A100", gpu_info(81920, 655360), "a100-sxm-80g"),
        ("A100", gpu_info(40960, 327680), "a100-sxm-40g"),
        ("A100", gpu_info(655360, 655360), "a100-sxm-80g"),
        ("A100", gpu_info(327680, 327680), "a100-sxm-40g"),
        ("A100", gpu_info(81920, 81920), "a100-sxm-80g"),
        ("A100", gpu_info(80, 640), "a100-sxm-80g"),
        ("A100", gpu_info(81920, 655360).strip('"'), "a100-sxm-80g"),
        ("A100-80GB", gpu_info(0, 0), "a100-sxm-80g"),
        ("A100-80GB", "A100-80GB", "a100-sxm-80g"),
        ("H200", gpu_info(144384, 1155072), "h200-sxm"),
    ],
)
def test_gpu_memory_in_every_catalog_s_way(tmp_path, gpu, info, chip):
    (offer,) = Listed(write(tmp_path / "cloud", row("sxm", gpu, info=info))).offers
    assert (offer["chip"], offer["node_price_per_hour_usd"]) == (chip, 30)
    assert offer["gpu_memory_bytes"] < 144384 * 2**20


def test_the_instance_tells_the_form_and_the_network(tmp_path):
    names = ["gpu_8x_h100_sxm5", "gpu_8x_h100_pcie", "p5.48xlarge", "big"]
    found = Listed(write(tmp_path / "cloud", *(row(name, "H100") for name in names)))
    assert [found.chips[name] for name in names] == ["h100-sxm", "h100-pcie", "h100-sxm", "h100-pcie"]
    by_name = {o["instance"]: o for o in found.offers}
    assert (by_name["p5.48xlarge"]["network_bytes_per_s"], by_name["p5.48xlarge"]["assumed"]) == (400e9, [])
    assert by_name["big"]["network_bytes_per_s"] == 1.25e9
    variant, network = by_name["big"]["assumed"]
    assert "variant is not stated" in variant
    assert "network is not stated" in network


def test_no_price_is_never_free(tmp_path):
    rows = [row("blank"), row("zero", spot="0.00"), row("spot", price="", spot=9), row("none", price=0, spot=0)]
    found = Listed(write(tmp_path / "cloud", *rows, row("same", spot=30), row("dear", spot=31)))
    assert found.prices == {
        **{(name, "on-demand"): 30 for name in ("blank", "zero", "same", "dear")},
        **{(name, "spot"): price for name, price in [("spot", 9), ("same", 30), ("dear", 31)]},
    }
    assert "spot costs more than on-demand in 1 row" in found.warnings


def test_each_market_takes_its_cheapest_zone(tmp_path):
    found = Listed(write(tmp_path / "cloud", row("x", spot=9, zone="a"), row("x", price=29, spot=10, zone="b")))
    assert [(o["zone"], o["node_price_per_hour_usd"]) for o in found.offers] == [("a", 9), ("b", 29)]


def test_skipped_rows_are_counted_and_explained(tmp_path):
    bad = {
        "no GPU is named": row("cpu", "", ""),
        "unknown GPU": row("new", "Z9000"),
        "a part of a GPU": row("slice", "A10", 0.167),
        "negative": row("minus", price=-1),
        "price of zero": row("free", price=0),
        "cannot be read": row("text", price="ask"),
        "whole number": row("many", count=1000),
    }
    found = Listed(write(tmp_path / "cloud", row("good"), *bad.values(), *bad.values()))
    assert list(found.chips) == ["good"]
    assert (found.files[0]["rows"], found.files[0]["skipped_rows"]) == (15, 14)
    for line, words in enumerate(bad, start=3):
        (entry,) = (entry for reason, entry in found.skipped.items() if words in reason)
        assert entry["rows"] == 2
        assert f"vms.csv, line {line}:" in entry["example"]


def test_azure_s_extra_field_and_nameless_gpus(tmp_path):
    header = "InstanceType,AcceleratorName,AcceleratorCount,Generation,Price,SpotPrice,Region"
    rows = [
        "Standard_NC12s_v3,V100,2,V1,V2,6,,r",
        "Standard_ND96is_MI300X_v5,,,V2,48,,r",
        "Standard_ND128isr_NDR_GB200_v6,,,V2,108,,r",
    ]
    found = Listed(write(tmp_path / "azure", *rows, header=header))
    assert [(o["chip"], o["gpus_per_node"], o["node_price_per_hour_usd"]) for o in found.offers] == [
        ("gb200", 4, 108),
        ("mi300x", 8, 48),
        ("v100-sxm-16g", 2, 6),
    ]


def test_google_s_hosts_and_gpus_are_added_within_a_zone(tmp_path):
    rows = [
        row("a3-highgpu-8g", "", "", 10, 4, zone="a"),
        row("a3-highgpu-8g", "", "", 1, 1, zone="hosts-only"),
        row("", "H100", 8, 33, 30, zone="a"),
        row("", "H100", 8, 32, 2, zone="gpus-only"),
        row("a3-megagpu-8g", "", "", 11, "", zone="a"),
        row("", "H100-MEGA", 8, 82, 34, zone="a"),
        row("a4-highgpu-8g", "", "", 0.0, 0.0, zone="a"),
        row("", "B200", 8, 90, 35, zone="a"),
    ]
    found = Listed(write(tmp_path / "gcp", *rows))
    assert found.prices == {
        ("a3-highgpu-8g", "on-demand"): 43,
        ("a3-highgpu-8g", "spot"): 34,
        ("a3-megagpu-8g", "on-demand"): 93,
        ("a4-highgpu-8g", "on-demand"): 90,
        ("a4-highgpu-8g", "spot"): 35,
    }
    assert set(found.skipped) == {"a host that no GPUs go with", "GPUs without a priced host in their zone"}
    assert "under half of H100-MEGA" in found.warnings
    assert "a4-highgpu-8g is listed at 0" in found.warnings


def test_a_host_for_any_gpu_is_named_with_them(tmp_path):
    hosts = [row(f"n1-highmem-{cpus}", "", "", cpus / 8, cpus=cpus) for cpus in (4, 8, 16)]
    found = Listed(write(tmp_path / "gcp", *hosts, row("", "T4", 2, 0.75), row("", "V100", 1, 2.5)))
    assert found.prices == {("n1-highmem-8+2xT4", "on-demand"): 1.75, ("n1-highmem-8+1xV100", "on-demand"): 3.5}


def test_gpuhunt(tmp_path):
    path = tmp_path / "cloud.csv"
    path.write_text(
        "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot,disk_size,gpu_vendor,flags\n"
        "p4de.24xlarge,r,27.45,96,1152.0,8,A100,80.0,False,,nvidia,\n"
        "p4de.24xlarge,r,12.5,96,1152.0,8,A100,80.0,True,,nvidia,\n"
        "booked,r,5,96,1152.0,8,H100,80.0,False,,nvidia,gcp-dws-calendar-mode\n"
        "cpu,r,0.1,2,8.0,0,,,False,,,\n"
    )
    found = Listed(path)
    assert found.prices == {("p4de.24xlarge", "on-demand"): 27.45, ("p4de.24xlarge", "spot"): 12.5}
    assert {(o["provider"], o["chip"]) for o in found.offers} == {("cloud", "a100-sxm-80g")}
    assert set(found.skipped) == {"must be booked for fixed dates", "no GPU is named"}


def test_refuses_paths_without_offers(tmp_path):
    assert "missing.csv" in refusal("offers", tmp_path / "missing.csv")
    assert "holds no .csv" in refusal("offers", tmp_path)
    assert "price of zero" in refusal("offers", write(tmp_path / "cloud", row("free", price=0)))


def test_without_catalogs_the_examples_are_labelled():
    found = Listed()
    assert all(o["provider"].startswith("example-") for o in found.offers)
    assert "example prices" in found.warnings


def test_skypilot_s_folder_gives_each_provider_s_newest_catalog(home):
    catalogs = home / ".sky/catalogs"
    for version in (5, 6, 7, 8):
        write(catalogs / f"v{version}/aws", row("new", price=10 * version))
    os.utime(write(catalogs / "v6/lambda", row("old")) / "vms.csv", (0, 0))
    (catalogs / "v8/aws/images.csv").write_text("Tag,Region,ImageId\na,b,c\n")
    found = Listed()
    assert found.prices == {("new", "on-demand"): 80, ("old", "on-demand"): 30}
    assert [file["age_s"] > 1e9 for file in found.files] == [True, False]
    assert found.warnings == ""


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for the public catalogs."""

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 32

    folder = tmp_path / "served"
    with Server(("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("CARAVAN_CATALOG_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_refresh_keeps_the_old_copy_where_it_fails(served, home):
    for provider in ("aws", "azure", "lambda"):
        write(served / provider, row(provider))
    assert set(Listed("--refresh").prices.values()) == {30}
    write(served / "aws", row("aws", price=25))
    (served / "azure/vms.csv").write_text("<html>Please sign in</html>")
    (served / "lambda/vms.csv").unlink()

    found = Listed("--refresh")
    assert {name: price for (name, _), price in found.prices.items()} == {"aws": 25, "azure": 30, "lambda": 30}
    assert "could not refresh azure (what came is not a catalog" in found.warnings
    assert any("lambda" in line and "404" in line for line in found.warnings.splitlines())
    assert Listed().prices == found.prices
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["vms.csv"] * 3


def test_refresh_fails_if_there_is_no_catalog_at_all(served, monkeypatch):
    assert "404" in run("offers --refresh", code=1).stderr
    monkeypatch.setenv("CARAVAN_CATALOG_URL", os.environ["CARAVAN_CATALOG_URL"].replace("//", "//me:secret@"))
    assert "secret" not in run("offers --refresh", code=1).stderr


@pytest.mark.parametrize(
    ("reply", "words"),
    [((302, {"Location": "/again"}, b""), "redirects"), ((200, {"Content-Length": 99}, [b"a,b"]), "partial file")],
)
def test_refresh_gives_up_an_answer_without_an_end(hub, monkeypatch, reply, words):
    monkeypatch.setenv("CARAVAN_CATALOG_URL", hub.url)
    hub.override = lambda _: reply
    assert words in run("offers --refresh", code=1).stderr


def sample_rows(provider):
    with (SAMPLES / provider / "vms.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def price_of(cells, spot):
    return float(cells["SpotPrice" if spot else "Price"] or 0)


@needs_shared
@pytest.mark.parametrize("provider", ["aws", "azure", "lambda", "nebius", "runpod", "vast"])
def test_samples_give_the_prices_that_python_reads(provider):
    found = Listed(SAMPLES / provider)
    rows = sample_rows(provider)
    known = [cells for cells in rows if cells["InstanceType"] in found.chips]
    expected = {}
    for cells in known:
        for spot in (False, True):
            if price := price_of(cells, spot):
                key = (cells["InstanceType"], cells["Region"].strip(), spot)
                expected[key] = min(price, expected.get(key, price))
    assert {(o["instance"], o["region"], o["spot"]): o["node_price_per_hour_usd"] for o in found.offers} == expected
    assert len(found.offers) == len(expected)
    priced = sum(price_of(cells, False) + price_of(cells, True) > 0 for cells in known)
    assert (found.files[0]["rows"], found.files[0]["skipped_rows"]) == (len(rows), len(rows) - priced)
    for cells in rows:
        assert cells in known or not cells["AcceleratorName"].startswith(("A100", "H100", "H200", "B200"))


@needs_shared
def test_google_s_sample_gives_the_sums_that_python_reads():
    offers = Listed(SAMPLES / "gcp").offers
    rows = {
        (
            cells["AvailabilityZone"],
            cells["InstanceType"] or (cells["AcceleratorName"], cells["AcceleratorCount"]),
        ): cells
        for cells in sample_rows("gcp")
    }
    for offer in offers:
        parts = offer["instance"].partition("+")[0], (offer["accelerator"], str(offer["gpus_per_node"]))
        total = sum(price_of(rows[offer["zone"], part], offer["spot"]) for part in parts)
        assert offer["node_price_per_hour_usd"] == pytest.approx(total)
    assert len({(o["instance"], o["region"], o["spot"]) for o in offers}) == len(offers)
    assert {"A100", "A100-80GB", "H100", "H100-MEGA", "B200"} <= {o["accelerator"] for o in offers}
