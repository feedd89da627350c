"""What looks like a secret: by the name that it is given, or by its shape."""

from __future__ import annotations

import re
from collections.abc import Iterable

MASK = "***"

_START = 64

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d{3,}")
# Short words count only when whole, so that "author", "shipping" and "max_tokens" are left alone.
_SECRET_NAME = re.compile(
    r"pass_?(?:word|wd|phrase|code)|secret(?!ar)|credential|authorization|cookies?$|token$|token_value"
    r"|(?:api|access|private|signing|encryption|license|master|account|subscription|auth|ssh)_?key"
    r"|(?:access|refresh|auth|api)_tokens|card_?n(?:umber|o$)|credit_?card$|connection_?string|security_code"
    r"|(?:^|_)(?:auth|pass|pwd?|pin(?:_code)?|otp|totp|jwt|bearer|cv[vc]|ssn|dsn|sig|sessionid)$"
)

_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{1,50}-----|\Z)"
    r"|(?<![\w-])(?:[sr]k[-_](?=[\w-]{0,200}\d)[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|hf_[A-Za-z0-9]{30,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}"
    r"|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*)"
    r"|(?<=\b[Bb]earer )(?![a-z]+\b(?![-_.]\w))[\w.~+/=-]{6,}",
    re.DOTALL | re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*+:)[^\s/]+(?=@)")
# As in a query, a header, JSON or a command line.
_LABEL = re.compile(r"""(?<![\w-])(?:([\w-]++)\\?["']?[ \t]*+[=:][ \t]*+|(--[\w-]++)[ \t]++)""", re.ASCII)
_VALUE = re.compile(
    r"""\\".*?(?:\\"|\Z)|"(?:[^"\\]|\\.)*+"?|'[^']*+'?|(?:(?i:basic|bearer|token) )?[^\s&"']+""", re.DOTALL
)
_BRACKET = re.compile(r'(?<!\\)"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search("_".join(_WORD.findall(name[-100:])).lower()) is not None


def scrub(text: str, known: Iterable[str], found: set[str]) -> str:
    """`text` without the `known` secrets, or anything that looks like one. The latter go into `found`."""
    for secret in sorted(known, key=len, reverse=True):
        # By its start, since the text may have been cut in the middle of a long one.
        first, *rest = text.split(secret[:_START])
        text = MASK.join([first, *(_after_common_start(part, secret[_START:]) for part in rest)])
    text = _SHAPES.sub(MASK, text)

    def hide_password(match: re.Match[str]) -> str:
        found.add(match[0].removeprefix(match[1]))
        return match[1] + MASK

    text = _URL_PASSWORD.sub(hide_password, text)
    kept: list[str] = []
    position = 0
    for label in _LABEL.finditer(text):
        if label.start() < position or not is_secret_name(label[1] or label[2]):
            continue
        if value := _value_at(text, label.end()):
            found.add(value.strip("\\\"'"))
            kept += text[position : label.end()], MASK
            position = label.end() + len(value)
    return "".join(kept) + text[position:]


def _value_at(text: str, start: int) -> str:
    if not text.startswith(("{", "["), start):
        value = _VALUE.match(text, start)
        return value[0] if value else ""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += (bracket[0] in "{[") - (bracket[0] in "}]")
        if not depth:
            return text[start : bracket.end()]
    return text[start:]


def _after_common_start(text: str, other: str) -> str:
    differing = (index for index, pair in enumerate(zip(text, other, strict=False)) if pair[0] != pair[1])
    return text[next(differing, len(other)) :]
