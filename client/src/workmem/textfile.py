"""Reads text as editors and shells really save it: with a BOM, as UTF-16, with CRLF."""

import codecs

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(start: bytes) -> str:
    """The encoding of a file that begins with these bytes. Four are enough."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of its first character.
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode_text(data: bytes) -> str:
    """The text, with "\\n" for every kind of line end. A ValueError names the line that cannot be read."""
    encoding = detect_encoding(data[:4])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid UTF-8 or UTF-16; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
