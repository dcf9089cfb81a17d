"""Recognising a source's layout, and reading it into samples. No image is opened unless the layout needs its size."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from mmrl.config.schema import Source
from mmrl.datasets.dataset import OWN_LAYOUT, Dataset
from mmrl.datasets.hub import is_library_folder, library_tables
from mmrl.datasets.layouts import gui, questions
from mmrl.datasets.layouts.base import Fields, Purpose, Record, Request, TableLayout, attempt
from mmrl.datasets.layouts.coco import COCO
from mmrl.datasets.layouts.image_folder import IMAGE_FOLDER
from mmrl.datasets.layouts.voc import VOC
from mmrl.datasets.layouts.yolo import YOLO
from mmrl.datasets.records import FIELDS, field_names, image_paths, normalised, to_sample
from mmrl.datasets.sample import Sample
from mmrl.datasets.tables import READERS, Row, read_rows
from mmrl.errors import UserError, suggestion


def _own_record(row: Fields, folder: str) -> list[Fields]:
    if "images" in row and "image" not in row:
        row["image"] = row.pop("images")
    return [row]


RECORDS = TableLayout(OWN_LAYOUT, frozenset(), _own_record)
# The first whose columns are all present is taken, so the more specific come first.
TABLE_LAYOUTS = (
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
    RECORDS,
)
FOLDER_LAYOUTS = (COCO, VOC, YOLO)
LAYOUTS = {layout.name: layout for layout in (*FOLDER_LAYOUTS, IMAGE_FOLDER, *TABLE_LAYOUTS)}
IMAGE_COLUMNS = ("image", "images", "img_filename", "image_path", "path", "image_sha256")
ROWS_TO_FIND_IMAGES = 20


def read_dataset(source: Source, purpose: Purpose = None) -> Dataset:
    """The source's samples, with their answers as they stand in the file."""
    dataset, request = Dataset([]), Request(source, purpose)
    for position, (file, row, fields, folder) in enumerate(_records(request, dataset)):
        try:
            if isinstance(fields, str):
                raise ValueError(fields)
            dataset.samples.append(to_sample(fields, position, folder, file, row))
        except ValueError as error:
            dataset.problems.append(f"{file}, {'row ' if isinstance(row, int) else ''}{row}: {error}")
    if not dataset.samples and not dataset.problems:
        raise UserError(f"{source.path}: holds no records")
    _check_ids(dataset)
    return dataset


def _records(request: Request, dataset: Dataset) -> Iterator[Record]:
    source, path = request.source, request.path
    if source.format and source.format not in LAYOUTS:
        raise UserError(f"unknown format '{source.format}'. {suggestion(source.format, LAYOUTS)}")
    on_hub = (
        not path.exists()
        and str(source.path).count("/") == 1
        and path.suffix.lower() not in (*READERS, ".yaml", ".txt")
    )
    if not path.exists() and (not on_hub or path.is_absolute() or path.parent.exists()):
        raise UserError(f"{path}: does not exist")

    layout = LAYOUTS.get(source.format or "") or next(
        (one for one in FOLDER_LAYOUTS if not on_hub and one.recognises(path)), None
    )
    from_library = on_hub or (path.is_dir() and not (path / "data.jsonl").exists() and is_library_folder(path))
    files = [] if from_library else _table_files(path)
    layout = layout or (None if from_library or files else IMAGE_FOLDER)
    if source.subset and not from_library:
        raise UserError(f"{path}: 'subset' applies only to a dataset of the datasets library")
    if layout and not isinstance(layout, TableLayout):
        if source.columns:
            raise UserError(f"{path}: 'columns' applies only to tables, and this is in layout {layout.name}")
        dataset.layout = layout.name
        yield from layout.read(request)
    elif from_library:
        for split, rows in library_tables(request):
            name = f"{source.path} ({split})" if split else str(source.path)
            for record in _table_records(request, dataset, layout, path / "table", name, rows):
                yield (
                    record
                    if isinstance(record.fields, str)
                    else record._replace(fields=record.fields | {"split": split})
                )
    elif len(files) > 1 and any(file.stem.startswith(("train", "val", "test")) for file in files):
        by_split = {file.stem: file for file in files}
        for file in (by_split[split] for split in request.splits(by_split)):
            yield from _table_records(request, dataset, layout, file, str(file), read_rows(file))
    else:
        for file in files:
            yield from _table_records(request, dataset, layout, file, str(file), read_rows(file))
        _choose_by_split_field(request, dataset)


def _table_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (
        sorted(file for file in path.glob(pattern) if file.suffix.lower() in READERS)
        for pattern in ("data.jsonl", "[!.]*", "annotations/*")
    )
    return next(filter(None, found), [])


def _table_records(
    request: Request, dataset: Dataset, layout: TableLayout | None, file: Path, name: str, rows: Iterator[Row]
) -> Iterator[Record]:
    columns = _column_mapping(request.source)
    renamed = ((number, attempt(_renamed, row, columns)) for number, row in rows)
    first = list(itertools.islice(renamed, ROWS_TO_FIND_IMAGES))
    whole = [row for _, row in first if isinstance(row, dict)]
    layout = layout or (RECORDS if columns or not whole else _recognised(whole[0], name))
    dataset.layout = layout.name
    # mmrl's own records name their images relative to the file; no other place is tried.
    names = [] if layout is RECORDS else [item for row in whole for item in _image_names(row)]
    folder = request.image_folder(file, names)
    shared_images: dict[str, object] = {}
    for number, row in itertools.chain(first, renamed):
        converted = row if isinstance(row, str) else attempt(_converted, layout, row, folder, shared_images)
        for fields in [converted] if isinstance(converted, str) else converted:
            yield Record(name, number, fields, folder)


def _converted(layout: TableLayout, row: Fields, folder: str, shared_images: dict[str, object]) -> list[Fields]:
    if layout is not questions.vlmevalkit:
        return list(layout.convert(row, folder))
    # A row may give the index of an earlier one in place of the same image again.
    (record,) = layout.convert(row | {"image": shared_images.get(str(row.get("image"))[:64], row.get("image"))}, folder)
    record["image"] = shared_images[str(row["index"])] = image_paths(record["image"], folder)
    return [record]


def _recognised(row: Fields, file: str) -> TableLayout:
    if {"id", "question", "answer"} <= row.keys():
        return RECORDS
    layout = next(layout for layout in TABLE_LAYOUTS if layout.columns <= row.keys())
    if layout is gui.ui_r1:
        raise UserError(
            f"{file}: its boxes could be x, y, width, height or corners. Say which: format screenspot or format ui-r1."
        )
    return layout


def _column_mapping(source: Source) -> dict[str, str]:
    if not source.format:
        known = FIELDS | {"reasoning", "split", "problem_type", "key_steps"}
        for field in source.columns.keys() - known:
            raise UserError(f"columns: unknown field '{field}'. {suggestion(field, known)}")
    return {field: field_names((column,))[0] for field, column in source.columns.items()}


def _renamed(row: Fields, columns: dict[str, str]) -> Fields:
    row = normalised(row)
    for column in set(columns.values()) - row.keys():
        raise ValueError(f"has no column '{column}'. {suggestion(column, row)}")
    if not columns:
        return row
    return {key: value for key, value in row.items() if key not in columns.values()} | {
        field: row[column] for field, column in columns.items()
    }


def _image_names(row: Fields) -> list[str]:
    values = (row.get(column) for column in IMAGE_COLUMNS)
    return [
        item for value in values for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    ]


def _choose_by_split_field(request: Request, dataset: Dataset) -> None:
    """A table's own `split` field."""
    available = dict.fromkeys(str(sample.extra.get("split", "")) for sample in dataset.samples)
    if chosen := set(request.splits([] if list(available) == [""] else available)):
        dataset.samples = [sample for sample in dataset.samples if str(sample.extra.get("split", "")) in chosen]


def _check_ids(dataset: Dataset) -> None:
    ids = {str(sample.id) for sample in dataset.samples}
    if len(ids) == len(dataset.samples):
        return
    if dataset.layout != OWN_LAYOUT:  # some exports number each split from 0
        for sample in (sample for sample in dataset.samples if "split" in sample.extra):
            sample.id = f"{sample.extra['split']}/{sample.id}"
    seen: dict[str, Sample] = {}

    def check(sample: Sample) -> None:
        if (first := seen.setdefault(str(sample.id), sample)) is not sample:
            raise ValueError(f"duplicate id '{sample.id}', first used in {first.where}")

    dataset.revise(check)
