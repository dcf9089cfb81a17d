"""Pascal VOC: an XML file for each image."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from mmrl.datasets.layouts.base import Fields, FolderLayout, Record, Request, attempt
from mmrl.files import open_text

MAX_BYTES = 16_000_000
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _annotations(root: Path) -> list[Path]:
    """In Annotations/, or beside the images as LabelImg saves them."""
    found = (sorted(folder.glob("[!.]*.xml")) for folder in (root / "Annotations", root / "annotations", root))
    return next(filter(None, found), [])


def _is_split_list(path: Path) -> bool:
    return path.suffix == ".txt" and path.absolute().parent.parent.name == "ImageSets"


def _read(request: Request) -> Iterator[Record]:
    path = request.path
    root = path.absolute().parents[2] if _is_split_list(path) else path
    lists = [path] if _is_split_list(path) else sorted(root.glob("ImageSets/Main/*.txt"))
    members = {}
    for listing in lists:
        with open_text(listing) as file:
            names = [line.strip() for line in file if line.strip()]
        if listing == path or not all(
            name.endswith((" 1", " 0", " -1")) for name in names
        ):  # a list by class has flags
            members[listing.stem] = names
    splits = request.splits(members)
    files = {file.stem: file for file in _annotations(root)}
    split_of = {
        name: split for split in sorted(splits, key=lambda split: -len(members[split])) for name in members[split]
    }
    chosen = split_of if len(splits) == 1 else {**dict.fromkeys(files), **split_of}

    # The classes come from every file, so that all splits are asked about the same ones.
    records = {name: attempt(_record, file) for name, file in files.items()}
    whole = [record for record in records.values() if isinstance(record, dict)]
    label_set = tuple(sorted({item["label"] for record in whole for item in record["answer"]}))
    first = next(iter(files.values()), path)
    folder = request.image_folder(
        first,
        [name for record in whole[:20] for name in (record["image"], f"{record['id']}.jpg")],
        [root / "JPEGImages", root.parent / "JPEGImages"],
    )
    for name, split in chosen.items():
        record = records.get(name, "is listed but has no XML file")
        if isinstance(record, dict):
            # <filename> goes stale when files are renamed; an image with the XML file's own name does not.
            own_name = name + Path(record["image"]).suffix
            record["image"] = own_name if Path(folder, own_name).is_file() else record["image"]
            record = {**record, "label_set": label_set, "split": split if len(splits) > 1 else None}
        yield Record(str(files.get(name, path)), f"image {name}", record, folder)


def _record(file: Path) -> Fields:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        root = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(f"is not valid XML ({error})") from None
    objects = [
        {
            "bbox": [float(_text(item, f"bndbox/{corner}")) for corner in CORNERS],
            "label": _text(item, "name"),
            "crowd": (item.findtext("difficult") or "").strip() == "1",  # neither asked for nor held against a model
        }
        for item in root.findall("object")
    ]
    name = (root.findtext("filename") or "").strip() or file.stem
    size = {side: (root.findtext(f"size/{side}") or "0").strip() for side in ("width", "height")}
    image = name if Path(name).suffix else f"{name}.jpg"
    return {"id": file.stem, "image": image, "answer": objects, **({} if "0" in size.values() else size)}


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise ValueError(f"has an object without <{path}>")
    return text


VOC = FolderLayout("voc", lambda path: _is_split_list(path) or (path.is_dir() and bool(_annotations(path))), _read)
