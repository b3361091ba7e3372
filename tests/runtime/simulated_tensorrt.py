"""The part of TensorRT that we call, on ONNX Runtime and the simulated CUDA.

It records each call, and `test_tensorrt_bindings.py` holds the record against the real bindings. So its classes have
the real ones' names, and whatever is not in the real ones starts with an underscore.
"""

import enum
import functools
import pickle
import sys
from types import SimpleNamespace

import onnx

from sufficio.runtime.sessions import open_session

__version__ = "11.4.0"
_state = SimpleNamespace()


def _recorded(cls):
    def wrap(name, method):
        @functools.wraps(method)
        def call(self, *arguments):
            result = _state.results[name] if name in _state.results else method(self, *arguments)
            _state.calls.append((cls.__name__, name, [type(a).__name__ for a in arguments], type(result).__name__))
            return result

        return call

    for name, method in list(vars(cls).items()):
        if callable(method) and not isinstance(method, type) and (name == "__init__" or name[0] != "_"):
            setattr(cls, name, wrap(name, method))
    return cls


def _made(cls, **fields):
    """An object that only TensorRT can construct."""
    instance = cls()
    vars(instance).update({f"_{name}": value for name, value in fields.items()})
    return instance


class NetworkDefinitionCreationFlag(enum.IntEnum):
    # Its value differs between TensorRT 10 and 11, so no number may be assumed.
    STRONGLY_TYPED = 5


class ExecutionContextAllocationStrategy(enum.Enum):
    USER_MANAGED = 2


class BuilderFlag(enum.Enum):
    TF32 = 1


@_recorded
class Logger:
    class Severity(enum.Enum):
        ERROR = 1

    def __init__(self, severity):
        pass


class IHostMemory(bytes):
    pass


class INetworkDefinition:
    pass


@_recorded
class ParserError:
    def desc(self):
        return "No importer registered for op: Strange"


@_recorded
class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        onnx.checker.check_model(model, full_check=True)
        self._network._model = model
        return True

    def get_error(self, index):
        return ParserError()


@_recorded
class IOptimizationProfile:
    def set_shape(self, name, least, best, most):
        self._shapes[name] = least, most


@_recorded
class ITimingCache:
    def serialize(self):
        return IHostMemory(self._timings)


@_recorded
class IBuilderConfig:
    def clear_flag(self, flag):
        self._flags.remove(flag)

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)
        return len(self._profiles) - 1

    def create_timing_cache(self, timings):
        return _made(ITimingCache, timings=timings)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return cache._timings != b"foreign"


@_recorded
class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return _made(IBuilderConfig, flags={BuilderFlag.TF32}, profiles=[])

    def create_optimization_profile(self):
        return _made(IOptimizationProfile, shapes={})

    def build_serialized_network(self, network, config):
        assert not config._flags
        _state.builds.append(SimpleNamespace(timings=config._cache._timings, profiles=config._profiles))
        config._cache._timings += b"timed"
        return IHostMemory(pickle.dumps((network._model, config._profiles, _state.driver)))


@_recorded
class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        model, profiles, driver = pickle.loads(plan)
        if driver != _state.driver:
            return None
        return _made(ICudaEngine, session=open_session(model, 1), profiles=profiles)


@_recorded
class ICudaEngine:
    device_memory_size_v2 = 12_345

    def create_execution_context(self, strategy):
        return _made(IExecutionContext, engine=self, profile=self._profiles[0], shapes={}, addresses={})


@_recorded
class IExecutionContext:
    def set_optimization_profile_async(self, index, stream):
        self._profile = self._engine._profiles[index]
        return stream in _state.cuda.streams

    def set_device_memory(self, address, size):
        self._workspace = _state.cuda.array(address, size, "uint8")

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        session = self._engine._session
        return name in [tensor.name for tensor in (*session.get_inputs(), *session.get_outputs())]

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return all(least <= size <= most for size, least, most in zip(shape, *self._profile[name], strict=True))

    def execute_async_v3(self, stream):
        cuda, session, shapes = _state.cuda, self._engine._session, dict(self._shapes)
        assert self._workspace.size >= self._engine.device_memory_size_v2
        types = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(bool)": "bool"}

        def execute():
            inputs = session.get_inputs()
            feeds = {i.name: cuda.array(self._addresses[i.name], shapes[i.name], types[i.type]) for i in inputs}
            for output, value in zip(session.get_outputs(), session.run(None, feeds), strict=True):
                cuda.array(self._addresses[output.name], value.shape, value.dtype)[...] = value

        cuda.streams[stream].append(execute)
        return True


def _forget_importers():
    for name in ("engines", "tensorrt_runtime"):
        sys.modules.pop(f"sufficio.runtime.device.{name}", None)


def _simulate(monkeypatch, cuda):
    """Yields the state. `results` forces what a method returns, and a new `driver` makes old plans unreadable."""
    vars(_state).update(cuda=cuda, calls=[], builds=[], results={}, driver=1)
    monkeypatch.setitem(sys.modules, "tensorrt", sys.modules[__name__])
    _forget_importers()
    yield _state
    _forget_importers()
