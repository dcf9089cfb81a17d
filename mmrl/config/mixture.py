"""The settings by which datasets' weights adapt, and those of the search for fixed ones."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mmrl.config.section import Amount, Positive, Section


class BanditSettings(Section):
    levels: str | None = None  # the records' field that splits a dataset into arms
    signal: Literal["advantage", "failure"] = "advantage"
    temperature: Annotated[float, Field(ge=0.01)] = 0.2
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5


class SkipSettings(Section):
    keep: Annotated[float, Field(gt=0, lt=1)] = 0.3
    revisit: Annotated[float, Field(ge=0.01, lt=1)] = 0.1


class AlignmentSettings(Section):
    samples: Annotated[int, Field(ge=4, le=1024)] = 32  # trusted ones from each target's eval set; at most half of it
    targets: list[str] = []  # by default, every dataset with an eval
    explore: Annotated[float, Field(ge=0.01, le=1)] = 0.05  # the share of prompts that follows the config's weights


Switched = BeforeValidator(lambda value: {} if value is True else None if value is False else value)


class MixtureSettings(Section):
    bandit: Annotated[BanditSettings | None, Switched] = None
    alignment: Annotated[AlignmentSettings | None, Switched] = None
    skip_tied: Annotated[SkipSettings | None, Switched] = None

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if self.bandit and self.alignment:
            raise ValueError("bandit and alignment would each choose the weights. Leave one out.")
        return self

    @property
    def adapts(self) -> bool:
        return bool(self.bandit or self.alignment or self.skip_tied)


class SearchSettings(Section):
    """The settings of `mmrl mix search`."""

    method: Literal["merge", "quadratic"] | None = None  # None: merge, unless `runs` is set
    output: str | None = None
    runs: Annotated[int, Field(gt=0, le=500)] | None = None
    steps: Positive | None = None
    targets: dict[str, Amount] = {}
    candidates: Annotated[int, Field(gt=0, le=10)] | None = None  # None: the method's own
    repeats: Annotated[int, Field(ge=2, le=20)] | None = None
    processes: Positive = 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.runs and self.method == "merge":
            raise ValueError("runs goes with method: quadratic, as merge trains one specialist for each dataset")
        return self
