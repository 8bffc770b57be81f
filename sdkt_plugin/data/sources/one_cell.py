"""Reading one cell: a number, a boolean or a date, however people write it."""

import re
import unicodedata
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

import dateutil.parser

from sdkt_plugin.api.example import composed

# Among numbers, booleans or dates these can only be gaps. Among names, "none" may well be one.
GAP = re.compile(r"n/?a|nan|nat|none|null|[-?.]|#[a-z/0]+[!?]?", re.I)
BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_BITS = {"1": True, "1.0": True, "0": False, "0.0": False}

_CURRENCY = "[$€£¥₹]"
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DRESSED_NUMBER = re.compile(
    rf"(?P<sign>[-+(])?(?P<currency>{_CURRENCY})? ?(?P<late_sign>-)?"
    r"(?P<digits>[.,]?\d[\d.,' ]*?([eE][-+]?\d+)?)(?P<last_sign>[-)])?"
    rf" ?(?P<unit>{_CURRENCY}|%|°[CF]?|(?<= )[^\W\d_]{{1,4}}|(?!st|nd|rd|th)[a-z]{{2,3}})?"
)
_TYPOGRAPHIC = str.maketrans("\u2019\u2212", "'-")
_WIDE_OR_NARROW = re.compile("[\u00a0\u202f\u2009\uff01-\uff5e]")
_EXPONENT = r"([eE][-+]?\d+)?"
NUMBER_WITH_MARK = {
    ".": re.compile(rf"[-+]?(\d*|[1-9]\d{{,2}}(,\d\d)*([,' ]\d{{3}})+)(\.\d*)?{_EXPONENT}"),
    ",": re.compile(rf"[-+]?(\d*|[1-9]\d{{,2}}([.' ]\d{{3}})+)(,\d*)?{_EXPONENT}"),
}
TO_PYTHON = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
CODE = re.compile(r"0\d+")
_NUMBERED_NAME = re.compile(r"\d+[-.): ]* (?P<name>\D*[^\W\d].*)", re.S)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"([T ,]+\d\d?:\d\d[\d:.]* ?([ap]m)? ?(Z|UTC|[-+]\d\d:?(\d\d)?)?)?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_WITH_MONTH_NAME = rf"\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
_CLEAR_DATE = re.compile(rf"({_YEAR_FIRST}|{_WITH_MONTH_NAME}){_TIME}", re.I)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[-+:.\dZ]+)?")
# A spreadsheet's count of days, from 1954 to 2064. It is a date only in a column of dates.
_SERIAL_DATE = re.compile(r"[2-5]\d{4}(\.\d+)?")
_DAY_ZERO_OF_SPREADSHEETS = datetime(1899, 12, 30)
YEAR_LAST = re.compile(
    rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(\d{{4}}|(?<!\.)\d\d){_TIME}", re.I
)


def looks_like_a_number(text: str) -> bool:
    """Say whether a text is a number under either decimal mark, with or without a unit."""
    return digits_and_unit(text) is not None


def is_a_gap(text: str) -> bool:
    """Say whether a text is blank, or marks a missing cell among numbers."""
    return not text or bool(GAP.fullmatch(text))


def plain_text(text: str) -> str:
    """Join accents to their letters, and make no-break spaces ordinary ones."""
    return text if text.isascii() else composed(text).replace("\u00a0", " ")


def digits_and_unit(text: str) -> tuple[str, str] | None:
    """Split a number such as `($1,200.50)` into `-1,200.50` and `$`. Other text gives None."""
    if not text.isascii():  # It may have narrow spaces, or the full-width forms of East Asia.
        text = _WIDE_OR_NARROW.sub(_in_usual_width, text).translate(_TYPOGRAPHIC)
    if _PLAIN_NUMBER.fullmatch(text):
        return text, ""
    found = _DRESSED_NUMBER.fullmatch(text)
    if not found or (found["sign"] == "(") != (found["last_sign"] == ")"):
        return None
    digits = found["digits"]
    if not any(pattern.fullmatch(digits) for pattern in NUMBER_WITH_MARK.values()):
        return None
    is_negative = found["sign"] == "-" or found["late_sign"] or found["last_sign"]
    return f"-{digits}" if is_negative else digits, found["currency"] or found["unit"] or ""


def are_numbered_names(cells: Collection[Any]) -> bool:
    """Say whether some different cells are answers such as `1. Yes` and `2. No`.

    A short name looks like a unit, but a unit would follow several numbers.
    """
    matches = [_NUMBERED_NAME.fullmatch(str(cell)) for cell in cells]
    names = {found["name"] for found in matches if found and not looks_like_a_date(found[0])}
    return len(names) == len(cells) > 1


def _in_usual_width(found: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", found[0])


def as_category(cell: Any) -> str:
    """Write a cell as CSV would hold it. A frame with gaps holds the category 3 as 3.0."""
    return str(int(cell) if type(cell) is float and cell.is_integer() else cell)


def as_boolean(cell: Any) -> bool | None:
    text = str(cell).lower()
    return BOOLEANS.get(text, _BITS.get(text))


def looks_like_a_date(text: str) -> bool:
    return bool(_CLEAR_DATE.fullmatch(text) or YEAR_LAST.fullmatch(text))


def as_date(cell: Any, day_first: bool) -> datetime | None:
    """Convert a date, or give None. A time with an offset is moved to UTC, and loses the offset."""
    text = str(cell)
    if _SERIAL_DATE.fullmatch(text):
        return _DAY_ZERO_OF_SPREADSHEETS + timedelta(seconds=round(float(text) * 86_400))
    if not looks_like_a_date(text):
        return None
    year_last = YEAR_LAST.fullmatch(text)
    # dateutil would swap the day and the month of a date that does not suit the order.
    if year_last and int(year_last["second" if day_first else "first"]) > 12:
        return None
    try:
        if _ISO_DATE.fullmatch(text):  # This parser is a hundred times as fast.
            moment = datetime.fromisoformat(text)
        else:
            moment = dateutil.parser.parse(text, dayfirst=day_first and year_last is not None)
    except (ValueError, OverflowError):
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
