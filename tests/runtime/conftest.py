from tests.runtime.fixtures import cache, cuda, tensorrt

__all__ = ["cache", "cuda", "tensorrt"]
