"""Import SGLang as on one card, and answer kvsan's queries."""

from importlib import import_module

from sim.config.devices import Device
from sim.engines.planning.meta.answering import Answerer, answer_queries
from sim.engines.real.blame import setting_up
from sim.engines.real.messages import Ready
from sim.engines.real.probes import Importer
from sim.engines.sglang.project import PROJECT, releases

_PACKAGE = "sim.engines.sglang.planning.meta"


def _import(device: Device) -> tuple[Ready, Answerer]:
    importer = Importer(PROJECT, traces=False)
    with setting_up("SGLang cannot be imported for this card", releases.install_guide):
        card = import_module(f"{_PACKAGE}.machine").Card(device)
        start_up = import_module(f"{_PACKAGE}.start_up").StartUp(card)
    return Ready(card.version, importer.folder), start_up.answer


if __name__ == "__main__":
    answer_queries(PROJECT, _import)
