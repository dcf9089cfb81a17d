"""Tensors stored as one safetensors file for each process, and read back by any number of processes."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from mmrl.errors import UserError


def save_part(tensors: dict[str, Tensor], path: Path, part: int, parts: int) -> None:
    """Parts hold consecutive rows of each tensor. A single one is stored as `path` itself."""
    save_file(tensors, _part_path(path, part, parts))


def load_rows(path: Path, rows_of: Callable[[str], range]) -> dict[str, Tensor]:
    """These rows of each stored tensor. A scalar is the same in every part."""
    first = next(path.parent.glob(f"{path.stem}-00001-of-*"), None)
    parts = int(first.stem.rpartition("-")[2]) if first else 1
    tensors = {}
    with ExitStack() as stack:
        files = []
        for own in (_part_path(path, part, parts) for part in range(parts)):
            if not own.is_file():
                raise UserError(f"{own}: is missing. Restore it, or remove its folder to resume from the one before.")
            files.append(stack.enter_context(safe_open(own, "pt")))
        for name in files[0].keys():  # noqa: SIM118 (it is no dict)
            if not files[0].get_slice(name).get_shape():
                tensors[name] = files[0].get_tensor(name).clone()
                continue
            wanted, start, pieces = rows_of(name), 0, []
            for piece in (file.get_tensor(name) for file in files):  # mapped, so only the wanted rows are read
                pieces.append(piece[max(wanted.start - start, 0) : max(wanted.stop - start, 0)])
                start += len(piece)
            tensors[name] = torch.cat(pieces)
    return tensors


def _part_path(path: Path, part: int, parts: int) -> Path:
    return path.with_stem(f"{path.stem}-{part + 1:05d}-of-{parts:05d}") if parts > 1 else path
