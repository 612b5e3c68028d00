"""Write the generated parts of docs/reference.md: the findings, and the commands from their help.

Run it after a change to a command's options. tests/test_docs.py fails until then.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from sim.atomic import atomic_text
from sim.cli.program import cli
from sim.report.facts import EXPLANATIONS

PAGE = Path(__file__).parents[1] / "docs/reference.md"
Option = tuple[str, str]
"""An option is its usage and its help."""


def regenerated(page: str) -> str:
    for name, lines in (("findings", findings()), ("commands", commands())):
        before, rest = page.split(f"<!-- {name} -->\n")
        body = "".join(f"{line}\n" for line in lines)
        page = f"{before}<!-- {name} -->\n{body}{rest[rest.index('<!-- end -->') :]}"
    return page


def findings() -> Iterator[str]:
    return (f"- `{kind}`: {entry['meaning']}" for kind, entry in EXPLANATIONS.items())


def commands() -> Iterator[str]:
    """An option that several commands share is described once, at the end."""
    found = dict(_under(cli, "kvsan"))
    uses = Counter(option for command in found.values() for option in _options(command))
    for name, command in found.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        summary = " ".join((command.help or "").partition("\n\n")[0].split())
        shared = [option[0].split()[0] for option in _options(command) if uses[option] > 1]
        takes = f" It takes {', '.join(f'`{flag}`' for flag in shared)}." if shared else ""
        yield from (f"**`{usage}`** {summary}{takes}", "")
        if own := [_item(option) for option in _options(command) if uses[option] == 1]:
            yield from (*own, "")
    yield from ("### Shared options", "")
    yield from (_item(option) for option, count in uses.items() if count > 1)


def _under(group: click.Group, prefix: str) -> Iterator[tuple[str, click.Command]]:
    for name in group.commands:
        yield f"{prefix} {name}", (command := group.commands[name])
        if isinstance(command, click.Group):
            yield from _under(command, f"{prefix} {name}")


def _options(command: click.Command) -> list[Option]:
    return [
        (_usage(one), one.help or "") for one in command.params if isinstance(one, click.Option)
    ]


def _usage(option: click.Option) -> str:
    choices = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else None
    return " ".join(filter(None, [option.opts[0], option.metavar or choices]))


def _item(option: Option) -> str:
    usage, about = option
    about = re.sub(r"@[\w.]*\w", r"`\g<0>`", about)  # GitHub would take it for a mention.
    return f"- `{usage}`: {about}"


if __name__ == "__main__":
    with atomic_text(PAGE) as file:
        file.write(regenerated(PAGE.read_text("utf-8")))
