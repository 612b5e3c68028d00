"""Find the statements of KV code that a change adds or removes, and the blocks that hold them."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sim.engines.real.coverage import Blocks
from sim.engines.real.project import Project, matches
from sim.engines.real.statements import (
    AT_IMPORT,
    FUNCTIONS,
    Statement,
    bodies_of,
    by_line,
    head_of,
    is_docstring,
    own_parts,
    statements_of,
)
from sim.errors import CannotCheck
from sim.search.review.approach import Approaches
from sim.search.review.sides import BASE, CHANGE

_KV_WORDS = re.compile(
    rb"kv_cache|slot_mapping|block_table|page_table|req_to_token|cache_loc|block_hash"
    rb"|(conv|ssm)_state|state_indices|\b[kv]_scale|num_computed_tokens"
)
"""Outside the files of KV code, a function is KV code too if it has one of these names."""


class Block(NamedTuple):
    side: int
    file: str
    line: int


class Changed(NamedTuple):
    """The base has this statement and the change has not, or the other way round."""

    side: int
    file: str
    lines: tuple[int, ...]
    blocks: frozenset[Block]
    """It is reached once any of these has run."""
    acts: bool
    """It is false for what runs at import, a removed assertion, and an `if` around changed code."""
    approach: frozenset[Block] = frozenset()
    """The more of these blocks a case runs, the nearer it has come."""


class Hunk(NamedTuple):
    file: str
    lines: tuple[range, range]
    """They are counted from 0, in the base's file and in the change's."""
    statements: tuple[Changed, ...]
    """It has none if it lies outside the KV code."""
    only_renames: bool = False
    """It differs only in names that one side's file has and the other's has not."""

    def is_reached(self, blocks: set[Block]) -> bool:
        return any(not blocks.isdisjoint(one.blocks) for one in self.statements)


@dataclass
class Diff:
    hunks: list[Hunk] = field(default_factory=list)
    nearby: set[Block] = field(default_factory=set)
    """These are all the blocks of the functions that have changed."""
    kernels: list[str] = field(default_factory=list)
    """These files of compiled KV code have changed."""
    other_files: list[str] = field(default_factory=list)
    """These files of the package have changed, and no KV code in them."""

    @property
    def statements(self) -> list[Changed]:
        return [one for hunk in self.hunks for one in hunk.statements]

    @property
    def blocks(self) -> set[Block]:
        return {block for one in self.statements for block in one.blocks}

    @property
    def files(self) -> list[str]:
        return sorted({one.file for one in self.statements})

    def is_exercised(self, reached: set[Block]) -> bool:
        """A new import, or a new `if` that was never true, says nothing of the code behind it."""
        deciding = [one for one in self.statements if one.acts] or self.statements
        if not deciding:
            return not self.kernels
        return any(not reached.isdisjoint(one.blocks) for one in deciding)

    def files_never_run(self, reached: set[Block]) -> list[str]:
        """List the files that act differently, and in which no such line has run."""
        has_run: dict[str, bool] = {}
        for hunk in self.hunks:
            for one in (one for one in hunk.statements if one.acts and not hunk.only_renames):
                has_run[one.file] = has_run.get(one.file) or not reached.isdisjoint(one.blocks)
        return [*(file for file, ran in has_run.items() if not ran), *self.kernels]


def blocks_of(side: int, blocks: Blocks) -> set[Block]:
    return {Block(side, file, line) for file, lines in blocks.items() for line in lines}


def compare(project: Project, folders: Sequence[Path]) -> Diff:
    """`folders` are the two packages. It raises `CannotCheck` for a syntax error in KV code."""
    diff = Diff()
    for file, texts in _differing(folders, "*.py"):
        if matches(file, project.generated):
            continue
        is_kv_file = bool(project.part_of(file))
        if is_kv_file or any(map(_KV_WORDS.search, texts)):
            _add_hunks(diff, file, texts, is_kv_file)
        else:
            diff.other_files.append(file)
    for top in {pattern.partition("/")[0] for pattern in project.kernels}:
        if all((folder.parent / top).is_dir() for folder in folders):  # A release has none.
            changed = _differing([folder.parent / top for folder in folders], "*")
            diff.kernels += [f"{top}/{file}" for file, _ in changed]
    return diff


def taken_back(hunks: Iterable[Hunk], folders: Sequence[Path]) -> dict[str, bytes | None]:
    """Return the change's files as they would be without these hunks."""
    texts: dict[str, list[bytes]] = {}
    for hunk in sorted(hunks, key=lambda one: -one.lines[CHANGE].start):
        old, new = (_read(folder / hunk.file).splitlines(True) for folder in folders)
        was, now = (slice(one.start, one.stop) for one in hunk.lines)
        texts.setdefault(hunk.file, new)[now] = old[was]
    return {file: b"".join(lines) or None for file, lines in texts.items()}


def _read(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""


def _differing(folders: Sequence[Path], pattern: str) -> Iterator[tuple[str, list[bytes]]]:
    files = {os.path.relpath(one, folder) for folder in folders for one in folder.rglob(pattern)}
    for file in sorted(files):
        old, new = texts = [_read(folder / file) for folder in folders]
        if old != new:
            yield file, texts


def _add_hunks(diff: Diff, file: str, texts: list[bytes], is_kv_file: bool) -> None:
    old, new = versions = [_Version(side, file, texts[side]) for side in (BASE, CHANGE)]
    if old.has_the_code_of(new):
        return
    hunks = []
    for tag, *ends in SequenceMatcher(None, old.lines, new.lines).get_opcodes():
        spans = range(*ends[:2]), range(*ends[2:])
        if tag == "equal":
            continue
        touched = [version.touched(span) for version, span in zip(versions, spans, strict=True)]
        if not any(touched):
            continue  # Only comments, docstrings or blank lines differ.
        changed = []
        for version, statements in zip(versions, touched, strict=True):
            for one in statements:
                if not _is_only_a_message(one.node) and (is_kv_file or version.is_about_kv(one)):
                    changed.append(version.changed(one, statements))
                    diff.nearby |= version.blocks_in_function(one)
        hunks.append(Hunk(file, spans, tuple(changed), _only_renames(old, new, spans)))
    if any(hunk.statements for hunk in hunks):
        diff.hunks += hunks
    elif hunks:
        diff.other_files.append(file)


def _only_renames(old: "_Version", new: "_Version", spans: tuple[range, range]) -> bool:
    was, now = old.words_in(spans[BASE]), new.words_in(spans[CHANGE])
    return len(was) == len(now) and all(
        one == twin
        or (
            one.isidentifier()
            and twin.isidentifier()
            and one not in new.words
            and twin not in old.words
        )
        for one, twin in zip(was, now, strict=True)
    )


class _Version:
    """This is one side's text of a file."""

    def __init__(self, side: int, file: str, text: bytes) -> None:
        self._side, self._file, self.lines = side, file, text.splitlines()
        try:
            self._statements = statements_of(ast.parse(text))
        except (SyntaxError, ValueError) as error:
            whose, line = ("base", "change")[side], getattr(error, "lineno", 1)
            what = f"the {whose}, whose {file}:{line} is not Python: {getattr(error, 'msg', error)}"
            raise CannotCheck(what, "mend that line") from None
        self._at_line = by_line(self._statements)

    def has_the_code_of(self, other: "_Version") -> bool:
        """Comments, docstrings and the layout may differ."""
        ours, theirs = self._statements, other._statements
        return len(ours) == len(theirs) and all(
            _spelling(one) == _spelling(twin) for one, twin in zip(ours, theirs, strict=True)
        )

    @cached_property
    def words(self) -> set[str]:
        return set(self.words_in(range(len(self.lines))))

    def words_in(self, span: range) -> list[str]:
        text = b"\n".join(self.lines[span.start : span.stop]).decode(errors="replace")
        return re.findall(r"[^\W\d]\w*|\S", re.sub(r"#.*", "", text))

    def touched(self, span: range) -> dict[Statement, list[int]]:
        found: dict[Statement, list[int]] = {}
        for number in span:
            is_code = self.lines[number].lstrip()[:1] not in (b"", b"#")
            if is_code and (one := self._at_line.get(number + 1)):
                found.setdefault(one, []).append(number + 1)
        return found

    def changed(self, one: Statement, touched: dict[Statement, list[int]]) -> Changed:
        node, inner = one.node, [inside for body in bodies_of(one.node) for inside in body]
        if isinstance(node, FUNCTIONS):
            lines = {other.block for other in self._statements if other.node in node.body}
        elif one.function == AT_IMPORT:
            lines = self._users(node)
        else:
            lines = {one.block}
        leads_on = any(
            other.node in inner and not _is_only_a_message(other.node) for other in touched
        )
        is_lost_check = isinstance(node, ast.Assert) and self._side == BASE
        is_idle = one.function == AT_IMPORT or leads_on or is_lost_check
        acts, blocks = isinstance(node, FUNCTIONS) or not is_idle, self._blocks(lines)
        approach = blocks | self._blocks(self._approaches.to(one))
        return Changed(self._side, self._file, tuple(touched[one]), blocks, acts, approach)

    @cached_property
    def _approaches(self) -> Approaches:
        return Approaches(self._statements)

    def blocks_in_function(self, one: Statement) -> frozenset[Block]:
        function = one.function or (isinstance(one.node, FUNCTIONS) and one.node.lineno)
        return self._blocks(
            s.block for s in self._statements if function and s.function == function
        )

    def is_about_kv(self, one: Statement) -> bool:
        node = around.node if (around := self._at_line.get(one.function)) else one.node
        return any(map(_KV_WORDS.search, self.lines[node.lineno - 1 : node.end_lineno]))

    def _users(self, node: ast.stmt) -> set[int]:
        """What runs at import has its effect where its name is used, or else anywhere here."""
        inside = [one for one in self._statements if one.function != AT_IMPORT]
        names = _names_given(node)
        using = {one.block for one in inside if names & _names_used(one.node)}
        return using or {one.block for one in inside} or {AT_IMPORT}

    def _blocks(self, lines: Iterable[int]) -> frozenset[Block]:
        return frozenset(Block(self._side, self._file, line) for line in lines)


def _spelling(one: Statement) -> object:
    """Spell out a statement's own parts, and how many statements each of its bodies has."""
    node = one.node
    plain = [value for _, value in ast.iter_fields(node) if isinstance(value, str | int)]
    plain += [name for name in getattr(node, "names", ()) if isinstance(name, str)]
    clauses = (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    parts = [*head_of(node), *(part for clause in clauses for part in head_of(clause))]
    sizes = [sum(not is_docstring(inner) for inner in body) for body in bodies_of(node)]
    return type(node), plain, [*map(ast.dump, parts)], sizes


def _names_used(node: ast.stmt) -> set[str]:
    return {getattr(one, "id", None) or getattr(one, "attr", "") for one in own_parts(node)}


def _names_given(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(one.asname or one.name).partition(".")[0] for one in node.names}
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return {one.id for one in targets if isinstance(one, ast.Name)}


def _is_only_a_message(node: ast.stmt) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    is_logged = isinstance(call, ast.Call) and ast.unparse(call.func).startswith("logger.")
    return is_logged or isinstance(node, ast.Raise | ast.Pass)
