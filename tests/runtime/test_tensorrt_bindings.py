"""Holds our use of TensorRT against its real Python bindings, which `.ci/install-tools` fetches.

Our code runs on the simulation, so it can use no name that the simulation lacks. Each of those names must be in the
real bindings, and each call that was made must fit one of the real signatures.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from tests.runtime import simulated_tensorrt
from tests.support.images import ROOT
from tests.support.servers import missing

READ_DOCSTRINGS = """
import json, operator, sys, tensorrt_bindings
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = operator.attrgetter(name)(tensorrt_bindings).__doc__ or ""
    except AttributeError:
        pass
tensorrt_bindings.Dims((1, 2))
print(json.dumps(found))
"""
# What we pass or get back, and the other names that signatures give it.
ALSO_KNOWN_AS = {
    "int": {"SupportsInt"},
    "bytes": {"buffer", "Buffer"},
    "tuple": {"Dims"},
    "Logger": {"ILogger"},
    "NoneType": {"None"},
    "ParserError": {"IParserError"},
}


def simulated_names(holder=simulated_tensorrt, prefix=""):
    for name, value in (getattr(holder, "__members__", None) or vars(holder)).items():
        is_ours = isinstance(value, type) and value.__module__ == simulated_tensorrt.__name__
        if (is_ours or prefix) and (name[0] != "_" or name == "__init__"):
            yield prefix + name
            yield from simulated_names(value, f"{prefix}{name}.") if is_ours else ()


@pytest.fixture(scope="module", params=["10.13", "10.16", "11"])
def docstrings(request):
    folders = sorted((ROOT / ".tools/tensorrt").glob(f"{request.param}.*")) or missing(f"TensorRT {request.param}")
    variables = os.environ | {"PYTHONPATH": str(folders[-1]), "LD_LIBRARY_PATH": str(folders[-1])}
    command = [sys.executable, "-c", READ_DOCSTRINGS, *simulated_names()]
    return json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def fits(docstring, method, arguments, result):
    """Whether an overload takes arguments of these types, and returns that one."""

    def is_a(ours, declared):
        return re.split(r"[.:]", declared)[-1] in {ours, *ALSO_KNOWN_AS.get(ours, ())}

    for parameters, returned in re.findall(rf"^(?:\d+\. )?{method}\(self: [^,)]+(.*)\) -> (\S+)$", docstring, re.M):
        declared = re.findall(r", \w+: ([\w.:]+)( =)?", parameters)
        given, left_out = declared[: len(arguments)], declared[len(arguments) :]
        has_room = len(given) == len(arguments) and all(default for _, default in left_out)
        if has_room and is_a(result, returned) and all(map(is_a, arguments, (kind for kind, _ in given))):
            return True
    return False


def test_every_name_and_call_is_in_the_real_bindings(docstrings, tensorrt, colours):
    bundle, choice = open_bundle(colours), BackendChoice(BackendName.TENSORRT, max_batch=2)
    tensorrt.results["parse"] = False
    with pytest.raises(SetupError):
        open_backend(bundle, choice)
    tensorrt.results.clear()
    open_backend(bundle, choice).warm_up()

    names = set(simulated_names())
    assert {"BuilderFlag.TF32", "Logger.Severity.ERROR", "OnnxParser.num_errors"} < names
    assert names - set(docstrings) == set()
    methods = {name for name in names if re.search(r"\(self: ", docstrings[name]) and not name.endswith("Severity")}
    assert {name for name in methods if "." in name} == {f"{owner}.{method}" for owner, method, *_ in tensorrt.calls}
    assert [call for call in tensorrt.calls if not fits(docstrings[f"{call[0]}.{call[1]}"], *call[1:])] == []


@pytest.mark.parametrize(
    ("arguments", "result"),
    [(["ITimingCache"], "bool"), (["bytes", "bool"], "bool"), (["ITimingCache", "bool"], "NoneType")],
)
def test_a_wrong_call_does_not_fit(docstrings, arguments, result):
    assert not fits(docstrings["IBuilderConfig.set_timing_cache"], "set_timing_cache", arguments, result)
