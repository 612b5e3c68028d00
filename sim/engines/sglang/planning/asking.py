"""Put a query to SGLang's start-up, or find its answer from an earlier time."""

import os
import subprocess
from collections.abc import Callable
from contextlib import closing

from sim.cache import Memo, stamp
from sim.engines.real.child import Child, Died, fingerprint
from sim.engines.sglang.project import LOG, PROJECT
from sim.engines.vllm.planning.asking import files_named
from sim.engines.vllm.planning.plan import Answer, Query, Wanted
from sim.engines.vllm.planning.source import Model, find_model
from sim.errors import CannotDrive


def ask(query: Query, meanwhile: Callable[[], object]) -> tuple[Answer, list[Model]]:
    """Return the answer, and the models that SGLang asked for. It may raise `InputError`.

    `meanwhile` is called if there is a start-up to wait for.
    """

    def find(wanted: Wanted) -> Model:
        return find_model(wanted.name, wanted.revision, query.trusts_remote_code)

    memo = Memo(query, fingerprint(PROJECT), stamp(files_named(query.words)))
    if known := memo.get():
        answer, digests = known
        models = [*map(find, digests)]
        if [model.digest for model in models] == [*digests.values()]:
            return answer, models
    log, found = 2 if os.environ.get(LOG) else subprocess.DEVNULL, dict[Wanted, Model]()
    with closing(Child(PROJECT, "sim.engines.sglang.planning.meta", {}, log, query.gpu)) as child:
        meanwhile()
        try:
            child.send(query)
            while isinstance(message := child.receive({}), Wanted):
                found[message] = find(message)
                child.send(found[message].folder)
        except Died as error:
            what = f"SGLang's start-up, whose process {error}"
            raise CannotDrive(what, PROJECT.log_advice) from None
    memo.put((message, {wanted: model.digest for wanted, model in found.items()}))
    return message, [*found.values()]
