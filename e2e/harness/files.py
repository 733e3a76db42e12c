"""Files as their usual libraries write them. Those that take a number hold nothing that a guard should find."""

import functools
import io
import random
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from typing import Literal

import docx
import openpyxl  # type: ignore[import-untyped]
from PIL import Image
from reportlab.pdfgen.canvas import Canvas  # type: ignore[import-untyped]

_WORDS = ["the", "committee", "met", "on", "Tuesday", "and", "agreed", "to", "move", "our", "launch", "into", "spring"]


def prose(number: int, lines: int = 40) -> list[str]:
    generator = random.Random(number)
    return [" ".join(generator.choices(_WORDS, k=12)) for _ in range(lines)]


def _saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def pdf(number: int) -> bytes:
    """Its streams are in ASCII85, which is text with many an `@` in it."""
    canvas = Canvas(None, invariant=True)
    for page in range(3):
        for row, line in enumerate(prose(number + 1000 * page)):
            canvas.drawString(40, 800 - 18 * row, line)
        canvas.showPage()
    return bytes(canvas.getpdfdata())


def image(number: int) -> bytes:
    """A PNG of noise, or for other numbers than multiples of four a JPEG, a GIF or a WebP."""
    kind = ("PNG", "JPEG", "GIF", "WEBP")[number % 4]
    noise = Image.frombytes("L", (64, 64), random.Random(number).randbytes(64 * 64))
    return _saved(lambda buffer: noise.save(buffer, kind))


@functools.cache
def _blank_document() -> bytes:
    """The library's template without its 800 KB of styles."""
    document = docx.Document()
    document.styles.element.clear()
    relations = document.part.rels
    for key in [key for key, to in relations.items() if to.reltype.endswith("stylesWithEffects")]:
        del relations[key]
    return _saved(document.save)


def document(*paragraphs: list[str], picture: bytes | None = None) -> bytes:
    """A .docx. Each paragraph is a list of runs, of which every other is bold."""
    result = docx.Document(io.BytesIO(_blank_document()))
    for runs in paragraphs:
        paragraph = result.add_paragraph()
        for index, run in enumerate(runs):
            paragraph.add_run(run).bold = bool(index % 2)
    if picture:
        result.add_picture(io.BytesIO(picture))
    return _saved(result.save)


def workbook(*rows: list[str]) -> bytes:
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return _saved(book.save)


def zipped(members: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members: Mapping[str, bytes], mode: Literal["w", "w:gz"] = "w") -> bytes:
    with tarfile.open(mode=mode, fileobj=(buffer := io.BytesIO())) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 1_760_000_000
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def _notes(number: int) -> dict[str, bytes]:
    return {f"notes/{name}.txt": "\n".join(prose(number, 5 + len(name))).encode() for name in ("monday", "may")}


_OFFICE = "application/vnd.openxmlformats-officedocument"
#: By extension, a media type and the file of each number.
KINDS: dict[str, tuple[str, Callable[[int], bytes]]] = {
    "pdf": ("application/pdf", pdf),
    "docx": (f"{_OFFICE}.wordprocessingml.document", lambda n: document(*([line] for line in prose(n, 10)))),
    "xlsx": (f"{_OFFICE}.spreadsheetml.sheet", lambda n: workbook(*(line.split() for line in prose(n, 5)))),
    "png": ("image/png", image),
    "zip": ("application/zip", lambda n: zipped(_notes(n))),
    "tar": ("application/x-tar", lambda n: tarred(_notes(n))),
    "tar.gz": ("application/gzip", lambda n: tarred(_notes(n), "w:gz")),
}
