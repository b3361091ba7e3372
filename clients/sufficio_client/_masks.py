"""Unpacks the run-length masks in responses."""

from sufficio_client.v1 import audit_pb2 as pb


def decode_mask(mask: pb.Mask) -> bytes:
    """One byte for each pixel, row by row: 255 inside the set and 0 outside."""
    return b"".join((b"\xff" if index % 2 else b"\x00") * run for index, run in enumerate(mask.runs))
