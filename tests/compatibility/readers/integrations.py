"""The names that callers use through the Open Inference Protocol, HTTP and BentoML."""

from sufficio.server import oip_outputs, oip_protocol
from sufficio.server.openapi import openapi_document
from sufficio.server.rest_messages import Feedback
from tests.compatibility.readers.bento import stand_in_for_bentoml
from tests.compatibility.readers.python import parameters


def entries():
    for name, output in oip_outputs.OUTPUTS.items():
        yield f"ModelInfer output > {name}", [output.datatype, *["sent by default"] * output.by_default]
    for name, kind in oip_protocol.PARAMETERS.items():
        yield f"ModelInfer parameter > {name}", [kind.__name__]
    for path, item in openapi_document()["paths"].items():
        for method in item.keys() & {"get", "post"}:
            yield (route := f"{method.upper()} {path}"), []
            for parameter in item[method].get("parameters", ()):
                yield f"{route} > {parameter['name']}", [f"in {parameter['in']}"]
    for name, field in Feedback.model_fields.items():
        yield f"POST /v1/feedback > {name}", ["required" if field.is_required() else "optional"]
    with stand_in_for_bentoml() as endpoints:
        for endpoint in endpoints:
            yield from _endpoint(f"BentoML /{endpoint.__name__}", endpoint)


def _endpoint(route, function):
    yield route, []
    for name, facts in parameters(function):
        # BentoML gives the context itself, and HTTP has no positions.
        if name != "context":
            yield f"{route} > {name}", [fact for fact in facts if not fact.startswith("position")]
