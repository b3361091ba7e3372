import random

import pytest

from tests.support.fuzzing import Targets


@pytest.mark.parametrize("name", Targets.NAMES)
def test_damaged_input_is_answered_or_refused_and_never_crashes(calibrated, tmp_path, name):
    targets = Targets(calibrated, tmp_path)
    assert {targets.survives(name, random.Random(seed)) for seed in range(150)} == {True, False}
