"""Which fabric, which device, and which variables."""

import pickle
from pathlib import Path

import pytest
from aircask.base.errors import AircaskError, InputError
from aircask.formats.options import FabricRequest
from aircask.host import sysfs
from aircask.host.network import ipv4_addresses
from aircask.plan.fabric import rank_network

from tests.support.networks import KINDS, Node, plan, two_nodes, values, with_cray_libfabric


def device_of(made, rank=0, numa=(0,)):
    return rank_network(made, "node1", rank, numa).device


@pytest.mark.parametrize("kind", KINDS)
def test_auto_takes_the_fast_fabric_or_refuses(tmp_path, kind):
    equip, fabric, fault = KINDS[kind]
    nodes = two_nodes(tmp_path, lambda node: with_cray_libfabric(equip(node)))
    if fault:
        with pytest.raises(AircaskError, match=f"{fabric} fabric is present but unusable") as error:
            plan(nodes)
        assert fault in error.value.message
        assert "administrator" in error.value.fix
    else:
        assert plan(nodes).name == fabric
    assert plan(nodes, fabric="tcp").name == "tcp"
    assert plan({"node1": nodes["node1"]}).name == "shm"


@pytest.mark.parametrize(
    ("kind", "provider", "pml", "selected", "counter", "bytes_per_count"),
    [
        ("efa", "efa", "cm", "FI_EFA_IFACE=rdmap0s31", "ports/1/hw_counters/tx_bytes", 1),
        ("second-port", None, "ucx", "UCX_NET_DEVICES=mlx5_0:2", "2/counters/port_xmit_data", 4),
        ("roce", "verbs;ofi_rxm", "cm", "FI_VERBS_DEVICE_NAME=mlx5_0", "port_xmit_data", 4),
        ("soft-roce", "verbs;ofi_rxm", "cm", "FI_VERBS_DEVICE_NAME=rxe0", "sent_pkts", 4096),
        ("slingshot", "cxi", "cm", "FI_CXI_DEVICE_NAME=cxi0", "hni_sts_tx_ok_octets", 1),
        ("ethernet", None, "ob1", "OMPI_MCA_btl_tcp_if_include=eth0", "statistics/tx_bytes", 1),
    ],
)
def test_what_the_proof_will_expect(
    tmp_path, kind, provider, pml, selected, counter, bytes_per_count
):
    made = plan(two_nodes(tmp_path, lambda node: with_cray_libfabric(KINDS[kind][0](node))))
    rank = rank_network(pickle.loads(pickle.dumps(made)), "node2", 0, [0])
    fabric = made.description
    assert (made.provider, fabric.pml, fabric.locks_memory) == (provider, pml, pml != "ob1")
    assert selected in [f"{setting.name}={setting.value}" for setting in rank.settings]
    assert rank.counter.startswith(str(tmp_path / "node2")) and rank.counter.endswith(counter)
    assert rank.bytes_per_count == bytes_per_count
    assert values(made.settings).get("FI_UNIVERSE_SIZE") == ("8" if kind == "soft-roce" else None)


def test_where_windows_use_tcp_the_plan_says_so(tmp_path):
    made = plan(two_nodes(tmp_path, Node.soft_roce), netstack="image")
    assert made.notes == ("messages use verbs, but one-sided windows (MPI_Put, MPI_Get) use TCP",)
    rank = rank_network(made, "node1", 0, [0])
    assert values(rank.settings)["OMPI_MCA_btl_tcp_if_include"] == "eth0"


@pytest.mark.parametrize("fabric", ["efa", "infiniband", "verbs", "slingshot"])
def test_a_named_fabric_must_be_there_on_one_node_too(tmp_path, fabric):
    with pytest.raises(AircaskError, match=f"no {fabric} adapter on node1"):
        plan({"node1": Node(tmp_path)}, fabric=fabric)


def test_verbs_may_be_asked_of_infiniband_but_not_of_efa(tmp_path):
    nodes = two_nodes(tmp_path, lambda node: node.efa().mellanox())
    made = plan(nodes, fabric="verbs")
    assert [device.name for device in made.devices["node1"]] == ["mlx5_0"]


def test_a_refusal_offers_another_fast_fabric_before_tcp(tmp_path):
    with pytest.raises(AircaskError, match="use --fabric infiniband"):
        plan(two_nodes(tmp_path, lambda node: node.efa(state="DOWN").mellanox()))


def test_a_device_node_must_open(tmp_path):
    nodes = two_nodes(tmp_path, Node.efa)
    nodes["node2"].remove("dev/infiniband/uverbs0").write("dev/infiniband/uverbs0/folder")
    with pytest.raises(AircaskError, match=r"unusable on node2: .* does not open for reading"):
        plan(nodes)


def test_the_odd_node_is_named(tmp_path):
    nodes = {f"n{i}": Node(tmp_path / str(i), i) for i in (1, 2, 3)}
    nodes["n2"].efa()
    nodes["n3"].efa()
    with pytest.raises(AircaskError, match="on n1, the best fabric is tcp; but on n2, n3") as error:
        plan(nodes)
    assert "--exclude=n1)" in error.value.fix


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({"fabric": "omnipath"}, "Choose auto, efa"),
        ({"fabric": "shm"}, "cannot join 2 nodes"),
        ({"netstack": "mine"}, "Choose auto, host, image"),
        ({"ethernet": "both"}, "Choose single, split, stripe"),
        ({"netstack": "image", "host_prefix": "/opt"}, "Leave one of the two out"),
        ({"interfaces": ("eth0",)}, "no working efa adapter 'eth0'"),
        ({"fabric": "tcp", "interfaces": ("ib0",)}, r"no interface 'ib0'.*eth0 \(10.0.0.1/24\)"),
        ({"fabric": "tcp", "interfaces": ("eth0", "lo")}, "split or stripe"),
        ({"fabric": "tcp", "ethernet": "stripe", "netstack": "host"}, "cannot stripe"),
    ],
)
def test_bad_requests(tmp_path, wishes, message):
    with pytest.raises(InputError, match=message):
        plan(two_nodes(tmp_path, Node.efa), **wishes)


def test_each_rank_takes_the_nearest_adapter_and_equals_share(tmp_path):
    def equip(node):
        node.efa("a", numa=0).efa("b", numa=0).efa("c", numa=3).efa("dead", "DOWN", numa=1)
        for number, row in enumerate(["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"]):
            node.write(f"sys/devices/system/node/node{number}/distance", row)

    made = plan(two_nodes(tmp_path, equip))
    found = {home: [device_of(made, rank, [home]) for rank in range(4)] for home in range(4)}
    assert found == {0: [*"abab"], 1: [*"abab"], 2: [*"cccc"], 3: [*"cccc"]}
    assert [device_of(made, rank, [0, 3]) for rank in range(3)] == [*"abc"]
    assert [device_of(made, rank, []) for rank in range(3)] == [*"abc"]


def test_adapters_can_be_named(tmp_path):
    nodes = two_nodes(tmp_path, lambda node: node.mellanox("mlx5_0").mellanox("mlx5_1"))
    assert device_of(plan(nodes, interfaces=("mlx5_1",))) == "mlx5_1"


@pytest.mark.parametrize(
    ("extra", "chosen"),
    [
        ({"name": "eth1", "address": "10.1.0.{}/24", "speed": 100000}, "eth1"),
        ({"name": "eth1", "address": "10.1.0.{}/24", "mtu": 9000}, "eth1"),
        ({"name": "eno1", "address": "10.1.0.{}/24"}, "eth0"),
        ({"name": "eth1", "address": "10.1.0.{}/24", "speed": 100000, "state": "down"}, "eth0"),
        ({"name": "eth1", "address": "", "speed": 100000}, "eth0"),
        ({"name": "eth1", "address": "10.{}.0.1/24", "speed": 100000}, "eth0"),
        ({"name": "eth1", "address": "192.168.122.1/24", "speed": 100000}, "eth0"),
        ({"name": "eth1", "address": "169.254.0.{}/16", "speed": 100000}, "eth0"),
        ({"name": "docker0", "address": "172.17.0.{}/16", "speed": 100000}, "eth0"),
    ],
)
def test_the_interface_is_the_fastest_that_joins_all_nodes(tmp_path, extra, chosen):
    nodes = two_nodes(tmp_path)
    for number, node in enumerate(nodes.values(), 1):
        node.interface(**extra | {"address": extra["address"].format(number)})
    assert device_of(plan(nodes)) == chosen


def test_in_a_routed_network_each_node_takes_its_default_route(tmp_path):
    nodes = two_nodes(tmp_path, lambda node: node.interface("eth0", None))
    nodes["node1"].interface("a", "10.9.0.1/24").interface("ens5", "10.1.0.1/24", default=True)
    nodes["node2"].interface("ens6", "10.2.0.1/24", default=True)
    made = plan(nodes)
    assert [rank_network(made, name, 0, [0]).device for name in nodes] == ["ens5", "ens6"]


def test_loopback_serves_one_node_only(tmp_path):
    nodes = two_nodes(tmp_path, lambda node: node.interface("eth0", None))
    assert device_of(plan({"node1": nodes["node1"]}, fabric="tcp")) == "lo"
    with pytest.raises(AircaskError, match="node1 has no interface that is up"):
        plan(nodes)


@pytest.fixture
def two_interfaces(tmp_path):
    nodes = two_nodes(tmp_path)
    for number, node in enumerate(nodes.values(), 1):
        node.interface("eth1", f"10.1.0.{number}/24")
        node.interface("slow", f"10.2.0.{number}/24", speed=1000)
    return nodes


def test_split_and_stripe(two_interfaces):
    split = plan(two_interfaces, ethernet="split")
    assert [device_of(split, rank) for rank in range(4)] == ["eth0", "eth1"] * 2
    striped = rank_network(plan(two_interfaces, ethernet="stripe"), "node1", 1, [0])
    assert values(striped.settings) == {"OMPI_MCA_btl_tcp_if_include": "eth0,eth1"}
    assert striped.bytes_per_count >= 2
    assert device_of(plan(two_interfaces, interfaces=("10.2.0.0/16",))) == "slow"


def test_split_needs_two_interfaces(tmp_path):
    with pytest.raises(AircaskError, match="node1 has only eth0"):
        plan(two_nodes(tmp_path), ethernet="split")


@pytest.mark.parametrize(
    ("name", "value", "used", "noted"),
    [
        ("OMPI_MCA_btl_tcp_if_include", "slow", "slow", False),
        ("OMPI_MCA_btl_tcp_if_include", "eth1,slow", "eth1,slow", False),
        ("OMPI_MCA_btl_tcp_if_include", "ib0", "eth0", True),
        ("OMPI_MCA_btl_tcp_if_include", "lo", "eth0", True),
        ("OMPI_MCA_btl_tcp_if_exclude", "lo,eth0", "eth1", True),
    ],
)
def test_inherited_interfaces(two_interfaces, name, value, used, noted):
    made = plan(two_interfaces, environ={name: value})
    assert rank_network(made, "node1", 0, [0]).settings[0].value == used
    assert bool(made.notes) == noted


@pytest.mark.parametrize(
    ("kind", "name", "inherited", "final"),
    [
        ("efa", "FI_PROVIDER", "tcp", "efa"),
        ("efa", "FI_PROVIDER", "efa", "efa"),
        ("efa", "OMPI_MCA_pml", "ob1", "^ucx"),
        ("efa", "OMPI_MCA_mtl_ofi_provider_exclude", "shm", None),
        ("efa", "OMPI_MCA_mtl_ofi_provider_include", "tcp", None),
        ("efa", "FI_EFA_MTU_SIZE", "8928", None),
        ("efa", "FI_EFA_USE_DEVICE_RDMA", "1", None),
        ("efa", "FI_EFA_USE_DEVICE_RDMA", "0", "0"),
        ("efa", "FI_EFA_USE_HUGE_PAGE", "0", "0"),
        ("efa", "FI_EFA_IFACE", "", "rdmap0s31"),
        ("efa", "FI_LOG_LEVEL", "info", "info"),
        ("infiniband", "OMPI_MCA_pml", "cm", "ucx"),
        ("infiniband", "OMPI_MCA_coll", "^hcoll,ucc", "^hcoll,ucc"),
        ("infiniband", "UCX_TLS", "tcp,sm,self", "^tcp"),
        ("infiniband", "UCX_TLS", "cuda,sm", "^tcp"),
        ("infiniband", "UCX_TLS", "^ib", "^tcp"),
        ("infiniband", "UCX_TLS", "dc_x,sm,self", "dc_x,sm,self"),
        ("infiniband", "UCX_TLS", "^xpmem,dc", "^xpmem,dc"),
        ("infiniband", "UCX_NET_DEVICES", "eth0", "mlx5_0:1"),
        ("infiniband", "UCX_NET_DEVICES", "mlx5_0:1", "mlx5_0:1"),
        ("infiniband", "UCX_RNDV_THRESH", "16k", "16k"),
        ("soft-roce", "FI_UNIVERSE_SIZE", "16", "16"),
        ("ethernet", "OMPI_MCA_btl", "self,openib", "self,vader,tcp"),
        ("ethernet", "OMPI_MCA_coll_tuned_use_dynamic_rules", "1", "1"),
    ],
)
def test_inherited_values_are_kept_unless_they_break_the_plan(
    tmp_path, kind, name, inherited, final
):
    made = plan(two_nodes(tmp_path, KINDS[kind][0]), environ={name: inherited})
    settings = made.settings + rank_network(made, "node1", 0, [0]).settings
    assert values(settings).get(name, inherited) == final
    reported = any(note.startswith(f"inherited {name}={inherited} is") for note in made.notes)
    assert reported == (final != inherited)


def test_an_inherited_list_of_adapters_stays_a_list(tmp_path):
    nodes = two_nodes(tmp_path, lambda node: node.mellanox("a").mellanox("b").mellanox("c"))
    rank = rank_network(plan(nodes, environ={"UCX_NET_DEVICES": "b:1,c:1"}), "node1", 0, [0])
    assert (rank.device, values(rank.settings)) == ("b", {"UCX_NET_DEVICES": "b:1,c:1"})


def test_libraries_are_read_only_when_they_may_be_used(tmp_path):
    node = Node(tmp_path).libfabric()
    assert node.read().stacks == {}
    assert list(node.efa().read().stacks) == ["efa"]
    assert node.read(alone=True).stacks == node.read(FabricRequest(netstack="image")).stacks == {}


def test_addresses_come_from_the_kernel():
    assert ipv4_addresses("lo") == ("127.0.0.1/8",)
    assert ipv4_addresses("no-such-name") == ()


def test_slingshots_counter_is_read_without_its_time(tmp_path):
    (counter,) = Node(tmp_path).slingshot().read().adapters[0].counters.values()
    assert sysfs.number(Path(counter)) == 4096
