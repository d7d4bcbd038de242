"""The Debian packages. Root installs them, and anyone else unpacks them. The last test purges them."""

import grp
import json
import os
import pwd
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from installing import bare_environment, check_c_example, check_main_job, run, scratch, serving, sources

CLIENTS = ("tensord-client", "libtensord0", "libtensord-dev")
PACKAGES = ("tensord", *CLIENTS)
TRACES = ("/etc/default/tensord", "/var/lib/tensord", "/var/cache/tensord")


def is_known(package: str) -> bool:
    return subprocess.run(["dpkg", "--status", package], capture_output=True, check=False).returncode == 0


def has_user() -> bool:
    return any(user.pw_name == "tensord" for user in pwd.getpwall())


# A purge would take the tokens of a server that this machine really runs.
INSTALLS = os.geteuid() == 0 and not any(map(is_known, PACKAGES)) and not any(map(os.path.exists, TRACES))


def apt(*words: str | Path) -> None:
    options = ("--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300")
    run("apt-get", *options, *words, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


@pytest.fixture(scope="module")
def built() -> Iterator[Path]:
    """Holds NAME.deb, and its files in NAME/ and in all/."""
    with scratch() as folder:
        with sources() as copy:
            run(copy / "scripts/build-deb", folder)
        for name in PACKAGES:
            (package,) = folder.glob(f"{name}_*.deb")
            package = package.rename(folder / f"{name}.deb")
            run("dpkg-deb", "--extract", package, folder / name)
            run("dpkg-deb", "--extract", package, folder / "all")
        yield folder


@pytest.fixture(scope="module")
def root(built: Path) -> Iterator[Path]:
    if not INSTALLS:
        yield built / "all"
        return
    had_user = has_user()
    try:
        apt("install", *built.glob("*.deb"))
        yield Path("/")
    finally:
        if known := list(filter(is_known, PACKAGES)):
            apt("purge", *known)
        if has_user() and not had_user:
            run("userdel", "tensord")


@pytest.fixture
def home() -> Iterator[Path]:
    with scratch() as folder:
        yield folder


@pytest.fixture
def environment(root: Path, home: Path) -> dict[str, str]:
    variables = bare_environment(home, root / "usr/bin")
    if not INSTALLS:
        (found,) = root.glob("usr/lib/*/pkgconfig")
        variables |= {"PKG_CONFIG_PATH": str(found), "PKG_CONFIG_SYSROOT_DIR": str(root)}
        variables |= {"LD_LIBRARY_PATH": str(found.parent)}
    return variables


@contextmanager
def service(built: Path, root: Path, home: Path, environment: dict[str, str]) -> Iterator[str]:
    """Runs the unit's command as its user, with its folders moved into `home`. The log is `home`/log."""
    (unit,) = (built / "tensord").rglob("tensord.service")
    settings = dict(re.findall(r"^(\w+)=(.*)", unit.read_text().replace("\\\n", ""), re.MULTILINE))
    line = re.sub(r"(/run|/var/lib|/var/cache)/tensord", rf"{home}\1", settings["ExecStart"])
    command = shlex.split(line.replace("$TENSORD_FLAGS", ""))
    command[0] = str(root / command[0].lstrip("/"))
    user: dict[str, Any] = {"user": settings["User"], "group": settings["Group"], "extra_groups": []}
    for folder in (home / "run", home / "var/lib", home / "var/cache"):
        folder.mkdir(0o755, parents=True)
        if INSTALLS:
            run("chown", f"{user['user']}:{user['group']}", folder)
    if not INSTALLS:
        user = {}
        command[command.index("--socket-group") + 1] = grp.getgrgid(os.getegid()).gr_name
    socket, umask = home / "run/tensord.sock", int(settings["UMask"], 8)
    with serving(command, socket, home / "log", env=environment, umask=umask, **user) as address:
        yield address


def field(package: Path, name: str) -> str:
    return run("dpkg-deb", "--field", package, name).strip()


def test_only_the_server_needs_llvm_and_none_needs_cuda(built: Path) -> None:
    needs = {name: field(built / f"{name}.deb", "Depends") for name in PACKAGES}
    assert "libllvm19" in needs["tensord"] and "cuda" not in needs["tensord"]
    for name in CLIENTS:
        assert not re.search(r"llvm|cuda|libuv|systemd|\btensord\b", needs[name]), name


def test_each_program_comes_with_its_manual_and_completion(built: Path) -> None:
    for package, program in (("tensord", "tensord"), ("tensord-client", "tensorctl")):
        for file in (f"man/man1/{program}.1.gz", f"bash-completion/completions/{program}"):
            assert (built / package / "usr/share" / file).stat().st_size > 0


def test_an_upgrade_keeps_the_operators_limits(built: Path) -> None:
    assert "/etc/tensord/limits.conf" in run("dpkg-deb", "--info", built / "tensord.deb", "conffiles").split()


def test_the_versions_agree(built: Path, environment: dict[str, str]) -> None:
    version = field(built / "tensord.deb", "Version")
    for command in (["tensord", "--version"], ["tensorctl", "--version"], ["pkg-config", "--modversion", "tensord"]):
        assert version in run(*command, env=environment).split()


def test_tensorctl_finds_a_private_server(home: Path, environment: dict[str, str]) -> None:
    check_main_job(home, environment)


def test_a_c_program_builds_with_pkg_config(built: Path, home: Path, environment: dict[str, str]) -> None:
    assert run("pkg-config", "--print-requires", "--print-requires-private", "tensord", env=environment) == ""
    check_c_example(built / "libtensord-dev/usr/share/doc/libtensord-dev/examples/hello.c", home, environment)


def test_the_service_serves_its_group_and_no_one_else(
    built: Path, root: Path, home: Path, environment: dict[str, str]
) -> None:
    with service(built, root, home, environment) as address:
        environment["TENSORD_SERVER"] = address
        member = {"user": "nobody", "group": "nogroup", "extra_groups": ["tensord"]} if INSTALLS else {}
        check_main_job(home, environment, **member)
        assert json.loads(run("tensorctl", "status", "--json", env=environment))["runs"] == 1
        if INSTALLS:
            with pytest.raises(AssertionError, match="PERMISSION_DENIED"):
                check_main_job(home, environment, user="nobody", group="nogroup", extra_groups=[])
    assert "cannot start its worker" not in (home / "log").read_text()


def test_the_cpu_is_served_where_cuda_cannot_be_loaded(
    built: Path, root: Path, home: Path, environment: dict[str, str]
) -> None:
    if not (root / "usr/libexec/tensord/tensord-cuda").exists():
        pytest.skip("built without the CUDA toolkit")
    (home / "libcudart.so.13").touch(0o644)
    with service(built, root, home, environment | {"LD_LIBRARY_PATH": str(home)}) as address:
        check_main_job(home, environment | {"TENSORD_SERVER": address})
    assert re.search(r"no-gpu.*libcudart\.so\.13", (home / "log").read_text())


@pytest.mark.skipif(not INSTALLS, reason="the packages are only unpacked")
def test_removing_keeps_the_state_and_purging_leaves_nothing(root: Path, built: Path) -> None:
    files = [root / path.relative_to(built / "all") for path in (built / "all").rglob("*tensor*")]
    enabled = Path("/etc/systemd/system/multi-user.target.wants/tensord.service")
    assert enabled.exists()
    run("/usr/bin/tensord", "token", "add", "bob", "--state-dir", "/var/lib/tensord")
    apt("remove", *PACKAGES)
    assert Path("/var/lib/tensord/tokens.json").exists() and Path("/etc/default/tensord").exists()
    apt("purge", "tensord")
    assert [path for path in [*files, enabled, *map(Path, TRACES)] if os.path.lexists(path)] == []
