import pytest

from tests.model_selection.common import Spy


@pytest.fixture
def fits():
    """The log of every Spy's fits during one test."""
    Spy.fits.clear()
    return Spy.fits
