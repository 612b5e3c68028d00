"""Write sim/engines/vllm/planning/serve_table.py from what `vllm_parser` printed for each release.

python -m tests.engines.vllm.planning.write_table ANSWER.json... > sim/engines/vllm/planning/serve_table.py
"""

import json
import sys
import textwrap
from pathlib import Path

HEAD = '''"""The flags of `vllm serve`, as each release's parser has them.

This file is generated: docs/planning.md says how.

A row gives a flag's spellings, with ! before one that turns a switch off. If the flag takes values,
the row goes on with their number and their kind, with ? if None is allowed, and ends with the
choices or the JSON keys. An indented line continues a row.
"""

ROWS: dict[tuple[str, ...], str] = {'''


def main(paths):
    releases, tables = {}, {}
    for answer in (json.loads(Path(path).read_text()) for path in paths):
        for row in answer["flags"]:
            releases.setdefault(row, []).append(answer["version"])
    for row, those in sorted(releases.items()):
        tables.setdefault(tuple(those), []).append(row)
    print(HEAD)
    for those, rows in sorted(tables.items()):
        print(f'    {those}: """'.replace("'", '"'))
        for row in rows:
            whole = {"break_long_words": False, "break_on_hyphens": False}
            print(textwrap.fill(row.replace("|", "| "), 100, subsequent_indent="  ", **whole))
        print('""",')
    print("}")


if __name__ == "__main__":
    main(sys.argv[1:])
