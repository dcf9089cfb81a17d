"""Records from tables: which files or hub splits to read, and which layout their rows have."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from mmrl.datasets.dataset import OWN_LAYOUT
from mmrl.datasets.hub import is_library_folder, library_tables
from mmrl.datasets.layouts import gui, questions, videos
from mmrl.datasets.layouts.base import Fields, Record, Request, TableLayout, attempt, table_layout
from mmrl.datasets.records import CLIP_FIELDS, FIELDS, field_names, media_kind, normalised
from mmrl.datasets.tables import READERS, Row, read_rows
from mmrl.errors import UserError, suggestion

MEDIA_COLUMNS = ("image", "images", "img_filename", "image_path", "path", "image_sha256", "video", "videos")
MAPPABLE_FIELDS = FIELDS | CLIP_FIELDS | {"reasoning", "split", "problem_type", "key_steps", "highlights", "tool_calls"}
ROWS_TO_FIND_IMAGES = 20


@table_layout(OWN_LAYOUT, "")
def own_records(row: Fields, folder: str) -> list[Fields]:
    for name in ("image", "video"):
        if f"{name}s" in row and name not in row:
            row[name] = row.pop(f"{name}s")
    return [row]


# The first whose columns are all present is taken, so the more specific come first.
TABLE_LAYOUTS = (
    videos.qvhighlights,
    videos.charades_table,
    videos.vsi_bench,
    videos.video_mme,
    videos.tempcompass,
    gui.screenspot_pro,
    gui.screenspot,
    gui.android_control,
    gui.gui_r1,
    gui.se_gui,
    questions.conversations,
    questions.messages,
    questions.mm_eureka,
    questions.referring,
    questions.easyr1,
    questions.vlm_r1_results,
    questions.refcoco,
    questions.cv_bench,
    questions.vstar,
    questions.pixmo_count,
    questions.r1_sgg,
    questions.vlmevalkit,
    gui.ui_r1,
    own_records,
)


def is_library_dataset(path: Path) -> bool:
    """A hub id such as org/name, or a folder that the datasets library reads."""
    if path.exists():
        return path.is_dir() and not (path / "data.jsonl").exists() and is_library_folder(path)
    return len(path.parts) == 2 and not path.parent.exists() and path.suffix.lower() not in (*READERS, ".yaml", ".txt")


def table_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("data.jsonl", "[!.]*", "annotations/*"):
        if files := sorted(file for file in path.glob(pattern) if file.suffix.lower() in READERS):
            return files
    return []


class TableReader:
    def __init__(self, request: Request, layout: TableLayout | None) -> None:
        self._request = request
        source = request.source
        for field in () if source.format else source.columns.keys() - MAPPABLE_FIELDS:
            raise UserError(f"columns: unknown field '{field}'. {suggestion(field, MAPPABLE_FIELDS)}")
        self._columns = {field: field_names((column,))[0] for field, column in source.columns.items()}
        self._stated = layout or (own_records if self._columns else None)
        self.layout = self._stated or own_records  # of the last table read
        self.split_is_chosen = True  # if not, the rows' own `split` field has yet to decide

    def __iter__(self) -> Iterator[Record]:
        request, path = self._request, self._request.path
        if is_library_dataset(path):
            for split, rows in library_tables(request):
                yield from self._records(path / "table", f"{path} ({split})" if split else str(path), rows, split)
            return
        files = table_files(path)
        self.split_is_chosen = len(files) > 1 and any(file.stem.startswith(("train", "val", "test")) for file in files)
        stems = [file.stem for file in files]
        chosen = request.splits(stems) if self.split_is_chosen else stems
        for file in (file for file in files if file.stem in chosen):
            split = file.stem if self.split_is_chosen and len(chosen) > 1 else None
            yield from self._records(file, str(file), read_rows(file), split)

    def _records(self, file: Path, name: str, rows: Iterator[Row], split: str | None) -> Iterator[Record]:
        renamed = ((number, attempt(self._renamed, row)) for number, row in rows)
        first = list(itertools.islice(renamed, ROWS_TO_FIND_IMAGES))
        whole = [row for _, row in first if isinstance(row, dict)]
        self.layout = self._stated or (_recognised(whole[0], name) if whole else own_records)
        # mmrl's own records name their images relative to the file; no other place is tried.
        images = [] if self.layout is own_records else [image for row in whole for image in _image_names(row)]
        likely = [place for name in filter(None, [self.layout.media_folder]) if (place := file.parent / name).is_dir()]
        folder, convert = self._request.image_folder(file, images, likely), self.layout.converter()

        def records_of(row: Fields) -> list[Fields]:
            records = [_with_overlooked(fields, row) for fields in convert(row, folder)]
            return [fields | {"split": split} for fields in records] if split else records

        for number, row in itertools.chain(first, renamed):
            converted = row if isinstance(row, str) else attempt(records_of, row)
            for fields in [converted] if isinstance(converted, str) else converted:
                yield Record(name, number, fields, folder)

    def _renamed(self, row: Fields) -> Fields:
        row = normalised(row)
        if not self._columns:
            return row
        for column in set(self._columns.values()) - row.keys():
            raise ValueError(f"has no column '{column}'. {suggestion(column, row)}")
        others = {key: value for key, value in row.items() if key not in self._columns.values()}
        return others | {field: row[column] for field, column in self._columns.items()}


def _with_overlooked(fields: Fields, row: Fields) -> Fields:
    """Users' tables resemble published ones. What a layout does not know of must not vanish from them."""
    if fields is row:
        return fields
    options = fields.get("options") or row.get("options") or row.get("choices") or None
    return (
        fields
        | {"options": options}
        | ({} if fields.get("image") or fields.get("video") else {k: v for k, v in row.items() if media_kind(k, v)})
    )


def _recognised(row: Fields, file: str) -> TableLayout:
    if {"id", "question", "answer"} <= row.keys():
        return own_records
    layout = next(layout for layout in TABLE_LAYOUTS if layout.columns <= row.keys())
    if layout is questions.vlmevalkit and not file.lower().endswith(".tsv") and not {"a", "image_path"} & row.keys():
        return own_records  # pandas calls its row numbers "index" too
    if layout is gui.ui_r1:
        raise UserError(
            f"{file}: its boxes could be x, y, width, height or corners. Say which: format screenspot or format ui-r1."
        )
    return layout


def _image_names(row: Fields) -> list[str]:
    values = (row.get(column) for column in MEDIA_COLUMNS)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, str)]
