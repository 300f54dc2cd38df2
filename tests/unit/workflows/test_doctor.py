"""The doctor's findings on made-up machines."""

from aircask.host.network import Interface, NodeNetwork
from aircask.workflows.doctor.examine import check_mtu, check_shared_memory, check_tcp

from tests.support.runtimes import set_sysctl


def test_only_tcp_settings_that_fall_short_are_named(tmp_path):
    set_sysctl(tmp_path, "net.core.somaxconn", 4096)
    assert check_tcp(tmp_path).status == "ok"
    set_sysctl(tmp_path, "net.ipv4.tcp_rmem", "4096\t131072\t6291456")
    assert "`sysctl -w net.ipv4.tcp_rmem='4096 87380 16777216'`" in check_tcp(tmp_path).fix


def test_the_mtu_of_the_interface_in_use():
    jumbo = Interface("eth0", True, ("10.0.0.1/24",), mtu=9001, default_route=True)
    small = Interface("eth1", True, ("10.0.1.1/24",), mtu=1500)
    network = NodeNetwork(interfaces=(jumbo, small))
    assert check_mtu(network, []).status == "ok"
    for named in ("eth1", "10.0.1.0/24"):
        assert "ip link set eth1 mtu 9000" in check_mtu(network, [named]).fix


def test_shared_memory(tmp_path):
    assert check_shared_memory(1, tmp_path / "absent").status == "fail"
    assert check_shared_memory(10**9, tmp_path).status == "warn"
