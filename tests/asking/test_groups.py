import datetime

import numpy as np
import pandas as pd
import pytest

import tellwhy as tw
from tellwhy.asking.groups import Groups


def create_groups(*cells):
    return Groups.from_column(pd.DataFrame({"when": cells}), "When")


@pytest.mark.parametrize(
    "cells",
    [
        (datetime.date(2024, 3, 1), datetime.datetime(2023, 12, 31, 23, 59)),
        ("2024-03-01T00:30:00+02:00", "2023/12/31"),
        ("1/3/2024", "31/12/2023 10:00"),
        ("3/1/24", "12/31/23 1:00 PM"),
        ("01.03.2024", "31.12.2023"),
        ("March 1st, 2024", "Sun, 31 Dec 2023 10:00:00 GMT"),
        ("1-Mar-24", "31-Dec-23"),
        ("01/Mar/24 02:05 PM", "31/Dec/23 11:00 AM"),
        ("2024-Mar-28", "Dec 31 2023"),
        ("08/03/24", "31/12/23"),
        ("01.03.24", "31.12.23"),
        ("Fri Mar 01 14:05:00 +0000 2024", "2023-12-31T23:59:59.123Z"),
        (20240301, "20231231T1200"),
        ("1. März 2024", "domingo, 31 de diciembre de 2023"),
        ("mar. 5 mars 2024", "2023年12月31日"),
        ("March 2024", "2023-12"),
    ],
)
def test_dates_are_grouped_by_the_month_that_they_name(cells):
    groups = create_groups(*cells, None)
    assert groups.monthly and groups.names == ["2024-03", "2023-12", ""]


@pytest.mark.parametrize(
    "cells",
    [
        ("1.2.10", "2.0.1"),
        ("May", "March"),
        ("2023", "2024"),
        ("2024.1", "2024.2"),
        ("18-24", "25-34"),
        ("T-1-2-24", "Room 1 2 24"),
        ("45202", "45203"),
    ],
)
def test_what_is_not_a_date_stays_as_it_is(cells):
    assert create_groups(*cells) == Groups("When", False, list(cells))


US_DATES = [f"{month}/{day}/2024" for month in (1, 2, 3) for day in range(1, 13)]


@pytest.mark.parametrize(
    ("cells", "date_format", "expected"),
    [
        (["1/3/2024", "2/4/2024"], "dmy", {"2024-03", "2024-04"}),
        (["24-03-28", "24-01-05"], "ymd", {"2024-03", "2024-01"}),
        (["20-03-01", "24-05-01"], "ymd", {"2020-03", "2024-05"}),
        ([*US_DATES, "25/3/2024"], "mdy", {"2024-01", "2024-02", "2024-03", "25/3/2024"}),
        (["3/25/2024", "25/3/2024"], "mdy", {"2024-03", "25/3/2024"}),
        (range(45_292, 45_332), "excel", {"2024-01", "2024-02"}),
        (range(45_292, 45_332), "value", set(map(str, range(45_292, 45_332)))),
        (range(1_704_067_200_000, 1_707_000_000_000, 10**8), "unix", {"2024-01", "2024-02"}),
    ],
)
def test_ambiguous_dates_are_refused_until_their_format_is_named(cells, date_format, expected):
    with pytest.raises(tw.TellwhyError, match="--by 'When:"):
        create_groups(*cells)
    groups = Groups.from_column(pd.DataFrame({"when": cells}), f"When:{date_format}")
    assert (groups.column, set(groups.names)) == ("When", expected)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%Y-%b-%d"])
@pytest.mark.parametrize("day_count", [13, 90, 800])
def test_months_match_the_calendar_however_many_cells_are_unknown(pattern, day_count):
    days = pd.date_range("2023-03-01", periods=day_count)
    unknown = ["unknown"] * day_count
    assert create_groups(*days.strftime(pattern), *unknown).names == [
        *days.strftime("%Y-%m"),
        *unknown,
    ]


def test_counts_match_a_cross_table():
    rng = np.random.default_rng(0)
    cells, answer_indices = rng.choice(["a", "a", "A ", "b", ""], 300), rng.integers(-1, 3, 300)
    crossed = pd.crosstab(pd.Series(cells).str.strip().str.lower(), answer_indices)
    groups = create_groups(*cells).count(answer_indices, 3).groups
    assert [group.name for group in groups] == ["a", "b", ""]
    for group in groups:
        row = crossed.loc[group.name]
        assert (group.rows, group.counts) == (row.sum(), row[[0, 1, 2]].tolist())
        assert np.allclose(group.shares, row[[0, 1, 2]] / row[[0, 1, 2]].sum())
