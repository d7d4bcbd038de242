"""Two hosts on this machine: network namespaces with a link between them. They end with the processes in them."""

import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from typing import Self

SUBNET, ADDRESSES = "192.0.2.0/24", ("192.0.2.1", "192.0.2.2")
# The job then reaches nothing but its own hosts, whatever cluster this machine is in.
PRELUDE = """
import functools, os, sys
import jax, jax.numpy as jnp, numpy as np
jax.distributed.initialize = functools.partial(
    jax.distributed.initialize, "{host}:7000", {count}, {index}, cluster_detection_method="deactivate",
    coordinator_bind_address="{host}:7000")
"""


class NoNamespacesError(Exception):
    pass


class Hosts(ExitStack):
    def __enter__(self) -> Self:
        self.keepers: list[int] = []
        with ExitStack() as undo:
            undo.push(self)
            self._keep(["unshare", *(["--map-root-user"] if os.geteuid() else [])])
            self._keep(self._on(0, "unshare"))
            self.ip(0, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", str(self.keepers[1]))
            for host, address in enumerate(ADDRESSES):
                self.ip(host, "address", "add", f"{address}/24", "dev", "wire")
                self.ip(host, "link", "set", "wire", "up")
                self.ip(host, "link", "set", "lo", "up")
            undo.pop_all()
        return self

    def _keep(self, unshare: list[str]) -> None:
        keeper = self._start([*unshare, "--net", "sh", "-c", "echo; exec cat"], {})
        if not keeper.stdout or keeper.stdout.readline() != "\n":
            raise NoNamespacesError("this user may not make network namespaces")
        self.keepers.append(keeper.pid)

    def _on(self, host: int, *command: str) -> list[str]:
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        return ["nsenter", f"--target={self.keepers[host]}", "--net", *user, *command]

    def _start(self, command: list[str], variables: dict[str, str]) -> subprocess.Popen[str]:
        # JAX would send its coordinator's traffic to a proxy.
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | variables,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start(self, host: int, *command: str, **variables: str) -> subprocess.Popen[str]:
        """It is killed at the end. Its standard input and output are pipes."""
        return self._start(self._on(host, *command), variables)

    def ip(self, host: int, *words: str) -> None:
        subprocess.run(self._on(host, "ip", *words), check=True)

    def start_jax(self, host: int, script: str, index: int, count: int, **variables: str) -> subprocess.Popen[str]:
        """One process of a job, whose script calls jax.distributed.initialize(). Process 0 must be on host 0."""
        code = PRELUDE.format(host=ADDRESSES[0], count=count, index=index) + textwrap.dedent(script)
        return self.start(host, sys.executable, "-u", "-c", code, JAX_PLATFORMS="tensord", **variables)
