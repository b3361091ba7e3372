"""The front ends: gRPC, the Open Inference Protocol, shadow mode and BentoML. Each only translates for the engine."""
