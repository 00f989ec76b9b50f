"""Recognizes credentials by their names and by their format: in the environment, in .env files and in text."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Matched against a name's words, in lower case and joined by spaces.
_SECRET_NAME = re.compile(
    r"(pass ?(word|wd|phrase|code)|secret|credential|(api|access|account|private|license|master|signing) ?key"
    r"|(access|auth|api|bearer|refresh|session) ?token)s?$"
)
_SECRET_VARIABLE = re.compile(
    r"passw(or)?d|passphrase|secret|credential|(api|access) ?key|(token|pass|pwd?|key id)$"
    r"|\b(pass|pwd|pw|psw|pat|token|creds?|cookie|salt|jwt|bearer|sas|webhook|authorization)\b"
)
_SHORT_FOR_SECRET = re.compile(r"\b(pass|pwd?|pat)$")
_POSSIBLY_SECRET = re.compile(r"(key|\b(keys|auth|token|pat|pass|pwd?|pin|signature))\b")
_ORDINARY_NAME = re.compile(
    r"\b(pad|eos|bos|unk|sep|cls|mask|max|to|id|idx|index|word) token$|\b(first|second|forward|backward|num) pass$|"
    r"\b(answer|cache|sort|label|target|metric|split|group|feature|object|ckpt|checkpoint|gpg|public) key$|"
    r"(?<!key )(?<!secret )\bid$|(?<!password )\broot$|\b(file|path|dir|folder|home|sock|tracking uri|"
    r"(host|user)?name|user|host|pod|node|port|mode|type|method|backend|enabled|limit|length|size|count|ttl|timeout|"
    r"env|var|header|region|bucket|model|image|tag|branch|version|revision|ref|commit|sha|checksum|digest|devices|"
    r"nodelist|partition|queue|cluster|project|experiment|run|job|group|dataset)$"
)
_SWITCH = re.compile(r"true|false|none|null|enabled?|disabled?|required|default|auto", re.I)
_NUMBER = re.compile(r"v?\d+(\.\d+)+([a-z]{1,3}\d+|[-+.]\S*)?|[\d.]+e-?\d+|-?\d{1,5}", re.I)  # or a version
_PLACEHOLDER = re.compile(
    r"[$%<\[(!].*|.*(?:[{}]|\.\.\.).*|(\W|x)\1*|[A-Z]+(_[A-Z]+)+|(?i:pass(word)?|token|your.*|empty|dummy|unused"
    r"|change.?me|placeholder|not.?(needed|used|set)|(dummy|fake|test|example|no)[_-](api.)?(key|token))"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_URI = re.compile(r"\w://[^/\s]*(\S*)")
_URI_PASSWORD = re.compile(r"://[^/\s:@'\"]*:(?!\d+[/\s])([^\s'\"@\\\[\]]{1,500})@")
# Tokens with a vendor's prefix, JWTs and private keys.
_ISSUED = re.compile(
    r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b"
    r"|sk-(?=[\w-]{0,60}[A-Za-z0-9]{20})[\w-]+|xox[abprs]-[\w-]{10,}|AIza[\w-]{35}|dapi[0-9a-f]{32}"
    r"|eyJ[\w-]{8,300}\.eyJ[\w-]{8,8000}\.[\w-]+)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/=:, \n\\-]{8,}"
)
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic) ([\w+/=.~-]{12,})")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]{2,60})["']?\]?(?:: ?str)?[ \t]{0,40}[:=][ \t]{0,40}"""
    r"""(?=b?(["'])([^\s"']{4,500})\2|([^\s"',;&]{4,500}))"""
)
# Settings that are no assignment. Each gives a name and a value.
_OTHER_SETTINGS = [
    re.compile(r"""(?:getenv|environ\.get|environ\.setdefault)\(["'](\w{2,60})["'], ?["']([^\s"']{4,500})["']"""),
    re.compile(r"<([\w-]{2,60})>([^\s<]{4,500})</\1>"),
    # A command's option, and a part of a connection string.
    re.compile(r"""(?:--|\b(?:host|user|dbname|port)=[\w{}.-]{1,60} )(password)=([^\s"',;&]{4,500})"""),
]
_SHORTEST = 4


def secrets_in_environment(folder: Path = Path()) -> tuple[str, ...]:
    """Longest first. With those of the .env files in and above `folder`, which code may read without exporting."""
    return _secrets_among((*os.environ.items(), *_dotenv_variables(folder)))


def secrets_in_text(text: str, quoted_only: bool) -> Iterator[str]:
    """Credentials recognized by their format or their name. In source code an unquoted value is mostly a variable."""
    yield from issued_secrets(text)
    yield from (found for found in _URI_PASSWORD.findall(text) if not _PLACEHOLDER.fullmatch(found))
    yield from filter(looks_random, _AUTHORIZATION.findall(text))
    settings = [found for pattern in _OTHER_SETTINGS for found in pattern.findall(text)]
    for name, _, quoted, bare in _ASSIGNMENT.findall(text):
        if quoted or not quoted_only or (len(bare) >= 16 and re.fullmatch(r"[\w+/=-]+", bare) and looks_random(bare)):
            settings.append((name, quoted or bare))
    yield from (value for name, value in settings if _is_secret_setting(_words(name), value))


def issued_secrets(text: str) -> list[str]:
    return _ISSUED.findall(text)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)))


def is_secret_file_name(stem: str) -> bool:
    likely = re.search(r"\b(token|key|creds|auth)$", words := _words(stem)) and not _ORDINARY_NAME.search(words)
    return bool(likely) or is_secret_name(stem)


def looks_random(value: str) -> bool:
    """Whether it has a long run of letters and digits that no one could pronounce."""
    for run in re.findall(r"[A-Za-z0-9]{10,}", re.sub(r"[+/]", "", value) if value.endswith("=") else value):
        pieces = _WORD.findall(run)
        spoken = sum(len(piece) for piece in pieces if _is_pronounceable(piece.lower()))
        if sum(map(str.isalpha, run)) > 2 and len(pieces) >= 4 and spoken < len(run) * (0.5 if len(run) < 20 else 0.7):
            return True
    return bool(_UUID.search(value))


def _is_pronounceable(piece: str) -> bool:
    return len(piece) > 2 and bool(re.search("[aeiouy]", piece)) and not re.search("[^aeiouy]{4}", piece)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return " ".join(word.lower() for word in _WORD.findall(name) if not word.isdigit())


def _is_secret_setting(words: str, value: str) -> bool:
    if _SECRET_NAME.search(words):
        suspect = _words(value) != words or any(map(str.isdigit, value))  # PASSWORD = "password" names a field
    elif _SHORT_FOR_SECRET.search(words) and re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^\\()\[\]]{6,}", value):
        suspect = not words.endswith("pat") or looks_random(value)  # which is also short for pattern
    else:
        suspect = bool(_POSSIBLY_SECRET.search(words)) and looks_random(value)
    return suspect and not (_PLACEHOLDER.fullmatch(value) or _NUMBER.fullmatch(value) or _is_ordinary(words, value))


def _is_ordinary(words: str, value: str) -> bool:
    return bool(_ORDINARY_NAME.search(words) or _SWITCH.fullmatch(value)) or _is_path(value)


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too."""
    if value.startswith("/") and looks_random(value):
        return os.path.exists("/".join(value.split("/")[:2]))  # noqa: PTH110 (Path raises if the name is too long)
    return bool(re.fullmatch(r"(/|~/|\.\.?/).*|[\w./-]+\.(json|ya?ml|toml|txt|pem|ini)", value))


@lru_cache(maxsize=8)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    found: set[str] = set()
    for name, value in variables:
        found.update(secrets_in_text(value, quoted_only=False), map(unquote, _URI_PASSWORD.findall(value)))
        if _is_secret_variable(name, value := value.strip()):
            # Logs are redacted line by line, so each line of a long secret counts too.
            found.update([value], (line.strip() for line in value.splitlines() if len(line.strip()) >= 16))
    return tuple(sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True))


def _is_secret_variable(name: str, value: str) -> bool:
    words = _words(name)
    is_password = _SECRET_NAME.search(words) or _SHORT_FOR_SECRET.search(words)
    if _is_ordinary(words, value) or (_NUMBER.fullmatch(value) and not is_password):
        return False
    if uri := _URI.search(value):
        return bool(re.search(r"hook|secret", words) or (value.startswith("http") and looks_random(uri[1])))
    if _SECRET_VARIABLE.search(words) or _SECRET_NAME.search(words):
        return True
    if _POSSIBLY_SECRET.search(words):
        # SORT_KEY=val_loss is no secret.
        return not re.fullmatch(r"[a-z_]{0,11}|[a-z]+([_/.][a-z]+\d?)+", value)
    if re.search(r"[\s;{]|:/", value) or os.path.exists(value):  # noqa: PTH110
        return False
    like_a_password = all(re.search(each, value) for each in ("[!#$&*^?]", "[A-Za-z]", r"\d", r"^[^=:]{10,}$"))
    return like_a_password or (len(value) >= 12 and looks_random(value))


def _dotenv_variables(folder: Path) -> Iterator[tuple[str, str]]:
    with suppress(OSError):  # the working directory may be gone
        for parent in (folder := folder.absolute(), *folder.parents):
            for name in (".env", ".env.local"):
                with suppress(OSError):
                    if (path := parent / name).is_file():
                        yield from _read_dotenv(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=32)
def _read_dotenv(path: Path, modified: int) -> list[tuple[str, str]]:
    from dotenv.parser import parse_stream  # `dotenv_values` would log bad lines, from inside a write to the log

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return [(each.key, each.value) for each in parse_stream(file) if each.key and each.value]
