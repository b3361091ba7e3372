"""The `SUFFICIO_*` variables. Those that only stand for a command's flag are listed with that flag."""

import json
import os
from unittest import mock

from sufficio.bundle.manifest import Connection
from sufficio.offline import server_auditor
from sufficio.runtime.remote_server import RemoteServer
from sufficio.server.settings import ServerSettings

_LIMITS = {"minimum": "min", "exclusiveMinimum": "min", "maximum": "max", "exclusiveMaximum": "max"}


def entries():
    schema = ServerSettings.model_json_schema()
    for name, field in schema["properties"].items():
        facts = ["required" if name in schema.get("required", ()) else "optional"]
        kind = field.get("anyOf", [field])[0]
        kind = schema["$defs"][kind["$ref"].rpartition("/")[2]] if "$ref" in kind else kind
        facts += [f"accepts {choice}" for choice in kind.get("enum", ())] or [f"takes {kind['type']}"]
        facts += [f"{end} {kind[key]}" for key, end in _LIMITS.items() if key in kind]
        facts += [] if field.get("default") is None else [f"default {json.dumps(field['default'])}"]
        yield f"server > {ServerSettings.model_config['env_prefix']}{name.upper()}", facts
    yield "server", []
    # No channel is opened.
    with mock.patch.object(server_auditor, "Client"), mock.patch("sufficio.runtime.remote_server.grpc"):
        yield from _read_by("client", lambda: server_auditor.connect("tls://127.0.0.1:1"))
        yield from _read_by("remote model", lambda: RemoteServer(Connection(address="127.0.0.1:1", tls=True)))


def _read_by(owner, action):
    with mock.patch.object(os.environ, "get", side_effect=lambda name, default=None: default) as get:
        action()
    return [(f"{owner} > {call.args[0]}", []) for call in get.call_args_list if call.args[0].startswith("SUFFICIO_")]
