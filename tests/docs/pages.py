"""The manual, as examples, links, anchors and code spans."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]}


@dataclass(frozen=True)
class Example:
    """One command of a shell block, or a whole block in another language."""

    page: str
    line: int
    language: str
    text: str

    @property
    def words(self):
        return shlex.split(self.text, comments=True) if self.language == "sh" else []

    @property
    def is_flocktune(self):
        return self.words[:1] == ["flocktune"]

    def __str__(self):
        return f"{self.page}.md:{self.line}"


@cache
def tokens(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text())


def examples(*pages):
    found = []
    for page in pages or PAGES:
        for block in tokens(PAGES[page]):
            if block.type not in ("fence", "code_block"):
                continue
            first = block.map[0] + 2
            if block.info != "sh":
                found.append(Example(page, first, block.info, block.content))
                continue
            for command in re.finditer(r"^ *[^\s#](?:.*\\\n)*.*", block.content, re.MULTILINE):
                line = first + block.content.count("\n", 0, command.start())
                found.append(Example(page, line, "sh", command[0].replace("\\\n", "").strip()))
    return found


def example(page, text):
    (found,) = (each for each in examples(page) if text in each.text)
    return found


def code_spans(path):
    return [child.content for token in tokens(path) for child in token.children or () if child.type == "code_inline"]


def links(path):
    html = MarkdownIt("commonmark").enable("table").render(path.read_text())
    return re.findall(r'<(?:a|img) [^>]*?(?:href|src)="([^"]*)"', html)


def anchors(path):
    """As GitHub makes them from the headings."""
    stream = tokens(path)
    headings = (stream[index + 1] for index, token in enumerate(stream) if token.type == "heading_open")
    texts = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
