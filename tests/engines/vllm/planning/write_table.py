"""Write the planner's serve_table.toml from what `vllm_parser` printed for each release.

python -m tests.engines.vllm.planning.write_table ANSWER.json...
"""

import json
import sys
from pathlib import Path

from sim.engines.vllm.planning.grammar import SERVE_TABLE

HEAD = """\
# The flags of `vllm serve`, and the releases whose parser has them.
# This file is generated: docs/planning.md says how.
#
# A key gives a flag's spellings, with ! before one that turns a switch off. If the flag takes
# values, the key goes on with their number and their kind, with ? if None is allowed, and ends
# with the choices or the JSON keys.

"""


def table_text(rows_by_release):
    releases = {}
    for release, rows in sorted(rows_by_release.items()):
        for row in rows:
            releases.setdefault(row, []).append(release)
    return HEAD + "".join(f"'{row}' = {json.dumps(releases[row])}\n" for row in sorted(releases))


if __name__ == "__main__":
    answers = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
    if not answers:
        sys.exit(__doc__)
    SERVE_TABLE.write_text(table_text({answer["version"]: answer["flags"] for answer in answers}))
