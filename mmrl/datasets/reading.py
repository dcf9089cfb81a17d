"""Recognising a source's layout, and reading it into samples."""

from collections.abc import Callable, Iterable

from mmrl.config.given import is_data_name
from mmrl.config.schema import Source
from mmrl.datasets.dataset import OWN_LAYOUT, Dataset
from mmrl.datasets.layouts.annotations import TOOL_LAYOUTS, classes_in
from mmrl.datasets.layouts.base import LEFT_OUT, REPAIR, FolderLayout, Purpose, Record, Request, TableLayout, is_split
from mmrl.datasets.layouts.image_folder import IMAGE_FOLDER
from mmrl.datasets.layouts.registry import FOLDER_LAYOUTS, LAYOUTS
from mmrl.datasets.missing import is_about_missing_file, missing_file
from mmrl.datasets.repository import HUB_ID, open_repository
from mmrl.datasets.table_reading import TableReader, is_library_dataset, table_files
from mmrl.errors import UserError, suggestion
from mmrl.records.fields import to_sample
from mmrl.records.sample import Sample, place


def read_dataset(
    source: Source,
    purpose: Purpose = None,
    keeps_columns: bool = False,
    has_task: bool = True,
    needs_media: Callable[[Sample], bool] = lambda sample: True,
    keeps_masks: bool = False,
) -> Dataset:
    """The source's samples, with their answers as they stand in the file. Media are fetched only if one lacks them."""

    def read(plain: Source) -> Dataset:
        return _read(Request(plain, purpose, keeps_columns, has_task, keeps_masks=keeps_masks))

    if not source.files or is_data_name(source.path):
        return read(source)
    repository = open_repository(source)
    dataset = read(repository.labels)
    wanted = (sample for sample in dataset.samples if source.skip_missing or needs_media(sample))
    is_lacking = dataset.skipped or any(map(is_about_missing_file, dataset.problems)) or any(map(missing_file, wanted))
    if is_lacking and (fetched := repository.with_media()):
        dataset = _with_loose_files(read(fetched), dataset)  # each layout has its own way of finding a file
    return dataset


def require_existing(source: Source) -> None:
    """What can be told of its path and its format without reading it."""
    path = Request(source, None).path
    is_remote = is_library_dataset(path) or (source.files and HUB_ID.fullmatch(str(source.path)))
    if not (is_data_name(source.path) or path.exists() or is_remote):
        raise UserError(f"{path}: does not exist")
    if source.format and source.format not in LAYOUTS:
        raise UserError(f"unknown format '{source.format}'. {suggestion(source.format, LAYOUTS)}")


def _with_loose_files(unpacked: Dataset, loose: Dataset) -> Dataset:
    """A copy may hold files beside its archives, and those come first. It is also where a missing one belongs."""
    beside = {(sample.where, sample.id): sample for sample in loose.samples}
    for sample in unpacked.samples:
        if (own := beside.get((sample.where, sample.id))) and (missing_file(sample) or not missing_file(own)):
            sample.images, sample.video = own.images, own.video
    return unpacked


def _read(request: Request) -> Dataset:
    source, layout = request.source, _layout(request)
    if source.subset and not is_library_dataset(request.path) and request.path.suffix.lower() != ".xlsx":
        raise UserError(f"{source.path}: 'subset' applies only to a workbook or a dataset of the datasets library")
    if isinstance(layout, FolderLayout):
        if source.columns:
            raise UserError(f"{source.path}: 'columns' applies only to tables, and this is in layout {layout.name}")
        dataset = _samples(layout.read(request), source)
    else:
        reader = TableReader(request, layout)
        dataset, layout = _samples(reader, source), reader.layout
        dataset.boxes = layout.boxes
        if layout.lists_classes:
            classes = classes_in(sample.answer for sample in dataset.samples)
            for sample in dataset.samples:
                sample.label_set = sample.label_set or classes
        if not reader.split_is_chosen:
            _choose_by_split_field(request, dataset)
    dataset.layout, dataset.splits = layout.name, request.chosen
    dataset.flaws += request.flaws
    _empty_where_only_tagged(dataset)
    if not (dataset.samples or dataset.problems or dataset.skipped):
        reasons = "".join(f" ({flaw}: {n})" for flaw, n in dataset.flaws.items())
        raise UserError(f"{source.path}: holds no records{reasons}")
    return dataset


def _layout(request: Request) -> FolderLayout | TableLayout | None:
    """The source's layout; None for a table whose first row has to tell."""
    name, path = request.source.format, request.path
    is_given = is_data_name(request.source.path)
    require_existing(request.source)
    if name:
        if is_given and isinstance(LAYOUTS[name], FolderLayout):
            raise UserError(f"{path}: format {name} is that of files, not of rows")
        return LAYOUTS[name]
    if is_given or (path / "data.jsonl").exists():
        return None
    recognised = next((layout for layout in FOLDER_LAYOUTS if path.exists() and layout.recognises(path)), None)
    return recognised or (None if is_library_dataset(path) or table_files(path) else IMAGE_FOLDER)


def _samples(records: Iterable[Record], source: Source) -> Dataset:
    dataset = Dataset([], skips_missing=source.skip_missing)
    for position, (file, row, fields, folder, columns, id_) in enumerate(records):
        try:
            if isinstance(fields, str):
                raise ValueError(fields)
            if reason := fields.get(LEFT_OUT):
                dataset.flaws[reason] += 1
                dataset.left_out.add(str(fields.get("id", position)))
                continue
            if repair := fields.pop(REPAIR, None):
                dataset.flaws[repair] += 1
            dataset.samples.append(to_sample(fields, position, folder, file, row))
            dataset.samples[-1].columns = columns
        except ValueError as error:
            dataset.refuse(place(file, row), position if id_ is None else id_, str(error))
    return dataset


def _empty_where_only_tagged(dataset: Dataset) -> None:
    """In an export of boxes, give an image that has only a tag an empty list of objects."""
    if dataset.layout in TOOL_LAYOUTS and any(s.answer and isinstance(s.answer, list) for s in dataset.samples):
        for sample in (sample for sample in dataset.samples if not isinstance(sample.answer, list)):
            sample.answer, sample.extra = [], {**sample.extra, "tags": [sample.answer]}


def _choose_by_split_field(request: Request, dataset: Dataset) -> None:
    """Keep the samples whose own `split` field names a chosen split."""
    available = dict.fromkeys(str(sample.extra.get("split", "")) for sample in dataset.samples)
    if chosen := set(request.splits([] if list(available) == [""] else available)):
        if "" in available and "" not in chosen:
            dataset.flaws["row without a split, left out"] += sum("split" not in s.extra for s in dataset.samples)
        others = {name for name in available if name and name not in chosen and not is_split(name)}
        for sample in (sample for sample in dataset.samples if str(sample.extra.get("split", "")) in others):
            dataset.flaws[f"row of split '{sample.extra['split']}', left out"] += 1
        dataset.samples = [sample for sample in dataset.samples if str(sample.extra.get("split", "")) in chosen]


def check_ids(dataset: Dataset, renumbers: bool = False) -> None:
    ids = {str(sample.id) for sample in dataset.samples}
    if len(ids) == len(dataset.samples):
        return
    if renumbers:  # to a reward function, `id` is a column like any other
        for position, sample in enumerate(dataset.samples):
            sample.id = position
        return
    if dataset.layout != OWN_LAYOUT:  # some exports number each split from 0
        for sample in (sample for sample in dataset.samples if "split" in sample.extra):
            sample.id = f"{sample.extra['split']}/{sample.id}"
    seen: dict[str, Sample] = {}

    def check(sample: Sample) -> None:
        if (first := seen.setdefault(str(sample.id), sample)) is not sample:
            raise ValueError(f"duplicate id '{sample.id}', first used in {first.where}")

    dataset.revise(check)
