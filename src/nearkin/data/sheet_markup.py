"""What calamine does not tell of a sheet: its cells' number formats, and formulas that were never calculated.

An XML parser would take several times as long as calamine takes for the whole sheet. So these few tags are
searched for in the bytes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Self
from xml.etree import ElementTree
from zipfile import ZipFile

from nearkin.data.number_formats import NumberFormat
from nearkin.errors import NearkinError

# How many bytes of markup are held at a time.
STRETCH = 2**24
# In bytes. Markup that goes on for longer without the end of a row is no row, and is cut anywhere.
_MAX_ROW = 2**25
# Of the formats that Excel has built in, only this one is not for amounts or dates, and differs from the value.
_BUILT_IN_FORMATS = {"2": "0.00"}
_CELL_TAG = re.compile(rb"<(?:\w+:)?c\s[^>]*>")
_REFERENCE = re.compile(rb'\sr="([A-Z]{1,3})([0-9]{1,7})"')
_STYLE = re.compile(rb'\ss="([0-9]+)"')
# The end of a formula, and then the end of its cell with no result in between, or with the result 0.
_FORMULA_END = rb"<(?:/(?:\w+:)?f|(?:\w+:)?f\b[^>]*/)>\s*"
_NO_RESULT = re.compile(_FORMULA_END + rb"(<(?:\w+:)?v\s*(?:/>|></(?:\w+:)?v>))?\s*</(?:\w+:)?c>")
_ZERO_RESULT = re.compile(_FORMULA_END + rb"<v>0</v>")
_OTHER_RESULT = re.compile(_FORMULA_END + rb"<v>(?!0<)")


@dataclass(frozen=True)
class Survey:
    uncalculated: list[tuple[int, int]]
    """The cells whose formulas have no result."""
    has_errors: bool
    has_merged_cells: bool


@dataclass(frozen=True)
class SheetMarkup:
    """The XML of one sheet. A cell is given as its row, counted from 1, and its column, counted from 0."""

    path: Path
    member: str
    formats: dict[bytes, NumberFormat]
    """By the number of the style, for those styles that change how a number looks."""
    awaits_calculation: bool
    """Whether the program that wrote the workbook asks Excel to calculate it when it is opened."""

    @classmethod
    def of(cls, path: Path, sheet_name: str) -> Self:
        with ZipFile(path) as archive:
            members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

            def elements(part: str, query: str) -> list[ElementTree.Element]:
                return ElementTree.fromstring(archive.read(members[part])).findall(query) if part in members else []

            sheets = {each.get("name"): each for each in elements("xl/workbook.xml", "{*}sheets/{*}sheet")}
            link = next(value for key, value in sheets[sheet_name].items() if key.endswith("}id"))
            targets = {each.get("Id"): each.attrib["Target"] for each in elements("xl/_rels/workbook.xml.rels", "*")}
            settings = elements("xl/workbook.xml", "{*}calcPr")
            own_formats = elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
            styles = elements("xl/styles.xml", "{*}cellXfs/{*}xf")
        codes = _BUILT_IN_FORMATS | {each.attrib["numFmtId"]: each.attrib["formatCode"] for each in own_formats}
        parsed = {number: NumberFormat.parse(code) for number, code in codes.items()}
        return cls(
            path=path,
            member=members["xl/" + targets[link].lower().removeprefix("/").removeprefix("xl/")],
            formats={
                b"%d" % number: found
                for number, style in enumerate(styles)
                if (found := parsed.get(style.get("numFmtId", "")))
            },
            awaits_calculation=any(each.get("fullCalcOnLoad") in ("1", "true") for each in settings),
        )

    def codes(self) -> Iterator[tuple[int, int, NumberFormat]]:
        """Find the cells that are formatted as codes."""
        styles = [style for style, each in self.formats.items() if each.is_code]
        return self._formatted(rb' s="(?:%s)"' % b"|".join(styles)) if styles else iter(())

    def formats_in(self, column: int) -> Iterator[tuple[int, int, NumberFormat]]:
        """Find the formatted cells of one column, unless `codes` finds them all."""
        if all(each.is_code for each in self.formats.values()):
            return iter(())
        return self._formatted(rb' r="%s[0-9]' % column_letters(column).encode())

    def survey(self) -> Survey:
        """Look for what needs more work than reading values. Most sheets have none of it."""
        has_errors = has_merged_cells = False
        empty: list[bytes] = []
        zeros: list[bytes] = []
        may_be_all_zeros = self.awaits_calculation  # XlsxWriter gives every formula the result 0
        for xml in self._stretches():
            has_errors |= b' t="e"' in xml
            has_merged_cells |= b"mergeCell " in xml
            if b"f>" not in xml:
                continue
            for found in _NO_RESULT.finditer(xml):
                tag = _cell_before(xml, found.start())
                if not (found[1] and b' t="str"' in tag):  # which is a formula whose result is the empty text
                    empty.append(tag)
            may_be_all_zeros = may_be_all_zeros and not _OTHER_RESULT.search(xml)
            if may_be_all_zeros:
                zeros += [_cell_before(xml, found.start()) for found in _ZERO_RESULT.finditer(xml)]
        uncalculated = [self._position(tag) for tag in (empty + zeros if may_be_all_zeros else empty)]
        return Survey(uncalculated=uncalculated, has_errors=has_errors, has_merged_cells=has_merged_cells)

    def _formatted(self, attribute: bytes) -> Iterator[tuple[int, int, NumberFormat]]:
        for xml in self._stretches():
            for found in re.finditer(attribute, xml):
                tag = _CELL_TAG.match(xml, xml.rfind(b"<", 0, found.start()))
                style = tag and _STYLE.search(tag[0])
                if tag and style and style[1] in self.formats:
                    yield *self._position(tag[0]), self.formats[style[1]]

    def _position(self, tag: bytes) -> tuple[int, int]:
        if not (found := _REFERENCE.search(tag)):
            raise NearkinError(
                f"{self.path} has formulas or number formats in cells that do not state their position. "
                "Open it in Excel or LibreOffice, and save it again."
            )
        return int(found[2]), column_number(found[1]) - 1

    def _stretches(self) -> Iterator[bytes]:
        """Give the markup in pieces that cut no row apart."""
        with ZipFile(self.path) as archive, archive.open(self.member) as file:
            rest = b""
            while stretch := file.read(STRETCH):
                xml = rest + stretch
                end = xml.rfind(b"row>") + len(b"row>") if b"row>" in xml else 0
                if len(xml) - end > _MAX_ROW:
                    end = len(xml)
                yield xml[:end]
                rest = xml[end:]
            yield rest


def _cell_before(xml: bytes, position: int) -> bytes:
    """Find the opening tag of the cell that this position lies in."""
    while (position := xml.rfind(b"<", 0, position)) >= 0:
        if tag := _CELL_TAG.match(xml, position):
            return tag[0]
    return b""


@cache
def column_number(letters: bytes) -> int:
    """Turn the bytes A into 1, and AA into 27."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def column_letters(column: int) -> str:
    """Turn 0 into A, and 26 into AA."""
    before, last = divmod(column, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)
