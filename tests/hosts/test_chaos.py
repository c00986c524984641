"""Resets, black holes and lost NICs, which no call may notice.

TEST_CHAOS_ROUNDS sets the number of faults, and prints how long the calls took to move again (with
pytest -s). TEST_SEED is the first job's seed, TEST_CHAOS_JOBS says how many jobs run at once, and
TEST_CHAOS_FAULT names one kind of fault to keep to.
"""

import os
import random
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import MIB
from shaped_hosts import Cluster, Host
from traffic import (
    CAN_ENCRYPT,
    ENCRYPTED,
    Traffic,
    connections,
    filter_at_switch,
    needs_nft,
    traffic,
)

ROUNDS_PER_JOB = 10


def reset(cluster: Cluster, host: Host, job: Traffic, dice: random.Random) -> float:
    """Of one connection, or of all the host's at once, control connections included."""
    ports = dice.choice([None, dice.choice(connections(host) or [None])])
    which = f"sport = :{ports[0]} and dport = :{ports[1]}" if ports else ""
    host.shell(f"ss -tnK state established {which}")
    return job.await_calls(8)


def black_hole(cluster: Cluster, host: Host, job: Traffic, dice: random.Random) -> float:
    """The switch drops a few connections' packets for good, one way or both."""
    found = connections(host)
    for own, other in dice.sample(found, min(len(found), 3)):
        for source, target in dice.sample([(own, other), (other, own)], dice.randint(1, 2)):
            filter_at_switch(cluster, f"tcp sport {source} tcp dport {target} drop")
    return job.await_calls(8)


def lost_nic(cluster: Cluster, host: Host, job: Traffic, dice: random.Random) -> float:
    """Its cable is pulled, or it is taken down, or the switch ignores it."""
    nic = dice.choice(["eth0", "eth1"])
    place, device, off, on = dice.choice(
        [
            (cluster.switch, host.port(nic), "down", "up"),
            (host, nic, "down", "up"),
            (cluster.switch, host.port(nic), "nomaster", f"master to-{nic}"),
        ]
    )
    place.shell(f"ip link set {device} {off}")
    seconds = job.await_calls(8)
    place.shell(f"ip link set {device} {on}")
    return seconds


FAULTS = [
    fault
    for fault in (reset, black_hole, lost_nic)
    if os.environ.get("TEST_CHAOS_FAULT", fault.__name__) == fault.__name__
]


def play(seed: int) -> list[tuple[str, float]]:
    dice = random.Random(seed)
    with Cluster() as cluster:
        hosts = cluster.add_hosts(dice.choice([2, 3]), nics=2)
        homes = hosts + dice.sample(hosts, dice.randint(0, 1))
        settings = {"RINGLET_TCP_SOCKETS": dice.choice(["1", "2"])}
        settings |= ENCRYPTED if CAN_ENCRYPT and seed % 3 == 0 else {}
        with traffic(homes, seed, **settings) as job:
            faults = dice.choices(FAULTS, k=ROUNDS_PER_JOB)
            times = [
                (fault.__name__, fault(cluster, dice.choice(hosts), job, dice)) for fault in faults
            ]
            logs = job.finish()
    assert not any("died" in log for log in logs), (seed, logs)
    return times


@needs_nft
@pytest.mark.usefixtures("cluster")
def test_no_call_fails_and_no_value_is_wrong() -> None:
    first = int(os.environ.get("TEST_SEED", "0"))
    jobs = int(os.environ.get("TEST_CHAOS_ROUNDS", "40")) // ROUNDS_PER_JOB
    times = defaultdict(list)
    with ThreadPoolExecutor(int(os.environ.get("TEST_CHAOS_JOBS", "4"))) as pool:
        for rounds in pool.map(play, range(first, first + jobs)):
            for fault, seconds in rounds:
                times[fault].append(seconds)
    assert sum(map(len, times.values())) == jobs * ROUNDS_PER_JOB
    for fault, seconds in times.items():
        median, longest = statistics.median(seconds), max(seconds)
        print(f"{fault}: {len(seconds)} rounds, median {median:.2f} s, longest {longest:.2f} s")


def test_traffic_leaves_a_lost_nic_with_one_warning_and_returns(cluster: Cluster) -> None:
    near, far = cluster.add_hosts(2, nics=2)
    with traffic([near, far]) as job:
        job.await_calls(200)
        cluster.switch.shell(f"ip link set {far.port('eth1')} nomaster")
        job.await_calls(200)
        cluster.switch.shell(f"ip link set {far.port('eth1')} master to-eth1")
        before, deadline = near.traffic("eth1")[1], time.monotonic() + 60
        assert before > MIB
        while near.traffic("eth1")[1] < before + MIB:
            assert time.monotonic() < deadline, job.logs()
            job.await_calls(20)
        logs = job.finish()
    assert any(logs)
    for own, other, log in zip((1, 2), (2, 1), logs, strict=True):
        warning = f"the path from 10.0.1.{own} to 10.0.1.{other} failed"
        assert [warning in line for line in log.splitlines()] in ([], [True]), log


def test_an_outage_that_is_shorter_than_the_peer_timeout_fails_nothing(cluster: Cluster) -> None:
    hosts = cluster.add_hosts(3)
    with traffic(hosts) as job:
        hosts[2].shell("ip link set eth0 down; ss -tnK state established")
        time.sleep(1.5)
        hosts[2].shell("ip link set eth0 up")
        job.await_calls(20)
        job.finish()
