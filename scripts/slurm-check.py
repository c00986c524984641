#!/usr/bin/env python3
"""Trains the example by srun, under a real Slurm whose two nodes are network namespaces.

It needs root, Debian's slurmctld, slurmd and slurm-client, and a Python with Ringlet and PyTorch:

    build/venv/bin/python scripts/slurm-check.py
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "bench"))

from shaped_hosts import TOOLS, Cluster, Host, NoNamespacesError, Process  # noqa: E402

SECONDS = 300
# The nodes reach nothing but each other, so they need no authentication.
CONFIGURATION = """
ClusterName=check
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=node[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def start(cluster: Cluster, host: Host, daemon: str, variables: dict[str, str]) -> Path:
    path = cluster.folder / f"{daemon}-{cluster.hosts.index(host)}.log"
    log = cluster.enter_context(path.open("w"))
    child = subprocess.Popen([*host.enter, daemon, "-D"], env=variables, stdout=log, stderr=log)
    cluster.enter_context(child)
    cluster.callback(child.kill)
    return path


def train(cluster: Cluster) -> dict[str, object]:
    hosts = cluster.add_hosts(2)
    configuration, results = cluster.folder / "slurm.conf", cluster.folder / "results.json"
    configuration.write_text(CONFIGURATION.format(folder=cluster.folder))
    variables = {name: value for name, value in os.environ.items() if "SOCKET_IFNAME" not in name}
    variables |= TOOLS | {"SLURM_CONF": str(configuration), "OMP_NUM_THREADS": "1"}
    logs = [start(cluster, hosts[0], "slurmctld", variables)]
    logs += [start(cluster, host, "slurmd", variables) for host in hosts]
    ringlet = ROOT / os.environ.get("TEST_BUILD_DIR", "build/release") / "src/cli/ringlet"
    words = ["srun", "--nodes=2", "--ntasks=4", str(ringlet), "run", sys.executable]
    words += [str(ROOT / "examples/train_digits.py"), "--epochs=2", f"--json={results}"]
    with contextlib.suppress(subprocess.TimeoutExpired):
        (done,) = cluster.run([Process(hosts[0], words, variables)], SECONDS)
        print(done.stdout, done.stderr, sep="", end="")
        if done.returncode == 0:
            return {**json.loads(results.read_text()), "sent": hosts[1].traffic("eth0")[0]}
    sys.exit("".join(log.read_text() for log in logs) + "srun failed")


def main() -> None:
    for tool in ("slurmctld", "slurmd", "srun"):
        if not shutil.which(tool, path=TOOLS["PATH"]):
            sys.exit(f"{tool} is missing: apt-get install slurmctld slurmd slurm-client")
    try:
        with Cluster() as cluster:
            record = train(cluster)
    except NoNamespacesError as error:
        sys.exit(f"cannot make network namespaces: {error}")
    print(f"{record['ranks']} ranks over {record['backend']}; node1 sent {record['sent']:,} bytes")
    if (record["backend"], record["ranks"]) != ("ringlet", 4):
        sys.exit("that is not the job that was asked for")


if __name__ == "__main__":
    main()
