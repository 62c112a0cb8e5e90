import pytest

from waferscreen.errors import NotFoundError
from waferscreen.results.test_names import matching_tests, the_test

NAMES = ["10:Leak  VDD", "100:Leak VDD io", "110:Vmin core", "110:Vmin core:P2", "1010:Idd 10 MHz"]


@pytest.mark.parametrize(
    ("typed", "places"),
    [("10:Leak VDD", [0]), ("10:leak\N{NO-BREAK SPACE} vdd ", [0]), ("10", [0]), ("110", [2, 3]), ("IO leak", [1])],
)
def test_a_test_is_found_by_its_name_as_pasted_its_number_or_some_words(typed, places):
    assert matching_tests(typed, NAMES) == [NAMES[place] for place in places]


def test_where_no_single_test_fits_the_message_names_some():
    for typed, words in (("leak", "2 tests match 'leak': 10:Leak"), ("110:Vmni core", "nearest are 110:Vmin core")):
        with pytest.raises(NotFoundError, match=words):
            the_test(typed, NAMES)
