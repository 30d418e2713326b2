"""Finds the formulas of an xlsx sheet that were never calculated.

Calamine gives a formula's saved value, and cannot tell a formula without one from an empty cell.
"""

import re
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from xlsxwriter.utility import xl_cell_to_rowcol

BOOK, RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


def uncalculated_formulas(file: IO[bytes], sheet: str) -> dict[tuple[int, int], str]:
    """Their text by row and column, counted from 0. Other formats than xlsx give none."""
    if not is_zipfile(file):
        return {}
    with ZipFile(file) as archive:
        if not {BOOK, RELATIONS} <= set(archive.namelist()):
            return {}
        book, relations = (ElementTree.fromstring(archive.read(n)) for n in (BOOK, RELATIONS))
        entry = next(e for e in book.iterfind(".//{*}sheet") if e.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(e.attrib["Target"] for e in relations if e.get("Id") == key)
        paths = {name.lower(): name for name in archive.namelist()}
        path = paths["xl/" + target.lower().lstrip("/").removeprefix("xl/")]
        if not FORMULA_TAG.search(archive.read(path)):  # far quicker than parsing
            return {}
        with archive.open(path) as xml:
            formulas = list(_formulas(xml))
    # XlsxWriter, and so pandas, saves 0 for every formula and asks Excel to calculate on opening.
    pending = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    placeholders = pending and all(value in (None, "0") for _, _, value in formulas)
    return {at: f"={text}" for at, text, value in formulas if value is None or placeholders}


def _formulas(xml: IO[bytes]) -> Iterator[tuple[tuple[int, int], str, str | None]]:
    """Each formula's place, text and saved value. Rows and cells need not state their places."""
    row = -1
    for _, element in ElementTree.iterparse(xml):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            if (formula := cell.find("{*}f")) is not None:
                value = cell.findtext("{*}v", cell.findtext(".//{*}t"))
                is_text = cell.get("t") in ("str", "inlineStr")  # which may rightly be empty
                yield (row, column), formula.text or "", value if value or is_text else None
        element.clear()
