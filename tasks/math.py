"""Solve a problem. The answer is a number or a LaTeX expression, and any equivalent form is right."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal
from math import isclose
from typing import ClassVar

from PIL import Image, ImageDraw, ImageFont

from mmrl.errors import brief
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.values import with_decimal_points
from mmrl.scoring.choices import read_choice, single_choice, with_options
from mmrl.scoring.symbolic import MAX_CHARACTERS, equivalent
from mmrl.scoring.task import Example, Flaw, Task
from mmrl.scoring.text import BOXED, single_number, stated_answer, unboxed, without_lead_in

from ._scenes import SIZE

DECIMAL = re.compile(r"-?\d{1,15}(?:\.\d{1,6})?")
SMALL = re.compile(r"-?0(?:\.000\d*)?")
SCIENTIFIC = re.compile(r"-?\d(?:\.\d{1,20})?e[+-]\d{2,3}")
INLINE = re.compile(r"\$\$?([^$]{1,1000})\$\$?|\\\(([^$]{1,1000}?)\\\)")
UNIT = re.compile(r"(?<=\d) (?:[mck]?m|ft|in)(?:\^?[23²³])?$")
PROSE = re.compile(r"(?<![\\{\w])(?!sqrt|sin|cos|tan|log|exp|pi\b)(?:[A-Za-z]{3,}|is|or)\b")


@dataclass
class Math(Task[str]):
    invites_reasoning: ClassVar[bool] = True
    reward_concurrency: ClassVar[int] = 1  # one process compares all

    def read_answer(self, sample: Sample) -> str:
        if sample.options:
            return read_choice(sample.answer, sample.options)
        is_scalar = isinstance(sample.answer, str | int | float) and not isinstance(sample.answer, bool)
        if not is_scalar or str(sample.answer) in ("nan", "inf", "-inf"):
            raise ValueError(f"the answer should be a number or LaTeX, not {brief(sample.answer)}")
        answer = _written_out((unboxed(str(with_decimal_points(sample.answer))) or "").strip().strip("$").strip())
        if not DECIMAL.fullmatch(answer) and not equivalent(answer, answer):
            detail = f"math-verify cannot read the answer {brief(sample.answer)}"
            raise Flaw("answer that math-verify cannot read", detail)
        return answer

    def question(self, sample: Sample) -> str:
        return with_options(sample.question, sample.options)

    def instruction(self, sample: Sample, view: View) -> str:
        return f"Put the {'letter of the right option' if sample.options else 'final answer'} in \\boxed{{}}."

    def parse(self, text: str, sample: Sample, view: View) -> str | None:
        if sample.options:
            return single_choice(text, sample.options)
        expression = stated_answer(text)
        if expression and not (BOXED.search(text) and expression == unboxed(text)):
            expression = _stated_expression(expression[: 10 * MAX_CHARACTERS])
        if not expression or len(expression) > MAX_CHARACTERS:
            return None
        return None if re.search(r"\bor\b", expression) and "or" not in str(sample.answer) else _written_out(expression)

    def reward(self, prediction: str, sample: Sample) -> float:
        return float(bool(_is_right(prediction, sample)))

    def timed_out(self, prediction: str, sample: Sample) -> bool:
        return _is_right(prediction, sample) is None

    def reference(self, sample: Sample, view: View) -> str:
        return f"\\boxed{{{sample.answer}}}"

    def generate(self, rng: random.Random) -> Example:
        width, height = rng.randint(2, 9), rng.randint(2, 9)
        image = Image.new("RGB", SIZE, "white")
        pen, font = ImageDraw.Draw(image), ImageFont.load_default(56)
        left, top, right, bottom = 230 - 20 * width, 230 - 20 * height, 230 + 20 * width, 230 + 20 * height
        pen.rectangle((left, top, right, bottom), outline="black", width=5)
        pen.text((230, bottom + 40), str(width), "black", font, anchor="mm")
        pen.text((right + 40, 230), str(height), "black", font, anchor="mm")
        measure, answer = rng.choice([("area", width * height), ("perimeter", 2 * (width + height))])
        fields = self.generated_fields(width, height)
        return Example(f"What is the {measure} of the rectangle?", answer, [image], fields)

    def generated_fields(self, width: int, height: int) -> dict[str, object]:
        return {"reasoning": f"The sides are {width} and {height}."}


def _is_right(prediction: str, sample: Sample) -> bool | None:
    if prediction == sample.answer or sample.options:
        return bool(prediction == sample.answer)
    if DECIMAL.fullmatch(prediction) and DECIMAL.fullmatch(sample.answer):
        return float(prediction) == float(sample.answer)
    if SMALL.fullmatch(prediction) and SMALL.fullmatch(sample.answer):  # math-verify would round both to six decimals
        return isclose(float(prediction), float(sample.answer), rel_tol=1e-6)
    return equivalent(sample.answer, prediction)


def _written_out(text: str) -> str:
    """The text with scientific notation as a plain decimal. As LaTeX, 1e-05 would be e minus five."""
    return format(Decimal(text), "f") if SCIENTIFIC.fullmatch(text) else text


def _stated_expression(text: str) -> str | None:
    """The one formula or number of a short answer. math-verify would take the last of several."""
    text = UNIT.sub("", without_lead_in(text).rstrip(". ")).replace("−", "-").replace("π", "\\pi ")
    text = re.sub(r"√\s?(\d+|\([^()]*\))", r"\\sqrt{\1}", text)
    if formulas := {dollars or brackets for dollars, brackets in INLINE.findall(text)}:
        return formulas.pop().strip() if len(formulas) == 1 and not re.search(r"\d", INLINE.sub("", text)) else None
    if not PROSE.search(text):
        return text
    number = None if "\\" in text else single_number(text)
    return None if number is None else f"{number:.15g}"
