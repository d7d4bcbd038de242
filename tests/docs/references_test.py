"""What the pages point to or name must be there."""

import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from pages import PAGES, ROOT, anchors, links, spans

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def quoted(page: Path) -> list[str]:
    return [span.content for span in spans(page) if span.type == "code_inline"]


def numbers_in_header(enum: str) -> dict[str, int]:
    body = (ROOT / "include/tensord.h").read_text().partition(f"typedef enum {enum} {{")[2].partition("}")[0]
    return {name: int(number) for name, number in re.findall(r"TD_(\w+) = (\d+)", body) if int(number)}


@every_page
def test_links(page: Path) -> None:
    broken = []
    for link in links(page):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        if not parts.scheme and not (target.exists() and (not parts.fragment or parts.fragment in anchors(target))):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page() -> None:
    assert set(PAGES[1:]) - {ROOT / link for link in links(PAGES[0])} == set()


@every_page
def test_paths(page: Path) -> None:
    folders = "benchmarks|build|client|compiler|core|devices|examples|include|packaging|proto|scripts|server|tests"
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w./*-]*[\w*]", " ".join(quoted(page)))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_library_names() -> None:
    declared = set(re.findall(r"\w+", (ROOT / "include/tensord.h").read_text()))
    assert set(re.findall(r"\btd_\w+", " ".join(quoted(ROOT / "docs/c-library.md")))) - declared == set()


def test_server_options() -> None:
    usage = subprocess.check_output([ROOT / "build/server/tensord", "help", "all"], text=True)
    option = re.compile(r"--[a-z][a-z-]*")
    shown = " ".join(quoted(ROOT / "docs/server.md"))
    assert set(option.findall(shown)) == set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", usage, re.MULTILINE))


def test_protocol_numbers() -> None:
    rows = re.findall(r"\| (\d+) \| `(\w+)` ", (ROOT / "docs/protocol.md").read_text())
    numbers = numbers_in_header("td_type") | numbers_in_header("td_code")
    del numbers["UNKNOWN"]  # The server has no use for it.
    assert {name.upper(): int(number) for number, name in rows} == numbers


def test_protocol_calls() -> None:
    calls = (ROOT / "proto/service.proto").read_text().partition("oneof call {")[2].partition("}")[0]
    assert set(re.findall(r"(\w+) \w+ = ", calls)) - set(quoted(ROOT / "docs/protocol.md")) == set()


@every_page
def test_a_pasted_block_waits_for_its_server(page: Path) -> None:
    """follow.py pauses after a background job, but a shell into which the whole block is pasted does not."""
    rest_of_block = r"^(?:\$ )?(?:\S*/)?tensord .*&\n((?:(?!```).*\n)*)"
    for rest in re.findall(rest_of_block, page.read_text(), re.MULTILINE):
        commands = [line.removeprefix("$ ") for line in rest.splitlines() if "export " not in line]
        assert not commands or commands[0].startswith("sleep "), rest
