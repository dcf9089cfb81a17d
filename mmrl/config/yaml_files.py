"""Reading YAML without losing a key."""

from pathlib import Path
from typing import Any

import yaml

from mmrl.errors import UserError
from mmrl.files import open_text

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 100_000  # with aliases expanded


def read_yaml(path: Path) -> Any:
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path}: is longer than the limit of {MAX_CHARACTERS:,} characters for a YAML file")
    return parse_yaml(text, path)


def parse_yaml(text: str, where: object) -> Any:
    try:
        _check_nodes(yaml.compose(text, yaml.SafeLoader), where)
        return yaml.safe_load(text)
    except RecursionError:
        raise UserError(f"{where}: the YAML is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line}: is not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{where}: is not valid YAML ({error})") from None


def _check_nodes(root: yaml.Node | None, where: object) -> None:
    waiting = [root]
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        node = waiting.pop()
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if str(key.value) in seen:  # PyYAML would keep the last in silence
                    raise UserError(f"{where}, line {key.start_mark.line + 1}: key '{key.value}' appears twice")
                seen.add(str(key.value))
                waiting.append(value)
    raise UserError(f"{where}: holds more than the limit of {MAX_VALUES:,} values")
