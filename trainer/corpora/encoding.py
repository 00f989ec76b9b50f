"""Reads text in the encodings that people save it in, and repairs mojibake, such as MELD's apostrophes."""

import codecs
import re
from pathlib import Path

# Latin-1 has control codes where Windows-1252 has its quotes and dashes. Five bytes are unassigned in the latter.
_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}
_BYTES = {ord(char): byte for byte, char in _WINDOWS.items()}
# Python reads a byte that isn't UTF-8, in a command line or with `surrogateescape`, as a surrogate.
_MEANT = _WINDOWS | {0xDC00 + byte: char for byte, char in _WINDOWS.items()}
# The UTF-8 of U+2000 to U+203F, and of a control code, when it is read a byte at a time.
_SPLIT_UTF8 = re.compile(f"\xe2\N{EURO SIGN}[{''.join(_WINDOWS[byte] for byte in range(0x80, 0xC0))}]")
# Read as Windows-1252, a control code's second byte is punctuation, which may also follow a word in capitals.
_SPLIT_CONTROL = re.compile("\xc2(?=[\x80-\x9f\u2019])|(?<![A-Z])\xc2(?=[\u2018\u201c\u201d\u2026\u2013\u2014])")


def repair_text(text: str) -> str:
    """Undoes UTF-8 that was decoded as Latin-1 or Windows-1252. Other text comes back as it is."""
    text = _SPLIT_CONTROL.sub("", text).translate(_MEANT)
    return _SPLIT_UTF8.sub(lambda match: match[0].translate(_BYTES).encode("latin-1").decode(), text)


def text_lines(path: Path) -> list[str]:
    """UTF-8, or as Notepad also saves text: UTF-16 with a byte order mark, or Windows-1252."""
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = path.read_text("utf-16", "replace") if is_wide else path.read_text("utf-8-sig", "surrogateescape")
    return repair_text(text).split("\n")
