"""Times all-reduces between two hosts, beside UCX's own benchmark on the same link. Run it from the project's root.

The hosts are network namespaces with a veth link, and each gets one half of the cores. It needs ucx_perftest, which is
in Debian's ucx-utils. An all-reduce of N bytes between two hosts sends N bytes in each direction.
"""

import argparse
import os
import statistics
import subprocess
import time

from two_hosts import ADDRESSES, SUBNET, Hosts

MIB = 1 << 20
SIZES = (4, 64 << 10, MIB, 16 * MIB, 64 * MIB)
MESSAGE_BYTES = 16 * MIB

# For each line of its input, prints the seconds that one sum of so many bytes takes, of several in a loop.
MEMBER = """
import time
jax.distributed.initialize()
mesh = jax.make_mesh((2,), ("hosts",))
jax.set_mesh(mesh)
loop = lambda x, count: jax.lax.fori_loop(0, count, lambda _, x: jax.lax.psum(x, "hosts"), x)
sums = jax.jit(jax.shard_map(loop, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False), donate_argnums=0)
while line := input():
    size, count = map(int, line.split())
    x = sums(jnp.ones(size // 4), 2).block_until_ready()
    assert x[-1] == 4
    start = time.perf_counter()
    sums(x, count).block_until_ready()
    print((time.perf_counter() - start) / count)
"""


def cores_of(host: int) -> set[int]:
    cores = sorted(os.sched_getaffinity(0))
    return set(cores[host::2] or cores)


def time_perftest(hosts: Hosts, senders: list[int], total_bytes: int) -> float:
    """Gives the MiB/s of each direction, when these hosts send at once."""

    def start(host: int, *words: str) -> subprocess.Popen[str]:
        # UCX lists the interfaces in /sys, which shows those of the namespace that mounted it.
        shell = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]
        cores = ",".join(map(str, cores_of(host)))
        return hosts.start(host, *shell, "taskset", "-c", cores, "ucx_perftest", *words, UCX_TLS="tcp")

    port = 13000 + time.monotonic_ns() // 1000000 % 10000
    receivers = [start(1 - host, "-p", str(port)) for host in senders]
    time.sleep(0.3)
    test = ["-t", "tag_bw", "-s", str(MESSAGE_BYTES), "-n", str(total_bytes // MESSAGE_BYTES), "-w", "2", "-f"]
    clients = [start(host, ADDRESSES[1 - host], "-p", str(port), *test) for host in senders]
    rates = [float(client.communicate()[0].split()[-3]) for client in clients]
    for receiver in receivers:
        receiver.communicate()
    return statistics.mean(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gbits", type=float, help="limit each direction of the link to so many Gbit/s")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    total_bytes = int(min(options.gbits or 8, 8) * 128) * MIB
    with Hosts() as hosts:
        for host in range(2) if options.gbits else ():
            shape = ["tbf", "rate", f"{options.gbits}gbit", "burst", "1mb", "latency", "10ms"]
            hosts.start(host, "tc", "qdisc", "add", "dev", "wire", "root", *shape).wait()
        variables = {"TENSORD_SERVER": "private", "TENSORD_JOB_NETWORK": SUBNET, "TENSORD_DEVICES": "cpu"}
        members = [
            hosts.start_jax(host, f"os.sched_setaffinity(0, {cores_of(host)})" + MEMBER, host, 2, **variables)
            for host in range(2)
        ]

        def time_sums(size: int) -> float:
            for member in members:
                print(size, total_bytes // (size + 256 * 1024) + 1, file=member.stdin, flush=True)
            return max(float(member.stdout.readline()) for member in members if member.stdout)

        rounds = [
            [*map(time_sums, SIZES), time_perftest(hosts, [0], total_bytes), time_perftest(hosts, [0, 1], total_bytes)]
            for _ in range(options.rounds)
        ]
        for member in members:
            print(file=member.stdin, flush=True)
        for member in members:
            member.wait()
    *seconds, one_way, both_ways = map(statistics.median, zip(*rounds, strict=True))
    print(f"ucx_perftest: {one_way:.0f} MiB/s one way; {both_ways:.0f} MiB/s each way when both hosts send")
    for size, taken in zip(SIZES, seconds, strict=True):
        rate = size / MIB / taken
        shares = f"{rate / one_way:4.0%} and {rate / both_ways:4.0%} of those"
        print(f"{size:>9} bytes: {taken * 1e6:8.0f} us, {rate:5.0f} MiB/s each way, {shares}")


if __name__ == "__main__":
    main()
