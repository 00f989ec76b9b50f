"""Numbers as spreadsheets write them, with a decimal point or comma, and perhaps with the thousands grouped."""

import re
import unicodedata
from collections.abc import Callable

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<gap>[,.' ])\d{3}(?:(?P=gap)\d{3})*(?:(?!(?P=gap))[.,]\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")  # 1,234 and 1.234


def read_number(written: str, semicolons: bool, has_decimal_commas: Callable[[], bool]) -> float:
    """Raises ValueError with the cause. `has_decimal_commas` tells of the number's row, if the number itself can't."""
    text = unicodedata.normalize("NFKC", written).replace("\N{MINUS SIGN}", "-")
    if _EITHER_WAY.fullmatch(text):
        if not has_decimal_commas() if "," in text else semicolons and has_decimal_commas():
            raise ValueError("which could mean two numbers; write the row with decimal points and no thousands marks")
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["gap"], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("not a number") from None


def shows_decimal_comma(cell: str, semicolons: bool) -> bool:
    """Spreadsheets part cells by `semicolons` where the comma is the decimal mark."""
    return bool(re.fullmatch(r"-?[\d.]+,\d+", cell := cell.strip())) and (semicolons or not _EITHER_WAY.fullmatch(cell))
