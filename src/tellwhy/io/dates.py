"""The month of each date in a column. An order of fields that is in doubt is never guessed."""

import re
from collections.abc import Collection
from datetime import date, timedelta
from functools import cache

from tellwhy.core.errors import TellwhyError, require

FIELD_ORDERS = ("dmy", "mdy", "ymd")
DATE_FORMATS = (*FIELD_ORDERS, "excel", "unix", "value")
_LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt")
_TIME = re.compile(r"t?(?<!\d)\d\d?:\d\d[:.\d]*( ?[ap]\.?m\.?)?( ?[a-z]{1,4}\b)?( ?[+-][\d:]+)?")
_COMPACT = re.compile(r"\A((?:19|20)\d\d)(\d\d)(\d\d)([t ]?\d{4,6}z?)?\Z")
_FIELD = re.compile(r"(\d+)(?:st|nd|rd|th|er)?|([^\W\d_]+)")
_VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d?\.\d\.\d\d?")
# For numbers that may be dates: their pattern, the day that is 0, and the units in a day.
_EPOCHS = {
    "excel": (re.compile(r"([34]\d{4})([.,]\d+)?"), date(1899, 12, 30), 1),
    "unix": (re.compile(r"(1\d{9})(\d{3}|\.\d+)?"), date(1970, 1, 1), 86_400),
}
_MAX_PLAIN_NUMBERS = 4

type Month = tuple[int, int]


def parse_months(values: Collection[str], column: str, date_format: str | None) -> dict[str, str]:
    """YYYY-MM for each of the distinct `values` that is a date, whatever its time zone.

    The result is empty if fewer than half of them are dates.
    """
    if date_format == "value":
        return {}
    months = _parse_epoch_numbers(values, column, date_format) or _parse_calendar_dates(
        values, column, date_format
    )
    require(months or not date_format, f"The column {column!r} has no {date_format} dates.")
    return {value: f"{year}-{month:02}" for value, (year, month) in months.items()}


def _parse_epoch_numbers(
    values: Collection[str], column: str, date_format: str | None
) -> dict[str, Month]:
    for name, (pattern, epoch, units_per_day) in _EPOCHS.items():
        matches = [*filter(None, map(pattern.fullmatch, values))]
        days = {m[0]: epoch + timedelta(int(m[1]) // units_per_day) for m in matches}
        if date_format == name:
            return {value: (day.year, day.month) for value, day in days.items()}
        recent_count = sum(2010 <= day.year <= date.today().year + 1 for day in days.values())
        if not date_format and recent_count > max(_MAX_PLAIN_NUMBERS, 0.9 * len(values)):
            value, day = next(iter(days.items()))
            raise TellwhyError(
                f"In the column {column!r}, {value} could be a code or the date {day}. Pass --by "
                f"'{column}:{name}' to count by month, or --by '{column}:value' for each value."
            )
    return {}


def _parse_calendar_dates(
    values: Collection[str], column: str, date_format: str | None
) -> dict[str, Month]:
    months: dict[str, Month] = {}
    by_order: dict[str, dict[str, Month]] = {order: {} for order in FIELD_ORDERS}
    for value in values:
        fields = _split_fields(value)
        parsed = {order: month for order in FIELD_ORDERS if (month := _parse(fields, order))}
        has_full_year = any(len(field) == 4 and field.isdecimal() for field in fields)
        is_numeric = all(map(str.isdecimal, fields))
        if parsed and has_full_year and ("ymd" in parsed or not is_numeric):
            months[value] = parsed.popitem()[1]  # its form allows one order only
        else:
            for order, month in parsed.items():
                by_order[order][value] = month
    undecided = {value for parsed in by_order.values() for value in parsed}
    if not date_format and 2 * (len(months) + len(undecided)) < len(values):
        return {}
    if date_format:
        return months | by_order.get(date_format, {})
    return months | _select_order(by_order, undecided, column) if undecided else months


def _select_order(
    by_order: dict[str, dict[str, Month]], values: set[str], column: str
) -> dict[str, Month]:
    """The one order that fits all values. A single outlier does not settle it."""

    def get_year_span(months: dict[str, Month]) -> int:
        return max(months.values())[0] - min(months.values())[0]

    complete = [months for months in by_order.values() if len(months) == len(values)]
    rivals = [months for months in by_order.values() if 2 * len(months) > len(values)]
    if complete:
        selected = complete[0]
        # 28/03/24 also parses with the year first, but a column of such days then spans decades.
        year_first = by_order["ymd"]
        if year_first and get_year_span(year_first) >= get_year_span(selected) + 10:
            rivals = [months for months in rivals if months is not year_first]
        rivals = [
            months
            for months in rivals
            if months != selected
            and (months in complete or len({*months.values()}) < len({*map(selected.get, months)}))
        ]
        if not rivals:
            return selected
    examples = {min(values - months.keys()) for months in rivals if months not in complete}
    raise TellwhyError(
        f"In the column {column!r}, the order of day, month and year is not clear from dates such "
        f"as {' and '.join(sorted(examples | {min(values)}))}. Name it, as in --by '{column}:dmy' "
        "(or :mdy, or :ymd), or write the dates as 2024-03-01."
    )


def _split_fields(value: str) -> list[str]:
    """The numbers and the month's name, without the time and the weekday. Empty for no date."""
    if len(value) > 60 or _VERSION.fullmatch(value):
        return []
    text = _COMPACT.sub(r"\1-\2-\3", _TIME.sub(" ", value.casefold()))
    month_numbers, ignored_words = _load_calendar_words()
    fields = [number or word for number, word in _FIELD.findall(text)]
    fields = [field for field in fields if field in month_numbers or field not in ignored_words]
    fields = fields[1:] if len(fields) == 4 and fields[0] in ignored_words else fields  # "mar."
    if len(fields) == 2 and not re.fullmatch(r"[\d.,]+", text):  # a month and a year
        year, month = fields if re.fullmatch(r"\d{4}", fields[0]) else fields[::-1]
        return [year, month, "1"] if len(year) == 4 else []
    return fields


def _parse(fields: list[str], order: str) -> Month | None:
    try:
        named = dict(zip(order, fields, strict=True))
        year, month = int(named["y"]), _load_calendar_words()[0].get(named["m"]) or int(named["m"])
        if len(named["y"]) == 2:
            year += 2000 if year < 69 else 1900
        date(year, month, int(named["d"]))
    except ValueError, OverflowError:
        return None
    return (year, month) if 1900 <= year < 2100 and len(named["d"]) < 3 else None


@cache
def _load_calendar_words() -> tuple[dict[str, int], set[str]]:
    """The number of each month's name, and the other words that a date may hold."""
    from babel.dates import get_day_names, get_month_names

    month_numbers, ignored_words = {"sept": 9}, {"de", "of", "at", "um", "à", *"年月日년월일"}
    for language in _LANGUAGES:
        for width in ("wide", "abbreviated"):
            for number, name in get_month_names(width, locale=language).items():
                month_numbers[name.casefold().rstrip(".")] = number
            for name in get_day_names(width, locale=language).values():
                ignored_words.update(re.findall(r"\w+", name.casefold()))
    return month_numbers, ignored_words
