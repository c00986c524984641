"""Ranks find each other with no setting, however their hosts are named and numbered."""

import re
import threading

import pytest
from jobs import MIB, SECONDS, all_reduce, perf, ranks, ranks_by_host, succeed
from shaped_hosts import Cluster, Host


def carriers(host: Host, *nics: str) -> list[str]:
    """Those that carried a good share of all_reduce's 4 MiB each way."""
    return [nic for nic in nics if min(host.traffic(nic)) > MIB]


def test_a_host_name_that_resolves_to_loopback(cluster: Cluster) -> None:
    first, second = cluster.add_hosts(2)
    first.knows({"node0": "127.0.1.1", "node1": "10.0.0.2"})
    second.knows({"node0": "10.0.0.1", "node1": "127.0.1.1"})
    homes = [first, second, first, second]
    all_reduce(cluster, homes, RINGLET_ROOT="", MASTER_ADDR="node0", MASTER_PORT="7000")


def test_a_name_that_resolves_only_later(cluster: Cluster) -> None:
    hosts = cluster.add_hosts(2)
    (cluster.folder / "nsswitch.conf").write_text("hosts: files\n")
    for host in hosts:
        host.shell(f"mount --bind {cluster.folder}/nsswitch.conf /etc/nsswitch.conf")
    publisher = threading.Timer(1, hosts[1].knows, [{"service": "10.0.0.1"}])
    publisher.start()
    all_reduce(cluster, hosts, RINGLET_ROOT="service:7000")
    publisher.join()
    (done,) = cluster.run(
        ranks(hosts, ["topo"], RINGLET_ROOT="typo:1", RINGLET_TIMEOUT="0.2")[1:], SECONDS
    )
    assert 'cannot resolve the host "typo"' in done.stderr


def test_equal_host_names(cluster: Cluster) -> None:
    first, second = cluster.add_hosts(2)
    second.shell("hostname node0")
    homes = [first, second, second, first]
    done = succeed(cluster, ranks(homes, ["topo", "--json"]))
    assert ranks_by_host(done[0].stdout) == [[0, 3], [1, 2]]
    all_reduce(cluster, homes)


def test_cloned_hosts_that_claim_one_identity(cluster: Cluster) -> None:
    """The identity is the boot's id and the number of the network namespace. Here both are one."""
    first, second = cluster.add_hosts(2)
    same = cluster.folder / "namespaces"
    same.mkdir()
    (same / "net").touch()
    disguise = ["sh", "-ec", f'mount --bind {same} /proc/$$/task/$$/ns; exec "$@"', "sh"]
    outputs = []
    for words in (["topo", "--json"], perf("all_reduce", "1M")):
        processes = ranks([first, second, second, first], words)
        for process in processes:
            process.words = [*disguise, *process.words]
        outputs.append(succeed(cluster, processes)[0].stdout)
    assert ranks_by_host(outputs[0]) == [[0, 3], [1, 2]]
    assert carriers(first, "eth0") == ["eth0"]


# The second name does not give the bridge away, and it comes before eth0.
@pytest.mark.parametrize("bridge", ["docker0", "pods0"])
def test_one_bridge_address_on_every_host(cluster: Cluster, bridge: str) -> None:
    hosts = [cluster.add_host(f"node{index}") for index in range(3)]
    for index, host in enumerate(hosts):
        host.plug(bridge, "172.17.0.1/16", network=f"own{index}")
        host.plug("eth0", f"10.0.0.{index + 1}/24")
    all_reduce(cluster, hosts)
    assert [carriers(host, bridge, "eth0") for host in hosts] == [["eth0"]] * 3


def test_ipv6_only(cluster: Cluster) -> None:
    hosts = [cluster.add_host(f"node{index}") for index in range(2)]
    for index, host in enumerate(hosts):
        host.plug("eth0", f"fd00::{index + 1}/64")
        host.shell("ip address delete 127.0.0.1/8 dev lo")
    all_reduce(cluster, hosts * 2, RINGLET_ROOT="[fd00::1]:7000")


def test_mixed_families(cluster: Cluster) -> None:
    """Each pair of hosts has just one family in common."""
    addresses = [
        ["10.0.0.1/24", "fd00::1/64"],
        ["10.0.0.2/24", "fd01::2/64"],
        ["fd00::3/64", "fd01::3/64"],
    ]
    hosts = [cluster.add_host(f"node{index}") for index in range(3)]
    for host, own in zip(hosts, addresses, strict=True):
        host.plug("eth0", *own)
        host.names.write_text("10.0.0.1 node0\nfd00::1 node0\n")
    all_reduce(cluster, hosts, RINGLET_ROOT="node0:7000")


@pytest.mark.parametrize(("family", "nic"), [("ipv4", "eth0"), ("ipv6", "eth1")])
def test_the_family_setting(cluster: Cluster, family: str, nic: str) -> None:
    hosts = cluster.add_hosts(2)
    for index, host in enumerate(hosts):
        host.plug("eth1", f"fd00::{index + 1}/64")
        host.names.write_text("10.0.0.1 node0\nfd00::1 node0\n")
    all_reduce(cluster, hosts, RINGLET_ROOT="node0:7000", RINGLET_SOCKET_FAMILY=family)
    assert carriers(hosts[0], "eth0", "eth1") == [nic]


def test_a_failure_lists_each_address_and_why(cluster: Cluster) -> None:
    """Both reach the root by eth0, but offer only addresses that the other cannot use."""
    hosts = cluster.add_hosts(2)
    for index, host in enumerate(hosts):
        own = ["172.17.0.1/16", f"10.{index + 1}.0.1/24"]
        host.plug("data0", *own, network=f"own{index}")
    processes = ranks(hosts, perf("all_reduce", "8"), RINGLET_SOCKET_IFNAME="data")
    for done in cluster.run(processes, SECONDS):
        assert done.returncode == 1
        reasons = re.findall(r"([\d.]+):\d+: ([^;\n]+)", done.stderr)
        assert len(reasons) == 2, done.stderr
        (bridge, refused), (island, unreachable) = sorted(reasons, reverse=True)
        assert (bridge, island) in [("172.17.0.1", "10.1.0.1"), ("172.17.0.1", "10.2.0.1")]
        assert "refused" in refused
        assert "unreachable" in unreachable


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("eth1", ["eth1", "eth10"]),
        ("=eth1", ["eth1"]),
        ("=eth0,eth10", ["eth0", "eth10"]),
        ("^eth1", ["eth0"]),
        ("^=eth1", ["eth0", "eth10"]),
    ],
)
def test_the_interface_setting(cluster: Cluster, names: str, expected: list[str]) -> None:
    hosts = cluster.add_hosts(2, nics=2)
    for index, host in enumerate(hosts):
        host.plug("eth10", f"10.0.10.{index + 1}/24")
    all_reduce(cluster, hosts, RINGLET_SOCKET_IFNAME=names)
    assert carriers(hosts[0], "eth0", "eth1", "eth10") == expected


def test_an_interface_setting_that_takes_none(cluster: Cluster) -> None:
    processes = ranks(cluster.add_hosts(2), ["topo"], RINGLET_SOCKET_IFNAME="ib")
    for done in cluster.run(processes, SECONDS):
        assert done.returncode == 2
        assert "takes none of this host's interfaces: eth0, lo" in done.stderr


@pytest.mark.parametrize("sockets", ["", "3"])
def test_two_nics_share_the_data(cluster: Cluster, sockets: str) -> None:
    hosts = cluster.add_hosts(2, nics=2)
    all_reduce(cluster, hosts, RINGLET_TCP_SOCKETS=sockets)
    for nic in ("eth0", "eth1"):
        for count in hosts[0].traffic(nic):
            assert 2.7 * MIB < count < 3.6 * MIB


@pytest.mark.parametrize("dead", ["eth0", "eth1"])
def test_a_dead_path_is_left_out(cluster: Cluster, dead: str) -> None:
    hosts = cluster.add_hosts(2, nics=2)
    cluster.switch.shell(f"ip link set {hosts[1].port(dead)} nomaster")
    alive, root = ("eth1", "10.0.1.1:7000") if dead == "eth0" else ("eth0", "10.0.0.1:7000")
    done = all_reduce(cluster, hosts, RINGLET_ROOT=root, RINGLET_LOG="info")
    assert carriers(hosts[0], "eth0", "eth1") == [alive]
    assert "does without the path" in done[0].stderr + done[1].stderr
