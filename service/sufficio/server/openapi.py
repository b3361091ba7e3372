"""The HTTP port's OpenAPI description. Its schemas come from the proto and from the classes that check requests."""

from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

import sufficio
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.oip_protocol import PARAMETERS
from sufficio.server.oip_rest import JSON_LENGTH_HEADER
from sufficio.server.rest_messages import AuditQuery, Feedback
from sufficio_client.v1 import audit_pb2 as pb

# These need no token, like gRPC's health checks and reflection.
OPEN_PATHS = ("/openapi.json", "/v2/health/live", "/v2/health/ready")

Schema = dict[str, Any]

_TEXT, _INTEGER, _NUMBER, _BOOLEAN, _OBJECT = (
    {"type": t} for t in ("string", "integer", "number", "boolean", "object")
)
_FILE = {"type": "string", "format": "binary"}
_PROTO_TYPES = {
    FieldDescriptor.TYPE_BOOL: _BOOLEAN,
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_DOUBLE: _NUMBER,
    FieldDescriptor.TYPE_FLOAT: _NUMBER,
    FieldDescriptor.TYPE_STRING: _TEXT,
    FieldDescriptor.TYPE_UINT32: _INTEGER,
}
_ERRORS = (
    "400: a bad image or option. 401: no valid token. 404: no such model. 408: the body came too slowly. 409: feedback "
    "with no log. 413: the body is too large. 429: no room; try again. 503: the log or a remote model does not answer."
)


@cache
def openapi_document() -> Schema:
    options = AuditQuery.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas = {"Error": _object(error=_TEXT), "Feedback": Feedback.model_json_schema(), **options["$defs"]}
    paths = _audit_paths(options["properties"], schemas) | _inference_paths()
    for path in OPEN_PATHS:
        paths[path]["get"]["security"] = []
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sufficio", "version": sufficio.__version__, "description": "Predictions, with evidence."},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _audit_paths(options: dict[str, Schema], schemas: dict[str, Schema]) -> Schema:
    form = _object(image=_FILE, region_mask=_FILE) | {"required": ["image"]}
    audit = _operation("audit", "Audits an image file", _from_proto(pb.AuditResponse.DESCRIPTOR, schemas))
    audit["parameters"] = [_query_parameter(name, schema) for name, schema in options.items()]
    audit["requestBody"] = _body({"application/octet-stream": _FILE, "multipart/form-data": form})
    feedback = _operation("feedback", "Stores the true label of an earlier request", _OBJECT)
    feedback["requestBody"] = _body({"application/json": _reference("Feedback")})
    models = _from_proto(pb.ListModelsResponse.DESCRIPTOR, schemas)
    return {
        "/v1/audit": {"post": audit},
        "/v1/feedback": {"post": feedback},
        "/v1/models": {"get": _operation("listModels", "Describes the models being served", models)},
        "/openapi.json": {"get": _operation("describeApi", "This description", _OBJECT)},
    }


def _inference_paths() -> Schema:
    tensor = _object(name=_TEXT, datatype=_TEXT, shape=_list(_INTEGER), parameters=_OBJECT, data=_list({}))
    kinds = {int: _INTEGER, float: _NUMBER, str: _TEXT}
    parameters = _object(**{name: kinds[kind] for name, kind in PARAMETERS.items()}, binary_data_output=_BOOLEAN)
    wanted = _object(name={"enum": list(OUTPUTS)}, parameters=_object(binary_data=_BOOLEAN))
    request = _object(id=_TEXT, parameters=parameters, inputs=_list(tensor), outputs=_list(wanted))
    response = _object(model_name=_TEXT, model_version=_TEXT, id=_TEXT, outputs=_list(tensor))
    metadata = _object(name=_TEXT, versions=_list(_TEXT), platform=_TEXT, inputs=_list(tensor), outputs=_list(tensor))
    server, ready = _object(name=_TEXT, version=_TEXT, extensions=_list(_TEXT)), _object(name=_TEXT, ready=_BOOLEAN)
    paths: Schema = {
        "/v2": {"get": _operation("serverMetadata", "The server's name, version and extensions", server)},
        "/v2/health/live": {"get": _operation("serverLive", "Whether the server runs", _object(live=_BOOLEAN))},
        "/v2/health/ready": {"get": _operation("serverReady", "Whether it takes requests", _object(ready=_BOOLEAN))},
        "/v2/models": {"get": _operation("modelNames", "The models' names", _object(models=_list(_TEXT)))},
    }
    by_name = "/v2/models/{model}"
    for prefix, path, names in (
        ("model", by_name, ["model"]),
        ("version", by_name + "/versions/{version}", ["model", "version"]),
    ):
        in_path = {"parameters": [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names]}
        infer = _operation(f"{prefix}Infer", "Audits a tensor of images. In JSON, BYTES are base64", response)
        infer["parameters"] = [{"name": JSON_LENGTH_HEADER, "in": "header", "schema": _INTEGER}]
        infer["requestBody"] = _body({"application/json": request, "application/octet-stream": _FILE})
        infer["responses"]["200"]["content"]["application/octet-stream"] = {"schema": _FILE}
        paths[path] = in_path | {"get": _operation(f"{prefix}Metadata", "A model's inputs and outputs", metadata)}
        paths[f"{path}/ready"] = in_path | {"get": _operation(f"{prefix}Ready", "Whether a model is served", ready)}
        paths[f"{path}/infer"] = in_path | {"post": infer}
    return paths


def _from_proto(message: Any, schemas: dict[str, Schema]) -> Schema:
    """A reference to the schema of a message's JSON form, which is added to `schemas` with those that it needs."""
    fields = {}
    for field in message.fields:
        if field.message_type:
            schema = _from_proto(field.message_type, schemas)
        elif field.enum_type:
            schema = _TEXT | {"examples": [value.name for value in field.enum_type.values]}
        else:
            schema = _PROTO_TYPES[field.type]
        fields[field.name] = _list(schema) if field.is_repeated else schema
    schemas[message.name] = _object(**fields)
    return _reference(message.name)


def _query_parameter(name: str, schema: Schema) -> Schema:
    # An option is left out, and never null.
    value = schema["anyOf"][0] if "anyOf" in schema else {k: v for k, v in schema.items() if k != "description"}
    return {"name": name, "in": "query", "description": schema["description"], "schema": value}


def _operation(name: str, summary: str, answer: Schema) -> Schema:
    responses = {
        "200": {"description": "The answer", "content": {"application/json": {"schema": answer}}},
        "default": {"description": _ERRORS, "content": {"application/json": {"schema": _reference("Error")}}},
    }
    return {"operationId": name, "summary": summary, "responses": responses}


def _body(schemas: dict[str, Schema]) -> Schema:
    return {"required": True, "content": {media_type: {"schema": schema} for media_type, schema in schemas.items()}}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
