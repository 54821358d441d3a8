"""A topic as Markdown. An entry stands between two comments; any other text is a person's, an entry a paragraph.

# Deploys

<!-- swarm run=nightly id=5f0c1e -->
The staging database is read-only on Sundays.
<!-- /swarm -->
"""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from swarm._knowledge.entries import Memory
from swarm._knowledge.textfile import readable

_END = r"(?:\r\n|\r(?!\n)|\n)"
_MARKER = re.compile(rf"<!-- (?:swarm((?: +\w+=[^\s>]*)*)|/swarm) +-->[ \t]*(?:{_END}|\Z)")
_BLANK_LINE = re.compile(rf"{_END}[ \t]*(?={_END})")
_SPACE_BELOW = re.compile(f"{_END}?")
_HEADING = re.compile(r"#{1,6}(\s|$)")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")

# Character references stand for what an editor would damage or we would misread, and Markdown shows them rightly.
_FRAGILE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff]|<(?=!-- /?swarm)|&(?=#[0-9]{1,5};)")
_REFERENCE = re.compile(r"&#([0-9]{1,5});")


def title(topic: str) -> str:
    return f"# {literal(topic)}\n"


def literal(text: str) -> str:
    """One line of Markdown that shows `text` and does nothing else."""
    return re.sub(r"[\\`*\[\]<>&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def render(entries: Iterable[Memory]) -> str:
    """Markdown from which `parse` gives back exactly these entries."""
    blocks = []
    for entry in entries:
        fields = {"run": entry.run, "id": entry.id}
        label = "".join(f" {key}={quote(v, errors='surrogatepass')}" for key, v in fields.items() if v is not None)
        text = _FRAGILE.sub(lambda found: f"&#{ord(found[0])};", entry.text)
        blocks.append(f"<!-- swarm{label} -->\n{text}\n<!-- /swarm -->\n")
    return "\n".join(blocks)


def parse(topic: str, text: str) -> list[Memory]:
    entries = []
    for start, end, entry in _parts(topic, text):
        if entry is not None:
            entries.append(entry)
        elif (written := text[start:end]).strip():
            written = readable(written)
            if start == 0:
                heading, _, rest = written.partition("\n")
                written = rest if heading.rstrip() in (title(topic).rstrip(), f"# {topic}") else written
            entries += (Memory(topic, paragraph) for paragraph in _paragraphs(written))
    return entries


def without_run(topic: str, text: str, run: str) -> tuple[str, int]:
    """`text` less the entries of `run`, and how many there were. Every other character stays."""
    kept, position, count = [], 0, 0
    for start, end, entry in _parts(topic, text):
        if entry is not None and entry.run == run:
            kept.append(text[position:start])
            position = below.end() if (below := _SPACE_BELOW.match(text, end)) else end
            count += 1
    return "".join(kept) + text[position:], count


def _parts(topic: str, text: str) -> Iterator[tuple[int, int, Memory | None]]:
    """The span of each marked entry, and of the text between them."""
    markers = list(_MARKER.finditer(text))
    position = 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker.start() < position:
            continue
        yield position, marker.start(), None
        position = marker.end()
        if marker[1] is None:  # an end whose beginning was deleted
            continue
        stop = following.start() if following else len(text)
        if following and following[1] is None:
            position = following.end()
        else:
            # Its end was deleted. Claim one paragraph only, so that `forget` cannot take a person's text below it.
            blank = _BLANK_LINE.search(text, position, stop)
            position = stop = blank.end() if blank else stop
        body = readable(text[marker.end() : stop]).removesuffix("\n")
        fields = {key: _unquote(value) for key, _, value in (field.partition("=") for field in marker[1].split())}
        body = _REFERENCE.sub(lambda found: chr(int(found[1])), body)
        yield marker.start(), position, Memory(topic, body, fields.get("run"), fields.get("id"))
    yield position, len(text), None


def _unquote(value: str) -> str:
    try:
        return unquote(value, errors="surrogatepass")
    except UnicodeDecodeError:
        return value


def _paragraphs(text: str) -> Iterator[str]:
    """Split at blank lines, but keep a heading with what follows it, and a fenced block whole."""
    lines: list[str] = []
    fence, has_body = "", False
    for line in text.split("\n"):
        if found := _FENCE.match(line):
            fence = found[1] if not fence else "" if found[1].startswith(fence) else fence
        if line.strip() or fence:
            lines.append(line)
            has_body = has_body or not _HEADING.match(line)
        elif has_body:
            yield "\n".join(lines).rstrip()
            lines, has_body = [], False
        elif lines:
            lines.append("")
    if lines:
        yield "\n".join(lines).rstrip()
