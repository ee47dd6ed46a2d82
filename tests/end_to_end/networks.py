"""Network namespaces that stand for hosts."""

import contextlib
import shutil
import subprocess

import pytest


def srun(rank, hosts=1, ranks=2):
    """The variables that Slurm would give a rank."""
    numbers = {"JOB_ID": 1, "STEP_ID": 0, "PROCID": rank, "NTASKS": ranks, "LOCALID": rank + 3}
    numbers["STEP_NUM_NODES"] = hosts
    return {f"SLURM_{name}": str(number) for name, number in numbers.items()}


def ip(prefix, *commands):
    for command in commands:
        subprocess.run([*prefix, "ip", *command.split()], check=True)


@contextlib.contextmanager
def new_host(name):
    """The command prefix for a host that has only loopback. Its last word is a process there."""
    tools = all(map(shutil.which, ["ip", "nsenter", "unshare"]))
    if not tools or subprocess.run(["unshare", "-nu", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    hold = ["unshare", "-nu", "sh", "-c", 'hostname "$0" && echo && exec cat', name]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        prefix = ["nsenter", "-n", "-u", "-t", str(holder.pid)]
        ip(prefix, "link set lo up")
        yield prefix


def join(hosts, link, network):
    """Joins two hosts, which get the addresses 1 and 2 of a network such as 10.1.0."""
    ip(hosts[0], f"link add {link} type veth peer name {link} netns {hosts[1][-1]}")
    for number, prefix in enumerate(hosts, 1):
        ip(prefix, f"addr add {network}.{number}/24 dev {link}", f"link set {link} up")


def sent_bytes(prefix, link):
    lines = subprocess.check_output([*prefix, "cat", "/proc/net/dev"], text=True).splitlines()
    counts = dict(line.strip().split(":") for line in lines[2:])
    return int(counts[link].split()[8])
