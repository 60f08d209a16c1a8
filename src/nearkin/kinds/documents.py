"""The text of a file, and the language that it is in."""

import io
import json
import os
import re
import threading
import unicodedata
import zipfile
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from nearkin.data.labelled_tables import text_rows
from nearkin.data.table import Rows, as_text, is_frame
from nearkin.data.table_files import SUFFIXES, read_rows
from nearkin.data.urls import check_no_url
from nearkin.errors import ItemError
from nearkin.files import check_unpacking, decoded

PROSE = "prose"
PROSE_SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".tex", ".docx", ".pdf")
LARGEST_FILE = 100 * 2**20

_LONGEST, _MOST_PAGES, _MOST_PARAGRAPHS, _LARGEST_MARKUP = 5_000_000, 5_000, 200_000, 50 * 2**20
_SUFFIXES = {
    PROSE: PROSE_SUFFIXES,
    "python": (".py", ".pyw", ".ipynb"),
    "java": (".java",),
    "c": (".c",),
    "cpp": (".cpp", ".cc", ".cxx", ".c++", ".h", ".hpp", ".hh", ".cu", ".ino"),
    "c_sharp": (".cs",),
    "javascript": (".js", ".mjs", ".cjs", ".jsx"),
    "typescript": (".ts",),
    "tsx": (".tsx",),
    "go": (".go",),
    "rust": (".rs",),
    # Pygments would take these for REBOL and Objective-C.
    "S": (".r",),
    "Matlab": (".m",),
}
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes}
_MAGIC = re.compile(r"^[ \t]*[%!].*", re.MULTILINE)
_ONE_PDF = threading.Lock()

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXTS = {f"{_WORD}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"}
_CHARACTERS = {
    f"{_WORD}{tag}": text
    for tag, text in {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}.items()
}
_ALTERNATIVES = "{http://schemas.openxmlformats.org/markup-compatibility/2006}AlternateContent"
_REMOVALS = {f"{_WORD}del", f"{_WORD}moveFrom"}
# Beside what was removed: formatting, in which `tab` is a tab stop; and the pronunciation above a Japanese word.
_NO_TEXT = _REMOVALS | {f"{_WORD}pPr", f"{_WORD}rPr", f"{_WORD}rt"}
# Elements that hold no text of the author's if they have this mark: a deleted row, and a form's unanswered prompt.
_VOID_IF = {f"{_WORD}tr": f"{_WORD}trPr/{_WORD}del", f"{_WORD}sdt": f"{_WORD}sdtPr/{_WORD}showingPlcHdr"}


class Document(NamedTuple):
    text: str
    language: str | None
    """`PROSE`, the name of a grammar or of a lexer of Pygments, or None where nothing tells."""


def collect_texts(items: Any) -> Any:
    """`Kind.collect` for texts."""
    if isinstance(items, Rows) or is_frame(items):
        return text_rows(Rows.of(items))
    items = list(items) if isinstance(items, Iterable) and not isinstance(items, str | bytes) else [items]
    if len(items) == 1 and isinstance(items[0], Path) and items[0].suffix.lower() in set(SUFFIXES) - {".txt"}:
        return text_rows(read_rows(items[0]))
    return items


def listed(items: Any) -> Any:
    """What `collect_texts` gave, item by item."""
    return [as_text(cell) for cell in items.columns[items.text or ""].tolist()] if isinstance(items, Rows) else items


def document_of(item: Any) -> Document:
    """A `str` is the text itself, and a `Path` is a file."""
    if isinstance(item, Document):
        return item
    if isinstance(item, str):
        return Document(_clean(item), None)
    if not isinstance(item, os.PathLike):
        raise ItemError(f"a text is a str, or a Path to a text file, not a {type(item).__name__}.")
    try:
        with open(item, "rb") as file:
            return read_document(os.fsdecode(item), file.read(LARGEST_FILE + 1))
    except OSError as error:
        check_no_url(item)
        raise ItemError(f"{error.strerror}. Check the path; on the command line, --text takes text itself.") from error


def read_document(name: str, content: bytes) -> Document:
    if len(content) > LARGEST_FILE:
        raise ItemError(f"it is larger than {LARGEST_FILE // 2**20} MB. Cut it into parts.")
    suffix, language = PurePath(name).suffix.lower(), language_of(name)
    if suffix in (".docx", ".pdf") and content:
        return Document(_clean(_word_text(content) if suffix == ".docx" else _pdf_text(content)), PROSE)
    try:
        with decoded(io.BytesIO(content)) as file:
            text = file.read()
    except UnicodeError as error:
        if not is_program(name) or b"\0" in content:
            raise ItemError(str(error)) from error
        text = content.decode(errors="replace")  # only comments and strings can suffer
    if suffix == ".txt":  # which code is handed in as, too
        language = None
    elif suffix == ".pl":
        language = "Prolog" if ":-" in text else "Perl"
    elif suffix == ".ipynb" and text.strip():
        text, language = _code_cells(text)
    return Document(_clean(text), language)


def language_of(name: str) -> str | None:
    suffix = PurePath(name).suffix
    return _LANGUAGES.get(suffix.lower()) or _lexer_for(suffix.lower()) or _lexer_for(suffix.upper())


def is_program(name: str) -> bool:
    return language_of(name) not in (None, PROSE)


@lru_cache(1_024)
def _lexer_for(suffix: str) -> str | None:
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(f"file{suffix}") if suffix else None
    return lexer and lexer.name


def _at_most(parts: Any, most: int, unit: str) -> Any:
    if len(parts) > most:
        raise ItemError(f"it is longer than {most:,} {unit}. Cut it into parts.")
    return parts


def _clean(text: str) -> str:
    text = unicodedata.normalize("NFC", _at_most(text, _LONGEST, "characters").encode(errors="replace").decode())
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _code_cells(notebook: str) -> Document:
    try:
        parsed = json.loads(notebook)
        suffix = parsed.get("metadata", {}).get("language_info", {}).get("file_extension", ".py")
        cells = ["".join(cell["source"]) for cell in parsed["cells"] if cell["cell_type"] == "code"]
        return Document(_MAGIC.sub("", "\n".join(cells)), language_of(f"file{suffix}"))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ItemError("it is no Jupyter notebook of format 4. Open it and save it again.") from error


def _word_text(content: bytes) -> str:
    import docx
    from docx.oxml import parse_xml

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_unpacking(archive.infolist(), 3 * LARGEST_FILE)
            check_unpacking([each for each in archive.infolist() if each.filename.endswith(".xml")], _LARGEST_MARKUP)
            if archive.testzip():  # python-docx would unpack a part in one go, whatever size it states
                raise ValueError("a part of it is damaged")
        document = docx.Document(io.BytesIO(content))
        links = document.part.rels.values()
        notes = [
            link.target_part for sort in ("/footnotes", "/endnotes") for link in links if link.reltype.endswith(sort)
        ]
        stories = [document.element.body, *(parse_xml(part.blob) for part in notes)]
        _at_most([each for story in stories for each in story.iter(f"{_WORD}p")], _MOST_PARAGRAPHS, "paragraphs")
        reader = _WordReader()
        for story in stories:
            reader.read(story)
        return reader.text()
    except ItemError:
        raise
    except Exception as error:  # python-docx passes on whatever zipfile and lxml raise
        raise ItemError(f"it cannot be read as a Word document ({error}). Save it again, with no password.") from error


class _WordReader:
    """Collects the text that Word shows with all changes accepted. A text box follows the paragraph it is tied to."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._boxes: list[str] = []
        self._in_instruction: list[bool] = []  # for each open field, whether its result is still to come

    def text(self) -> str:
        return "".join(self._pieces + self._boxes).removesuffix("\n")

    def read(self, parent: Any) -> None:
        for element in parent:
            tag = element.tag
            if tag in _TEXTS or tag in _CHARACTERS:
                if not any(self._in_instruction):
                    self._pieces.append(_CHARACTERS.get(tag) or element.text or "")
            elif tag == f"{_WORD}p":
                self._read_paragraph(element)
            elif tag == f"{_WORD}txbxContent":
                box = _WordReader()
                box.read(element)
                self._boxes += box._pieces + box._boxes
            elif tag == _ALTERNATIVES:
                self._read_one_alternative(element)
            elif tag == f"{_WORD}fldChar":
                self._follow_field(element.get(f"{_WORD}fldCharType"))
            elif tag == f"{_WORD}altChunk":
                raise ItemError("a part of it is an embedded file. Open it in Word, and save it again.")
            elif tag not in _NO_TEXT and not _is_void(element):
                self.read(element)

    def _read_paragraph(self, paragraph: Any) -> None:
        self.read(paragraph)
        self._in_instruction.clear()  # a field that is never closed must not hide the rest of the document
        # Where a paragraph's mark was removed, it runs on into the next one.
        if not any(mark.tag in _REMOVALS for mark in paragraph.iterfind(f"{_WORD}pPr/{_WORD}rPr/*")):
            self._pieces += ["\n", *self._boxes]
            self._boxes = []

    def _read_one_alternative(self, alternatives: Any) -> None:
        """Word writes the same content for new and for old programs. The first form that has any text counts."""
        before = len(self._pieces), len(self._boxes)
        for alternative in alternatives:
            self.read(alternative)
            if (len(self._pieces), len(self._boxes)) != before:
                return

    def _follow_field(self, step: str) -> None:
        """A field is `begin`, its instruction, `separate`, its result and `end`. Either part may hold more fields."""
        if step != "begin" and self._in_instruction:
            self._in_instruction.pop()
        if step != "end":
            self._in_instruction.append(step == "begin")


def _is_void(element: Any) -> bool:
    if element.tag in (f"{_WORD}footnote", f"{_WORD}endnote"):  # those with a type are the rules above the notes
        return element.get(f"{_WORD}type", "normal") != "normal"
    mark = element.find(_VOID_IF[element.tag]) if element.tag in _VOID_IF else None
    return mark is not None and mark.get(f"{_WORD}val") not in ("0", "false", "off")


def _pdf_text(content: bytes) -> str:
    import pypdfium2

    try:
        # PDFium serves one thread at a time.
        with _ONE_PDF, closing(pypdfium2.PdfDocument(content)) as document:
            text = "\n".join(page.get_textpage().get_text_range() for page in _at_most(document, _MOST_PAGES, "pages"))
    except pypdfium2.PdfiumError as error:
        raise ItemError(f"it cannot be read as a PDF ({error}) Save it again, with no password.") from error
    if not text.strip():
        raise ItemError("it holds no text, so it may be a scan. Run text recognition on it first.")
    return text.replace("\ufffe", "")  # its mark for a hyphen at the end of a line
