"""Jobs of several JAX processes, on two hosts."""

import sys
import time
from pathlib import Path

import pytest
from commands import find_program

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "benchmarks"))
from two_hosts import SUBNET, Hosts, NoNamespacesError

TRAIN = f"import runpy; runpy.run_path('{ROOT}/examples/jax/distributed.py')\n"
# Says when its run is under way, and then why that failed. JAX would wait for the other process at the exit.
RUN_FOR_EVER = """
mesh = jax.make_mesh((jax.device_count(),), ("all",))
body = lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: jax.lax.pmean(x, "all"), x)
endless = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False))
x = endless(np.ones(100000, np.float32))
print("running", x.is_ready())
try:
    x.block_until_ready()
except Exception as error:
    print(error)
sys.stdin.read()
os._exit(0)
"""


@pytest.fixture
def hosts():
    try:
        with Hosts() as made:
            yield made
    except NoNamespacesError as error:
        pytest.skip(str(error))


def start_server(hosts, host, folder):
    socket = folder / f"socket{host}"
    flags = ["--job-network", SUBNET, "--peer-timeout", "2", "--state-dir", str(folder / f"state{host}")]
    program = str(find_program("tensord", "server"))
    server = hosts.start(host, program, "--listen", f"unix:{socket}", "--memory-limit", "256M", *flags)
    while not socket.exists():
        assert server.poll() is None
        time.sleep(0.01)
    return server, {"TENSORD_SERVER": f"unix:{socket}", "TENSORD_DEVICES": ""}


def lines(process, count):
    return [process.stdout.readline().strip() for _ in range(count)]


@pytest.mark.parametrize("mishap", ["a host dies", "the link drops"])
def test_two_hosts_train_as_one_process_does_until(hosts, tmp_path, mishap):
    trains = mishap == "a host dies"
    servers, variables = zip(*(start_server(hosts, host, tmp_path) for host in range(2)), strict=True)
    if trains:
        alone = hosts.start_jax(0, TRAIN, 0, 1, TENSORD_CPU_DEVICES="4", **variables[0]).communicate()[0].splitlines()
        losses = [float(line.split()[-1]) for line in alone]
        assert len(losses) == 4 and losses[-1] < losses[0] / 3
    script = (TRAIN if trains else "jax.distributed.initialize()") + RUN_FOR_EVER
    both = [hosts.start_jax(host, script, host, 2, TENSORD_CPU_DEVICES="2", **variables[host]) for host in range(2)]
    for process in both:
        assert not trains or lines(process, 4) == alone
        assert lines(process, 1) == ["running False"]

    if trains:
        servers[1].kill()
        both[1].kill()
    else:
        hosts.ip(1, "link", "set", "wire", "down")
        assert "UNAVAILABLE: the job has failed: member 0 has not answered" in lines(both[1], 1)[0]
    cause = "the connection to member 1 broke" if trains else "member 1 has not answered"
    assert f"UNAVAILABLE: the job has failed: {cause}" in lines(both[0], 1)[0]


def test_processes_may_share_a_server_or_have_their_own(hosts, tmp_path):
    script = """
        from jax.experimental import multihost_utils
        jax.distributed.initialize()
        index, devices = jax.process_index(), jax.devices()
        print(multihost_utils.process_allgather(np.array(index + 1)), [device.process_index for device in devices])

        def on(*indices):
            return jax.NamedSharding(jax.sharding.Mesh([devices[i] for i in indices], "x"), jax.P("x"))

        x = jax.device_put(np.arange(6.0), on(0, 1, 2))
        if index == 1:
            x + 1  # It exchanges nothing, so the others need not run it.
        moved = jax.device_put(jax.device_put(np.arange(4.0), on(0, 1)), on(1, 2))
        moved = jax.jit(lambda x: x * x.max())(moved)  # Process 0 has no part in this.
        print([shard.data.tolist() for shard in moved.addressable_shards], x.sum())
        try:
            (x.max() if index else x.sum()).block_until_ready()
        except Exception as error:
            print("runs do not match" in str(error))
    """
    shared = start_server(hosts, 0, tmp_path)[1]
    private = shared | {"TENSORD_SERVER": "private", "TENSORD_JOB_NETWORK": SUBNET}
    processes = [hosts.start_jax(i // 2, script, i, 3, **(private if i == 2 else shared)) for i in range(3)]
    for process, moved in zip(processes, ("[]", "[[0.0, 3.0]]", "[[6.0, 9.0]]"), strict=True):
        assert process.communicate()[0].splitlines() == ["[1 2 3] [0, 1, 2]", f"{moved} 15.0", "True"]
        assert process.returncode == 0
