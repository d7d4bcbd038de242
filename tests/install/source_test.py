"""Building from source on a machine that lacks things, and what the scripts then say or do."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from installing import CHECKOUT, bare_environment, run, scratch, sources

BASICS = ("bash", "sh", "env", "sed", "dirname")
LOGGER = 'echo "${0##*/} $*" >>"$HOME/calls"'


class Machine:
    """A PATH with a few real programs, and stand-ins for the others. No real package manager is in it."""

    def __init__(self, home: Path) -> None:
        self.home, self.programs = home, home / "bin"
        self.programs.mkdir()
        self.link(*BASICS)
        self.pretend("id", "echo 1000")
        (home / "calls").touch()

    def link(self, *names: str) -> None:
        for name in names:
            (self.programs / name).symlink_to(shutil.which(name) or name)

    def pretend(self, name: str, script: str = LOGGER) -> None:
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def run(self, *command: str | Path) -> tuple[int, str]:
        environment = {"HOME": str(self.home), "PATH": str(self.programs), "TENSORD_BUILD": str(self.home / "build")}
        ended = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, check=False)
        return ended.returncode, ended.stdout + ended.stderr

    def calls(self) -> list[str]:
        return (self.home / "calls").read_text().splitlines()


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("manager", "advice"),
    [
        ("apt-get", r"apt-get install gcc .* libprotobuf-c-dev .* llvm-19-dev "),
        ("dnf", r"dnf install gcc .* protobuf-c-devel .* llvm19-devel "),
        ("pacman", r"pacman -S --needed gcc .* pkgconf protobuf-c openssl .* llvm19 "),
        ("zypper", r"what Debian calls: gcc .* llvm-19-dev "),
    ],
)
def test_a_user_without_sudo_is_told_what_to_install(machine: Machine, manager: str, advice: str) -> None:
    machine.pretend(manager)
    status, output = machine.run("scripts/setup")
    assert status == 1 and re.search(advice, output), output
    assert machine.calls() == []


@pytest.mark.parametrize("script", ["setup", "build", "build-deb", "demo", "test"])
def test_asking_for_help_installs_nothing(machine: Machine, script: str) -> None:
    machine.pretend("apt-get")
    machine.pretend("sudo")
    status, output = machine.run(f"scripts/{script}", "--help")
    assert status == 0 and output.startswith(f"usage: scripts/{script}"), output
    assert machine.calls() == []


@pytest.mark.parametrize("user", [0, 1000])
def test_only_what_is_missing_is_installed(machine: Machine, user: int) -> None:
    machine.pretend("id", f"echo {user}")
    machine.pretend("sudo", 'echo sudo >>"$HOME/calls"; exec "$@"')
    machine.pretend("apt-get", f'{LOGGER}; [ "$1" != update ]')
    for name in ("cc", "meson", "pkg-config", "help2man"):
        machine.pretend(name, "")
    assert machine.run("scripts/setup", "--print", "client")[0] == 1 and machine.calls() == []
    assert machine.run("scripts/setup", "client")[0] == 0
    assert ("sudo" in machine.calls()) == (user != 0)
    assert re.fullmatch(r"apt-get install .*=\d+ ninja-build protobuf-c-compiler", machine.calls()[-1])


def test_nothing_is_asked_of_root_when_all_is_there(machine: Machine) -> None:
    for name in ("sudo", "apt-get"):
        machine.pretend(name)
    for name in ("cc", "meson", "ninja", "pkg-config", "protoc-c", "help2man"):
        machine.pretend(name, "")
    assert machine.run("scripts/setup", "client") == (0, "")
    assert machine.calls() == []


@pytest.mark.parametrize(
    ("parts", "options", "needs"),
    [
        (None, [], {"llvm-19-dev", "check"}),
        (None, ["-Dtests=false"], {"llvm-19-dev"}),
        (None, ["-Dserver=false"], set()),
        ([], [], set()),
        (["server"], [], {"llvm-19-dev"}),
        (["server", "tests"], [], {"llvm-19-dev", "check"}),
    ],
)
def test_a_build_asks_only_for_what_it_uses(
    machine: Machine, parts: list[str] | None, options: list[str], needs: set[str]
) -> None:
    machine.pretend("apt-get")
    for part in [] if parts is None else ["build.ninja", *parts]:
        (machine.home / "build" / part).mkdir(parents=True)
    status, output = machine.run("scripts/build", *options)
    assert status == 1 and set(output.split()) & {"gcc", "llvm-19-dev", "check", "graphviz"} == {"gcc", *needs}


def test_a_user_whom_sudo_refuses_is_told_what_to_install(machine: Machine) -> None:
    machine.pretend("apt-get")
    machine.pretend("sudo", "exit 1")
    status, output = machine.run("scripts/setup", "client")
    assert status == 1 and "apt-get install gcc" in output and "LLVM" not in output


def test_an_old_python_is_named(machine: Machine) -> None:
    machine.pretend("python3", "exit 1")
    status, output = machine.run("scripts/find-python")
    assert status == 1 and "Python 3.12" in output


def test_setup_and_the_debian_package_need_the_same(machine: Machine) -> None:
    machine.pretend("apt-get")
    control = (CHECKOUT / "debian/control").read_text().split("Build-Depends:\n")[1].split("\n\n")[0]
    for group in ("client", "server"):
        lines = [line for line in control.splitlines() if group == "server" or "noserver" not in line]
        declared = {re.split(r"[ ,]", line.split("|")[-1].strip())[0] for line in lines}
        installed = machine.run("scripts/setup", "--print", group)[1].splitlines()[0].split("install ")[1].split()
        differences = declared ^ set(installed) - {"libopenblas0-serial"}  # The server only loads that when it runs.
        assert differences == {"debhelper-compat", "dh-sequence-installsysusers", "gcc", "libc6-dev"}


@pytest.mark.parametrize("has_compiler", [False, True])
def test_the_build_that_pip_starts_says_what_to_install(machine: Machine, has_compiler: bool) -> None:
    machine.link("meson", "ninja", *(("cc", "as", "ld", "ar") if has_compiler else ()))
    machine.pretend("dnf")
    status, output = machine.run("meson", "setup", machine.home / "build", "-Dwheel=true")
    assert status == 1 and ("a C compiler" in output) != has_compiler, output
    assert re.search(r"without: .*LLVM 19.*\n.*dnf install .*llvm19-devel", output), output
    assert "-Csetup-args=-Dserver=false" in output


def test_the_clients_install_in_a_home_without_the_servers_libraries() -> None:
    with scratch() as home:
        (home / "found").mkdir()
        for name in ("libprotobuf-c", "openssl", "libssl", "libcrypto", "jansson", "libzip"):
            shutil.copy(Path(run("pkg-config", "--variable=pcfiledir", name).strip()) / f"{name}.pc", home / "found")
        with sources() as copy:
            options = ("-Dserver=false", "-Dtests=false", "-Dwerror=true", "-Doptimization=0", "--libdir=lib")
            hidden = os.environ | {"PKG_CONFIG_LIBDIR": str(home / "found")}
            assert "llvm" not in run("meson", "setup", "build", f"--prefix={home}", *options, cwd=copy, env=hidden)
            run("meson", "install", "-C", "build", cwd=copy, env=hidden)
        environment = bare_environment(home, home / "bin") | {"PKG_CONFIG_PATH": str(home / "lib/pkgconfig")}
        assert os.listdir(home / "bin") == ["tensorctl"] and not (home / "lib/systemd").exists()
        assert run("tensorctl", "--version", env=environment).startswith("tensorctl ")
        example = CHECKOUT / "examples/hello.c"
        run("sh", "-c", 'cc "$0" $(pkg-config --cflags --libs tensord)', example, cwd=home, env=environment)
