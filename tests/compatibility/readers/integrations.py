"""The names that callers use through the Open Inference Protocol and BentoML."""

from sufficio.server import oip_outputs, oip_protocol
from tests.compatibility.readers.bento import stand_in_for_bentoml
from tests.compatibility.readers.python import parameters


def entries():
    for name, output in oip_outputs.OUTPUTS.items():
        yield f"ModelInfer output > {name}", [output.datatype, *["sent by default"] * output.by_default]
    for name, kind in oip_protocol.PARAMETERS.items():
        yield f"ModelInfer parameter > {name}", [kind.__name__]
    with stand_in_for_bentoml() as endpoints:
        for endpoint in endpoints:
            yield from _endpoint(f"BentoML /{endpoint.__name__}", endpoint)


def _endpoint(route, function):
    yield route, []
    for name, facts in parameters(function):
        # BentoML gives the context itself, and HTTP has no positions.
        if name != "context":
            yield f"{route} > {name}", [fact for fact in facts if not fact.startswith("position")]
