"""The files that `mmrl data probe` writes, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mmrl.errors import UserError
from mmrl.ownership import Ledger


@dataclass(frozen=True)
class ProbeFiles:
    records: Path  # all of them, each with its figures
    filtered: Path
    page: Path

    @classmethod
    def beside(cls, out: Path, source: Path) -> Self:
        return cls(*files_beside(out, source, f"-filtered{out.suffix}", ".html"))


def files_beside(out: Path, source: Path, *endings: str) -> list[Path]:
    """`out`, and files of its name with these endings. None may be the data, or a file of the user's."""
    if out.suffix.lower() != ".jsonl":
        raise UserError(f"{out}: should end in .jsonl")
    paths = [out, *(out.with_name(out.stem + ending) for ending in endings)]
    for path in paths:
        if path.resolve() == source.expanduser().resolve():
            raise UserError(f"{path}: is the data to read, and would be replaced. Name another --out.")
        Ledger.in_cache().require_replaceable(path, "a probe's results")
    return paths


@dataclass(frozen=True)
class Probe:
    count: int
    answers_per_sample: int
    pass_rate: float
    always_right: float  # these three are shares of the records
    never_right: float
    tied_groups: float
    kept: int  # in the filtered file
    suspects: list[str | int]  # the ids on the page, the most suspect first
    warnings: list[str]
    settings: dict[str, Any]
    out: str
    filtered: str
    page: str

    def summary(self) -> list[str]:
        return [
            f"{self.count} records with {self.answers_per_sample} answers each. The pass rate is {self.pass_rate:.3f}: "
            f"{self.always_right:.0%} are always right, and {self.never_right:.0%} never.",
            f"{self.tied_groups:.0%} of the groups tie, and would teach GRPO nothing.",
        ]
