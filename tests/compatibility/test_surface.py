"""A program written against a release keeps working."""

import pytest

from tests.compatibility.listing import AREAS, breaks, current, listed


@pytest.mark.parametrize("area", AREAS)
def test_nothing_listed_is_gone_or_changed(area):
    old = listed(area)
    assert old
    problems = list(breaks(old, current(area)))
    assert not problems, "\n".join(problems)


def test_the_version_flag(cli):
    # It is read before the commands are, so the list cannot hold it.
    done = cli("--version")
    assert (done.status, done.out.split()[0]) == (0, "sufficio")


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        ({"f > b": ["optional"]}, False),
        ({"g": [], "g > a": ["required"]}, False),
        ({"f > a": ["optional", "accepts x", "accepts y"]}, False),
        ({"f > n": ["optional", "min 0"]}, False),
        ({"f > b": ["required"]}, True),
        ({"f > a": ["required", "accepts y"]}, True),
        ({"f > n": ["required", "min 1"]}, True),
        ({"f > n": ["optional", "min 2"]}, True),
        ({"f > n": ["optional", "min 1", "max 9"]}, True),
        ({"f > n": None}, True),
    ],
)
def test_additions_pass_and_other_changes_do_not(change, is_break):
    old = {"f": [], "f > a": ["required", "accepts x"], "f > n": ["optional", "min 1"]}
    new = {name: facts for name, facts in (old | change).items() if facts is not None}
    assert any(breaks(old, new)) == is_break
