"""Follows a page from top to bottom as a reader would, with one shell for each user. It is for `sandbox` to start."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from elsewhere import without_those
from pages import ROOT, TORCH_PROGRAMS, Example, PageError, examples, matches

COMPLAINT = re.compile(r"^(tensord|tensorctl|client\.py): ", re.MULTILINE)
COMPILE_AND_RUN = "cc -std=c11 -Wall -Werror -Wno-unused {0} -o {0}.out -ltensord && {0}.out"


@cache
def shell_of(user: str) -> "subprocess.Popen[str]":
    command = ["as-user", user, "bash"] if user else ["bash"]
    return subprocess.Popen([*command, "-euo", "pipefail"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def scratch_file(content: str, suffix: str = "") -> str:
    with tempfile.NamedTemporaryFile("w", suffix=suffix, dir="/run", delete=False) as file:
        file.write(content)
    os.chmod(file.name, 0o666)
    return file.name


def await_quiet() -> None:
    """Gives a background job the pause that a reader would: until nothing else has run for a while."""
    quiet_looks = 0
    while quiet_looks < 5:
        time.sleep(0.02)
        quiet_looks += 1
        for thread in Path("/proc").glob("[0-9]*/task/*/stat"):
            with suppress(OSError):
                if int(thread.parts[2]) != os.getpid() and thread.read_text().rpartition(") ")[2][0] in "RD":
                    quiet_looks = 0


def type_in(example: Example, commands: str, must_fail: bool = False) -> str:
    """Gives what the commands print."""
    shell, output = shell_of(example.user), Path(scratch_file(""))

    def obeys(line: str) -> bool:
        assert shell.stdin and shell.stdout
        print(f"{line}; echo", file=shell.stdin, flush=True)
        return bool(shell.stdout.readline())

    source = f"source {scratch_file(commands)} </dev/null &>{output}"
    if example.needs_torch:
        source = f"PATH={TORCH_PROGRAMS}:$PATH {source}"
    is_right = obeys(f"if {source}; then exit; fi" if must_fail else source)
    if is_right and re.search(r"&\s*(#.*)?$", commands):
        await_quiet()
        is_right = obeys("kill -0 $! 2>/dev/null || wait $!")
    if not is_right:
        outcome = "did not fail" if must_fail else "failed"
        raise PageError(example.line, f"this {outcome}:\n{commands}\n{output.read_text()}")
    return output.read_text()


def compare(example: Example, printed: str) -> None:
    if example.output is not None and not matches(example.output, printed, example.varies):
        raise PageError(example.line, f"the page shows:\n{example.output}\nbut this was printed:\n{printed}")


def run_statements(blocks: list[Example]) -> None:
    opening = (ROOT / "examples/hello.c").read_text().partition("int main")[0]
    body = "putchar('\\f');\n".join(f'#line {block.line + 1} "page"\n{block.code}' for block in blocks)
    printed = type_in(blocks[0], COMPILE_AND_RUN.format(scratch_file(f"{opening}int main(void) {{\n{body}}}\n", ".c")))
    for block, part in zip(blocks, printed.split("\f"), strict=True):
        compare(block, part)


def run(example: Example) -> None:
    if example.file:
        type_in(example, f"cp {scratch_file(example.code)} {example.file}")
    elif example.language == "sh":
        commands = without_those(example.code)
        if commands:
            compare(example, type_in(example, commands, must_fail=bool(COMPLAINT.search(example.output or ""))))
    else:
        runner = {"python": "python {}", "hlo": "tensorctl bench --runs 1 {}", "c": COMPILE_AND_RUN}[example.language]
        suffix = ".py" if example.language == "python" else f".{example.language}"
        compare(example, type_in(example, runner.format(scratch_file(example.code, suffix))))


def follow(page: Path) -> None:
    found = examples(page)
    statements = [one for one in found if one.language == "c" and not one.file and "int main" not in one.code]
    for example in found:
        if example not in statements:
            run(example)
        elif example is statements[-1]:
            run_statements(statements)


if __name__ == "__main__":
    if "TENSORD_DOCS_SANDBOX" not in os.environ:
        sys.exit("examples add users and start services, so run this only through tests/docs/sandbox")
    try:
        follow(Path(sys.argv[1]))
    except PageError as error:
        sys.exit(str(error))
