"""The manual, read as the files that it shows and the commands that it gives.

- A `sh` block holds commands, which must exit 0 unless their comment says `exits N`.
- A `console` block holds `$ commands` and all that each prints, and the same rule holds. A line
  of `...` stands for any lines, and `...` within a line for any text.
- A block after a paragraph that ends in "`name.ext`:" is that file.
"""

import re
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support import ROOT

_NAMES_A_FILE = re.compile(r"`([\w./-]+\.\w+)`(\]\(\S+\))?:$")


class Block(NamedTuple):
    language: str
    text: str
    line: int
    file: str | None


class Command(NamedTuple):
    typed: str
    line: int
    status: int
    shown: str | None = None


class Page:
    def __init__(self, name, text):
        self.name, self.text = name, text
        self._tokens = MarkdownIt().enable("table").parse(text)

    def __repr__(self):
        return self.name

    @cached_property
    def blocks(self):
        found = []
        for index, token in enumerate(self._tokens):
            if token.type == "fence":
                before = self._tokens[index - 2].content if index >= 2 else ""
                named = token.info not in ("sh", "console") and _NAMES_A_FILE.search(before)
                file = named[1] if named else None
                found.append(Block(token.info, token.content, token.map[0] + 2, file))
        return found

    @property
    def commands(self):
        return [command for block in self.blocks for command in commands_in(block)]

    @property
    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline)
        return [target for target in targets if target]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = [b.content for a, b in pairwise(self._tokens) if a.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    @property
    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]


def commands_in(block):
    entries = {"sh": r"^((?:.*\\\n)*.+)\n()", "console": r"^\$ ((?:.*\\\n)*.+)\n((?:(?!\$ ).*\n)*)"}
    if block.language not in entries:
        return
    for entry in re.finditer(entries[block.language], block.text, re.MULTILINE):
        typed, _, comment = re.sub(r"\\\n\s*", "", entry[1]).partition("  # ")
        line = block.line + block.text.count("\n", 0, entry.start())
        exits = re.search(r"exits (\d)", comment)
        shown = entry[2] if block.language == "console" else None
        yield Command(typed.strip(), line, int(exits[1]) if exits else 0, shown)


def matches(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in _lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed))) is not None


def _lines(text):
    return [line.rstrip() for line in text.rstrip().splitlines()]


PAGES = [
    Page(path.relative_to(ROOT).as_posix(), path.read_text())
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
]
