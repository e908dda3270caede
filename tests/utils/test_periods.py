from datetime import date, datetime, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_treestab.utils._periods import read_periods

SEASONS = ["spring", "summer", "autumn", "winter"]
LATE_FIRST = ["winter", "spring", "summer"]
ORDERED = pd.Categorical(LATE_FIRST, SEASONS, ordered=True)
MONTHS = pd.to_datetime(["2024-10", "2024-01", "2024-02"])


@pytest.mark.parametrize(
    "periods",
    [
        [10, -1, 2],
        [2.5, 0.5, 1],
        MONTHS,
        MONTHS.tz_localize("Asia/Tokyo"),
        MONTHS.to_period("M"),
        pd.Categorical(MONTHS, MONTHS[[1, 2, 0]], ordered=True),
        [date(2024, 1, 1), date(2023, 1, 1), date(2023, 2, 1)],
        pl.Series(MONTHS.to_numpy()),
        pa.array(MONTHS),
        ORDERED,
        pd.DataFrame({"season": ORDERED}),
        pl.Series(LATE_FIRST, dtype=pl.Enum(SEASONS)),
        pl.DataFrame({"season": pl.Series(LATE_FIRST, dtype=pl.Enum(SEASONS))}),
        pa.array(ORDERED),
        pa.table({"season": pa.array(ORDERED)}),
        pa.chunked_array([pa.array(ORDERED[:1]), pa.array(ORDERED[1:])]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
        pd.Categorical(["10", "8", "9"]),
        pl.Series(["10", "8", "9"], dtype=pl.Categorical),
        pa.array(["10", "8", "9"]).dictionary_encode(),
        np.array([b"10", b"8", b"9"]),
    ],
)
def test_containers(periods):
    assert read_periods(periods, 3).times.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "texts",
    [
        "-2|-1|9|10",
        "0.25|0.5|10",
        "99999|100000|100001",
        "week 9|Week 10|week 11",
        "2023-12|2024-3|2024-10",
        "202312|202401",
        "20231231|20240101",
        "Q3 2023|Q4 2023|Q1 2024",
        "3Q2023|1Q2024",
        "2023Q3|2024Q1",
        "FY2023 H2|FY2024 H1",
        "2023-W52|2024-W01",
        "Sept 2023|December 2023|jan 2024|May 2024",
        "2024-Jan|2024-Feb",
        "12/2023|03/2024|10/2024",
        "13/01/2024|01/02/2024",
        "01/13/2024|02/01/2024",
        "01/12/2023|01/01/2024|01/02/2024",
        "31st Jan 2024|2nd Feb 2024",
        "Jan 31, 2024|Feb 2, 2024",
        "31JAN2024|02FEB2024",
        "2024-01-01 23:00|2024-01-02 01:00",
        "2024-01-02T01:00:00+09:00|2024-01-01T23:00:00Z",
        "2023年12月|2024年1月",
        "only one",
    ],
)
def test_text_that_leaves_no_doubt(texts):
    texts = texts.split("|")
    for rows in (texts, texts[::-1], sorted(texts)):
        labels, times = read_periods(rows)
        assert labels.tolist() == texts
        assert labels[times].tolist() == rows


@pytest.mark.parametrize(
    "texts",
    [
        "Jan|Feb|Mar",
        "a|b|c",
        "01/02/2024|02/01/2024",
        "13/01/2024|01/13/2024",
        "Dec-23|Jan-24",
        "12/23|01/24",
        "122023|012024",
        "2024.9|2024.10",
        "t-1|t-2",
        "1 month ago|2 months ago",
        "2024-01|Feb 2024",
        "2024 spring|2024 autumn",
        "2024-01-01 12:00 am|2024-01-01 01:00 am",
    ],
)
def test_text_in_doubt_is_refused_whatever_the_order_of_the_rows(texts):
    for rows in (texts.split("|"), sorted(texts.split("|"))):
        with pytest.raises(ValueError, match="order in time is unclear"):
            read_periods(rows)


@given(
    st.lists(st.dates(date(1950, 1, 1), date(2050, 1, 1)), min_size=2, max_size=6),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d%m%Y", "%m%d%Y", "%Y%m%d", "%d %b %Y"]),
)
def test_dates_as_text_are_read_rightly_or_refused(days, spelling):
    try:
        times = read_periods([day.strftime(spelling) for day in days]).times
    except ValueError:
        assert spelling not in ("%Y%m%d", "%d %b %Y")
    else:
        assert times.tolist() == [sorted(set(days)).index(day) for day in days]


@pytest.mark.parametrize(
    ("periods", "message"),
    [
        ([1, np.nan, 2], "blanks in 1 of 3 rows, first at position 1"),
        (["2024", None, "2025"], "blanks in 1 of 3"),
        (["2024", " ", "2025"], "blanks in 1 of 3"),
        (pd.to_datetime(["2024", None, "2025"]), "blanks in 1 of 3"),
        (pd.array([1, None, 2]), "blanks in 1 of 3"),
        (pa.array(["a", None, "b"]).dictionary_encode(), "blanks in 1 of 3"),
        (pl.Series(["a", None, "b"], dtype=pl.Enum(["a", "b"])), "blanks in 1 of 3"),
        (["2024-1", "2024-01", "2024-02"], "may be one period"),
        ([1, "2", 3], "int and str that have no order"),
        ([datetime(2024, 1, 1)] * 2 + [datetime.now(timezone.utc)], "time zone"),
        (np.ones((3, 2)), "one entry per row"),
        ([1, 2], "periods and X differ in length"),
    ],
)
def test_bad_input(periods, message):
    with pytest.raises(ValueError, match=message):
        read_periods(periods, 3)
