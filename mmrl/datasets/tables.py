"""Numbered rows from JSON Lines, JSON, CSV, TSV and Parquet files."""

import csv
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mmrl.errors import UserError, brief
from mmrl.files import open_text, parse_json, read_json

Row = tuple[int, dict[str, Any]]

MAX_ROW_CHARACTERS = 64_000_000  # room for a base64 photograph
csv.field_size_limit(MAX_ROW_CHARACTERS)


def read_rows(path: Path) -> Iterator[Row]:
    """Each record with the number its user sees: the line in a text file, else the position from 1."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        reason = f"should end in one of {', '.join(READERS)}" if path.exists() else "does not exist"
        raise UserError(f"{path}: {reason}")
    return reader(path)


def json_rows(content: Any, path: Path) -> Iterator[Row]:
    if isinstance(content, dict):
        # Exports often wrap their records in one key, such as "data" or "results".
        lists = [
            value for value in content.values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        content = lists[0] if len(lists) == 1 and "question" not in content else [content]
    if not isinstance(content, list):
        raise UserError(f"{path}: should hold a list of records, not {brief(content)}")
    for number, row in enumerate(content, 1):
        yield number, _record(row, path, number)


def _json_lines(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise UserError(f"{path}, row {number}: is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
            if line.strip() == "[":
                raise UserError(f"{path}: holds one JSON list, not a record on each line. Rename it to .json.")
            if not line.isspace():
                yield number, _record(parse_json(line, f"{path}, row {number}"), path, number)


def _record(row: Any, path: Path, number: int) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise UserError(f"{path}, row {number}: should be a JSON object, not {brief(row)}")
    return row


def _delimited(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        skipped = 0
        while (line := file.readline()) and (not line.strip(",;\t \r\n") or line.lower().startswith("sep=")):
            skipped += 1
        delimiter = max(",;\t", key=line.count)
        reader = csv.reader(itertools.chain([line], file), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            header = [name.strip() for name in next(reader, [])]
            names = [name for name in header if name]
            if len(set(names)) < len(names):
                raise UserError(f"{path}, row {skipped + 1}: the header names a column twice: {brief(names, 200)}")
            for number, cells in enumerate(reader, skipped + 2):
                filled = [(name, cell) for name, cell in itertools.zip_longest(header, cells) if cell and cell.strip()]
                if any(name is None or (not name and len(names) < 2) for name, _ in filled):
                    raise UserError(
                        f"{path}, row {number}: has more cells than the header {brief(names, 200)}. "
                        f"The header must be the first row, and a cell that contains '{delimiter}' needs quotes."
                    )
                if filled:
                    yield number, dict.fromkeys(names) | {name: cell.strip() for name, cell in filled if name}
        except csv.Error as error:
            raise UserError(f"{path}, line {skipped + reader.line_num}: is not valid CSV ({error})") from None


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=256)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error})") from None


def structured(value: Any) -> Any:
    """A list or object that a spreadsheet cell holds as JSON text; any other value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": lambda path: json_rows(read_json(path), path),
    ".csv": _delimited,
    ".tsv": _delimited,
    ".parquet": _parquet,
}
