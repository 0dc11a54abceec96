"""What the configurations of both layers share."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..._errors import ArgumentError

_Self = TypeVar("_Self", bound="Config")


class Config:
    hidden_size: int
    intermediate_size: int
    layer_id = -1

    def __post_init__(self) -> None:
        if self.intermediate_size <= 0:
            self.intermediate_size = 4 * self.hidden_size

    @classmethod
    def from_dict(cls: type[_Self], json_object: Mapping[str, Any]) -> _Self:
        config = cls()
        vars(config).update(json_object)
        config.__post_init__()
        return config

    @classmethod
    def from_json_file(cls: type[_Self], json_file: str | os.PathLike[str]) -> _Self:
        return cls.from_dict(json.loads(Path(json_file).read_bytes()))


def refuse_ignored(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise ArgumentError(f"{name} is refused, since DeepSpeed's layer would ignore it")
