"""What the readers share."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mmrl.config.schema import Source
from mmrl.console import say_once
from mmrl.errors import UserError, suggestion
from mmrl.media.view import BoxOrder

USUAL_SPLITS = {"train": ("train",), "eval": ("val", "test", "dev", "eval"), "test": ("test",)}
_SPLIT = re.compile(
    r"(train|val|test|dev|eval)(?:ing|id|idation|uation|elopment)?(?:[ _-]?(?:set|data|split|images|imgs))?(\W?_?\d+)?"
)
Fields = dict[str, Any]
Convert = Callable[[Fields, str], Iterable[Fields]]  # a row and the image folder, to records
Purpose = Literal["train", "eval", "test"] | None
REPAIR = "Repair"  # a record's key for what its reader mended. Users' keys are in lower case by then.
LEFT_OUT = "Left out"  # likewise, for why a row gives no sample
RANGE_FIELDS = ("video_start", "video_end", "start", "end", "start_time", "end_time", "start_frame", "end_frame")


def is_split(name: str) -> bool:
    """Whether a name is a split's, such as train, Validation, test_set or val2017."""
    return bool(_SPLIT.fullmatch(name.strip().lower()))


def spelled_like(wanted: str, names: list[str]) -> list[str]:
    return [name for name in names if _plain(name) == _plain(wanted)]


def _plain(name: str) -> str:
    name = name.strip().lower()
    return split[1] + (split[2] or "") if (split := _SPLIT.fullmatch(name)) else name


class Record(NamedTuple):
    """Fields in mmrl's layout, or what is wrong with them; and where they were found."""

    file: str
    row: int | str
    fields: Fields | str
    folder: str = ""  # what its image paths are relative to
    columns: Fields | None = None  # its table's row as it was given, if that is wanted
    id: Any = None  # of a row that gave no fields, if it has one


class Converted(Fields):
    """A row with some values in another form, which remembers the row that was given."""

    def __init__(self, row: Fields, given: Fields) -> None:
        super().__init__(row)
        self.given = given


@dataclass(frozen=True)
class Request:
    source: Source
    purpose: Purpose
    keeps_columns: bool = False  # for reward functions, which also makes a column `prompt` the prompt, as in TRL
    has_task: bool = True  # without one, columns that only a task would read are the functions' own
    keeps_masks: bool = False
    chosen: list[str] = field(default_factory=list)  # the splits that have been read
    flaws: Counter[str] = field(default_factory=Counter)

    @property
    def path(self) -> Path:
        return Path(str(self.source.path)).expanduser()

    def splits(self, available: Iterable[str]) -> list[str]:
        """The named split; else the usual one for the purpose, so that training and evaluation never read the same."""
        names = self._splits_among(list(available))
        self.chosen.extend(names)
        return names

    def _splits_among(self, names: list[str]) -> list[str]:
        wanted = self.source.split
        if wanted == "all" or (wanted is None and (len(names) < 2 or self.purpose is None)):
            return names
        starts = [wanted] if wanted else USUAL_SPLITS[str(self.purpose)]
        for start in starts:
            begun = [name for name in names if name.lower().startswith(start.lower())]
            if matches := spelled_like(start, names) or (begun if len(begun) == 1 else []):
                if matches != [wanted]:
                    say_once(f"{self.source.path}: reading split '{', '.join(matches)}' of {', '.join(names)}.")
                return matches
        if not names:
            raise UserError(f"{self.source.path}: has no splits, so split '{wanted}' cannot be chosen")
        problem = f"has no split '{wanted}'" if wanted else "has several splits; name one with --split or 'split'"
        raise UserError(f"{self.source.path}: {problem}. {suggestion(wanted or '', [*names, 'all'])}")

    def image_folder(self, file: Path, names: Sequence[str], likely: Sequence[Path] = ()) -> str:
        """The folder of the images: the one named, else the first usual place near the annotations that has any."""
        if self.source.images:
            return str(Path(self.source.images).expanduser().absolute())
        beside = file.absolute().parent
        # A bare file name found in a folder further up would be a coincidence.
        above = beside.parents[:3] if all("/" in name for name in names) else ()
        usual = [*likely, beside, beside / "images", beside.parent / "images", *above]
        short = [name.replace("\\", "/") for name in names if len(name) < 255]
        found = (folder for folder in usual if any((folder / name).is_file() for name in short))
        return str(next(found, usual[0]).absolute())


@dataclass(frozen=True)
class FolderLayout:
    """A layout made of several files, or of one that is not a table."""

    name: str
    recognises: Callable[[Path], bool]
    read: Callable[[Request], Iterator[Record]]


@dataclass(frozen=True)
class TableLayout:
    """A layout of rows. It is recognised by `columns`, all of which its first row has."""

    name: str
    columns: frozenset[str]
    converter: Callable[[], Convert]  # called once for each table, as a row may refer to an earlier one
    media_folder: str | None = None  # where the published set has its media, seen from the table
    accepts: Callable[[Fields], bool] = lambda row: True  # a closer look at the first row
    boxes: BoxOrder | None = None  # unless the source says otherwise; None if the layout settles its coordinates itself
    lists_classes: bool = False  # whether its classes are those that its rows name
    keeps_names: bool = False  # its columns' names are data, so it gets them as they were typed
    counts_from_range: bool = False  # its times start at each row's range, which mapped columns would not know


def table_layout(
    name: str, columns: str, media_folder: str | None = None, **traits: Any
) -> Callable[[Convert], TableLayout]:
    return lambda convert: TableLayout(name, frozenset(columns.split()), lambda: convert, media_folder, **traits)


def attempt(convert: Callable[..., Any], *arguments: Any) -> Any:
    """What `convert` returns, or else text that says what is wrong with its row."""
    try:
        return convert(*arguments)
    except KeyError as error:
        return f"has no {error}"
    except (ValueError, UserError) as error:
        return str(error)
    except (TypeError, AttributeError, IndexError) as error:
        return f"has a field of the wrong kind for its layout ({error})"


def kept(row: Fields, names: str) -> Fields:
    return {name: row[name] for name in names.split() if row.get(name) is not None}


def unread_range(row: Fields, read: Fields) -> list[str]:
    """The row's fields that seem to cut a range out of its video, if the reader has taken no range from it."""
    if any(name in read for name in RANGE_FIELDS[:2]):
        return []
    return [name for name in RANGE_FIELDS if row.get(name) not in (None, "")]


def split_folders(root: Path, holds: Callable[[Path], object]) -> dict[str, Path]:
    """The folders below `root` that are named like splits and hold what is looked for."""
    folders = sorted(root.iterdir()) if root.is_dir() else ()
    return {folder.name: folder for folder in folders if is_split(folder.name) and folder.is_dir() and holds(folder)}
