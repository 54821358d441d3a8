"""Text files as editors save them: read in any common encoding, and written back in the same one."""

import re
from typing import Self

import msgspec

_BOM = "\ufeff"
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # the mark of UTF-32 LE begins like that of UTF-16 LE
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
_LINE_END = re.compile(r"\r\n?|\n")


class TextFile(msgspec.Struct, frozen=True):
    """`text` has the file's own line ends, and a surrogate for each byte that is not UTF-8, so none is ever lost."""

    text: str
    encoding: str = "utf-8"
    marked: bool = False

    @classmethod
    def decode(cls, data: bytes) -> Self:
        for encoding in _WIDE:
            if data.startswith(_BOM.encode(encoding)):
                return cls(_decode_wide(data, encoding)[1:], encoding, marked=True)
        if guess := _unmarked_utf16(data):
            return cls(_decode_wide(data, guess), guess, marked=True)  # marked from now on, so we guess only once
        text = data.decode("utf-8", "surrogateescape")
        return cls(text.removeprefix(_BOM), marked=text.startswith(_BOM))

    def encode(self, text: str) -> bytes:
        """`text`, as this file is saved."""
        errors = "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"
        return (_BOM * self.marked + text).encode(self.encoding, errors)

    @property
    def newline(self) -> str:
        found = _LINE_END.search(self.text)
        return found[0] if found else "\n"

    def with_paragraphs(self, addition: str) -> str:
        """The text, a blank line, then `addition` with the line ends of this file."""
        gap = 2 - min(2, len(end := readable(self.text[-4:])) - len(end.rstrip("\n"))) if self.text else 0
        return self.text + ("\n" * gap + addition).replace("\n", self.newline)


def readable(text: str) -> str:
    """Part of a `TextFile.text` as its writer meant it: plain line ends, and stray bytes read as Windows-1252."""
    # NULs are what remains of UTF-16 that PowerShell's `>>` added to a file in UTF-8; marks, of joining two files.
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    return _STRAY_BYTE.sub(_as_windows, text.replace(_BOM, ""))


def _as_windows(found: re.Match[str]) -> str:
    return bytes([ord(found[0]) - 0xDC00]).decode("cp1252", "replace")


def _decode_wide(data: bytes, encoding: str) -> str:
    newline = "\n".encode(encoding)
    head, last, tail = data.rpartition(newline)
    added = ""
    if last and len(head) % len(newline) == 0 and tail.endswith(b"\n") and b"\0" not in tail:
        data, added = head + last, tail.decode(errors="replace")  # a shell's `>>` adds UTF-8 to whatever is there
    try:
        return data.decode(encoding, "surrogatepass") + added
    except UnicodeDecodeError:
        return data.decode(encoding, "replace") + added


def _unmarked_utf16(data: bytes) -> str | None:
    """In UTF-16 every space, line end and Latin letter has a NUL on the same side; UTF-8 text has none."""
    if b"\0" not in data or len(data) % 2 or b"<!-- swarm" in data:
        return None
    even, odd = data[0::2].count(0), data[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    text = data.decode(encoding, "replace")
    return encoding if max(even, odd) * 4 > len(data) or 2 * text.count("\n") > data.count(b"\n") else None
