"""What the library finds out about the machine, as CARAVAN_VERBOSE shows it."""

import os

import pytest

ETHERNET, INFINIBAND = 2, 3


def topology(play, ranks, algorithm="direct", **variables):
    job = play("world", [algorithm], ranks=ranks, **variables)
    assert job.code == 0, job.errors
    return next(line for line in job.errors.splitlines() if " among " in line).partition(" among ")[2]


def test_one_host_is_left_to_mpi(play):
    assert topology(play, [{}] * 3, "auto") == "3 ranks on 1 node is left to MPI"


def test_a_cluster_cuts_one_host_into_nodes_unless_labels_say_otherwise(play):
    assert topology(play, [{}] * 9, CARAVAN_CLUSTER="frontier") == "9 ranks on 2 nodes, 1 switch group and 4 rails"
    assert topology(play, [{"CARAVAN_NODE": "a"}] * 9, CARAVAN_CLUSTER="frontier") == "9 ranks on 1 node"


def test_slurm_names_the_switches_even_if_node_names_have_dots(play):
    addresses = ["top.left.a.site", "top.left.b.site", "top.right.c.site"]
    ranks = [{"CARAVAN_NODE": address, "SLURM_TOPOLOGY_ADDR": address} for address in addresses]
    found = topology(play, ranks, SLURM_TOPOLOGY_ADDR_PATTERN="switch.switch.node", CARAVAN_NIC="a")
    assert found == "3 ranks on 3 nodes, 2 switch groups and 1 rail"


def machine_xml(cores, nics_by_core):
    """A machine with a package for each core."""

    def part(kind, members, inside="", index=0):
        bits = sum(1 << core for core in members)
        mask = ",".join(f"{bits >> shift & 0xFFFFFFFF:#010x}" for shift in range(max(cores) // 32 * 32, -1, -32))
        sets = f'cpuset="{mask}" complete_cpuset="{mask}" nodeset="0x1" complete_nodeset="0x1"'
        return f'<object type="{kind}" os_index="{index}" {sets}>{inside}</object>'

    packages = ""
    for core, nics in zip(cores, nics_by_core, strict=True):
        devices = "".join(f'<object type="OSDev" name="{name}" osdev_type="{kind}"/>' for name, kind in nics.items())
        packages += part("Package", [core], part("PU", [core], index=core) + devices, core)
    return f'<topology version="2.0">{part("Machine", cores, part("NUMANode", cores) + packages)}</topology>'


@pytest.mark.parametrize(
    ("nics", "rails"),
    [
        ([{"mlx5_0": INFINIBAND}, {"mlx5_1": INFINIBAND}], "2 rails"),
        # The fast NICs have one name, so only the management ports could make two rails.
        ([{"eth0": ETHERNET, "ib": INFINIBAND}, {"eth1": ETHERNET, "ib": INFINIBAND}], "1 rail"),
        ([{"eth0": ETHERNET, "hsn0": ETHERNET}, {"eth0": ETHERNET, "hsn1": ETHERNET}], "2 rails"),
    ],
)
def test_each_rank_takes_the_fast_nic_beside_its_core(play, library, tmp_path, nics, rails):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2 or b"hwloc_topology_load" not in library.read_bytes():
        pytest.skip("needs two cores, and a library that was built with hwloc")
    (tmp_path / "machine.xml").write_text(machine_xml(cores, nics))
    ranks = [{"CARAVAN_NODE": node, "CORE": core} for node in "ab" for core in cores]
    found = topology(play, ranks, HWLOC_XMLFILE=tmp_path / "machine.xml", HWLOC_THISSYSTEM=1)
    assert found == f"4 ranks on 2 nodes, 1 switch group and {rails}"
