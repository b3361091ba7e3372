"""A sample that is made again by later code proves nothing."""

import hashlib

from tests.compatibility.copies import SAMPLES


def test_no_sample_has_changed():
    for line in (SAMPLES / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((SAMPLES / name).read_bytes()).hexdigest() == digest, f"restore {name}"
