"""Runs every example of the manual, and shows that the harness notices a wrong one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from elsewhere import BY_HAND, IN_CI, command_of
from pages import PAGES, ROOT, TORCH_PROGRAMS, examples

HERE = Path(__file__).parent
SIMULATOR = ["env", "-u", "CUDA_VISIBLE_DEVICES", "scripts/with-simulated-gpu", "--devices", "2"]


@pytest.fixture(scope="session")
def installed(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["meson", "install", "-C", ROOT / "build", "--quiet", "--destdir", folder], check=True)
    return folder


def follow(installed: Path, page: Path, *wrapper: str) -> "subprocess.CompletedProcess[str]":
    # The page comes on standard input, as the sandbox has a /tmp of its own.
    command = [str(HERE / "sandbox"), str(installed), *wrapper, sys.executable, str(HERE / "follow.py"), "/dev/stdin"]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(
        command, input=page.read_text(), env=environment, capture_output=True, text=True, timeout=600, check=False
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(installed: Path, page: Path) -> None:
    found, needs_gpu = examples(page), page.name == "cuda.md"
    if os.geteuid() and any(example.user for example in found):
        pytest.skip("only root can act as several users")
    if needs_gpu and not (ROOT / "build/tests/simulator/libcudart.so.13").exists():
        pytest.skip("the build has no CUDA")
    if any(example.needs_torch for example in found) and not TORCH_PROGRAMS.exists():
        pytest.skip("`scripts/setup torch` has not been run")
    ended = follow(installed, page, *(SIMULATOR if needs_gpu else []))
    if ended.returncode:
        pytest.fail(f"{page.relative_to(ROOT)}: {ended.stderr}", pytrace=False)


def test_what_is_left_out_is_still_shown_and_run() -> None:
    shown = {command_of(line) for page in PAGES for example in examples(page) for line in example.code.splitlines()}
    assert (IN_CI | BY_HAND).keys() - shown == set()
    stages = (ROOT / ".ci/run").read_text().split()
    assert [stage for stage in IN_CI.values() if stage not in stages] == []


def test_every_file_in_examples_is_used() -> None:
    users = [example.code for page in PAGES for example in examples(page)]
    users += [(ROOT / script).read_text() for script in ("scripts/demo", "scripts/test-wheel")]
    listed = subprocess.run(["git", "ls-files", "examples"], cwd=ROOT, capture_output=True, text=True, check=True)
    unused = [path for path in listed.stdout.splitlines() if not any(path in user for user in users)]
    assert unused == ["examples/meson.build"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("    tensorctl status", "nothing runs this block"),
        ("```rust\nfn main() {}\n```", "nothing runs this block"),
        ("```text\n$ tensorctl status\n```", "commands belong"),
        ("```hlo file=unused.hlo\nHloModule unused\n```", "no later example uses"),
        ("```sh\nfalse\ntrue\n```", "this failed"),
        ("```sh\ntensord --no-such-option &\n```", "this failed"),
        ("```console\n$ echo 1\n2\n```", "but this was printed"),
        ("```console varies\n$ echo 1 s\n2 ms\n```", "but this was printed"),
        ("```console\n$ echo tensorctl: no\ntensorctl: no\n```", "did not fail"),
        ("```python\nprint(1)\n```\n```text output\n2\n```", "but this was printed"),
        ("```c\ntd_no_such_call();\n```", "td_no_such_call"),
        ('```c\nputs("1");\n```\n```text output\n2\n```\n```c\nputs("2");\n```', "but this was printed"),
        ("```hlo\nHloModule empty\n```", "this failed"),
    ],
)
def test_a_wrong_example_is_noticed(installed: Path, tmp_path: Path, text: str, reason: str) -> None:
    page = tmp_path / "page.md"
    page.write_text(text + "\n")
    ended = follow(installed, page)
    assert ended.returncode and reason in ended.stderr
