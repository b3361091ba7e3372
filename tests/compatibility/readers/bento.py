"""Our BentoML module over a stand-in for BentoML, whose import is slow and is not needed to read signatures."""

import importlib.util
import sys
from contextlib import contextmanager
from unittest import mock

import pytest

_NAME = "sufficio.server.bento"


@contextmanager
def stand_in_for_bentoml():
    """Yields the functions that are endpoints."""
    bentoml = mock.Mock()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("bentoml", "bentoml.exceptions", "bentoml.models"):
            patch.setitem(sys.modules, name, bentoml)
        module = importlib.util.module_from_spec(importlib.util.find_spec(_NAME))
        module.__spec__.loader.exec_module(module)
        patch.setitem(sys.modules, _NAME, module)
        yield [call.args[0] for call in bentoml.api.call_args_list]
