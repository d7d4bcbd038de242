"""Reads the manual's pages: their code blocks, links and headings.

Every code block is fenced and names a language. More words may follow it, which a browser does not show.

    sh          Commands. Each must succeed.
    console     Commands after "$ ", each followed by all that it prints. One that is shown to complain must fail.
    python      A whole script.
    c           A whole program, or statements. A page's statements make up one `main`, after hello.c's `check`.
    hlo         A program.
    text        No example: a diagram, a synopsis or a format.

    text output   All that the block before it prints.
    file=NAME     The block is saved under that name, for a later example to use.
    as=USER       The example is alice's, who has an account on the server's machine, or bob's, on another.
    torch         Its `python` is that of `scripts/setup torch`, which has PyTorch and no JAX.
    varies        The numbers in what it prints may differ, and so may the spaces.

In what is printed, "..." stands for any text.
"""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TORCH_PROGRAMS = ROOT / ".venv-torch/bin"
LANGUAGES = ("sh", "console", "python", "c", "hlo")


class PageError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


@dataclass
class Example:
    line: int
    language: str
    code: str
    file: str = ""
    user: str = ""
    varies: bool = False
    needs_torch: bool = False
    output: str | None = None


def parse(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def spans(page: Path) -> list[Token]:
    return [span for block in parse(page) for span in block.children or []]


def links(page: Path) -> list[str]:
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans(page))
    return [str(target) for target in targets if target]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    blocks, found = parse(page), set[str]()
    for opening, heading in pairwise(blocks):
        if opening.type == "heading_open":
            title = "".join(span.content for span in heading.children or [])
            name = anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{name}-{repeats}"
            found.add(anchor)
    return found


def split_session(session: Example) -> list[Example]:
    """Makes an `sh` example of each command of a `console` block."""
    before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*\n)", session.code, flags=re.MULTILINE)
    if before or not parts:
        raise PageError(session.line, 'a console block begins with "$ "')
    commands, line = [], session.line
    for command, output in zip(parts[::2], parts[1::2]):
        # What a background job prints comes at any time.
        shown = None if command.endswith("&\n") and not output else output
        commands.append(replace(session, line=line + 1, language="sh", code=command, file="", output=shown))
        line += (command + output).count("\n")
    return commands


def examples(page: Path) -> list[Example]:
    found: list[Example] = []
    for block in parse(page):
        if block.type not in ("fence", "code_block"):
            continue
        line = block.map[0] + 1 if block.map else 0
        language, *words = block.info.split() or [""]
        notes = dict(word.partition("=")[::2] for word in words)
        if language == "text" and notes.keys() - {"varies"} == {"output"}:
            if not found or found[-1].output is not None or found[-1].file:
                raise PageError(line, "this output follows no example that runs")
            found[-1].output, found[-1].varies = block.content, "varies" in notes
        elif language == "text" and not notes:
            if re.search(r"^\$ ", block.content, re.MULTILINE):
                raise PageError(line, "commands belong in an sh or console block")
        elif language in LANGUAGES and notes.keys() <= {"file", "as", "varies", "torch"}:
            example = Example(line, language, block.content, notes.get("file", ""), notes.get("as", ""))
            example.varies, example.needs_torch = "varies" in notes, "torch" in notes
            found += split_session(example) if language == "console" else [example]
        else:
            raise PageError(line, "nothing runs this block: fence and mark it as tests/docs/pages.py says")
    for i, example in enumerate(found):
        if example.file and not any(example.file in later.code for later in found[i + 1 :]):
            raise PageError(example.line, f"no later example uses {example.file}")
    return found


def matches(shown: str, printed: str, varies: bool) -> bool:
    def tidy(text: str) -> str:
        if varies:
            return " ".join(re.sub(r"\b[0-9a-f]*\d[0-9a-f]*(\.\d+)?(e[-+]\d+)?\b", "0", text).split())
        return "\n".join(line.rstrip() for line in text.strip("\n").splitlines())

    pattern = ".*".join(re.escape(part.strip()) for part in tidy(shown).split("..."))
    return re.fullmatch(rf" *{pattern}", tidy(printed), re.DOTALL) is not None
