from hypothesis import given
from hypothesis import strategies as st

from sufficio.inputs.table_values import truth_of, value_of


@given(st.integers(-999, 999).filter(bool), st.sampled_from(",."))
def test_a_number_of_thousands_is_never_its_first_digits(number, separator):
    assert value_of(f"{number}{separator}000") != value_of(str(number))
    assert {value_of(f"{number}{separator}{zeros}") for zeros in ("0", "00", "0000")} == {str(number)}


def test_a_thousand_is_no_yes():
    assert [truth_of(cell) for cell in ("1,000", "1,00", "1.000", "0,000", "0.000")] == [None, True, True, False, False]
