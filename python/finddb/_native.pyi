from collections.abc import Sequence
from typing import Any, TypeAlias, final

from ._db import Row

_Scalar: TypeAlias = bool | int | float | str

__version__: str

class Error(Exception): ...
class NoAnswerError(Error): ...
class CandidateError(Exception): ...

@final
class Settings:
    def __new__(cls, layers: Sequence[Sequence[tuple[str, str]]]) -> Settings: ...

@final
class Space:
    def __new__(
        cls,
        names: Sequence[str],
        lists: Sequence[Sequence[_Scalar]],
        is_table: bool,
        restrictions: Sequence[str],
        default: Sequence[tuple[str, _Scalar]],
    ) -> Space: ...
    def some(self, count: int) -> list[dict[str, _Scalar]]: ...

@final
class Handle:
    def __new__(
        cls,
        store: str | None,
        system_stores: Sequence[str],
        options: Sequence[tuple[str, str]],
    ) -> Handle: ...
    @staticmethod
    def validate(options: Sequence[tuple[str, str]]) -> None: ...
    def flush(self) -> None: ...
    def sync(self) -> None: ...
    def rows(self) -> list[Row]: ...

@final
class Lookup:
    def __new__(
        cls,
        handle: Handle,
        settings: Settings,
        name: str,
        fields: Sequence[tuple[str, _Scalar]],
        version: str,
        space: Space,
    ) -> Lookup: ...
    @property
    def problem(self) -> str: ...
    @property
    def is_settled(self) -> bool: ...
    def is_current(self) -> bool: ...
    def resolve(self, trial: object, lanes: int, may_measure: bool) -> dict[str, Any]: ...

def tune_spec(
    handle: Handle,
    settings: Settings,
    spec: object,
    contents: Sequence[bytes | None],
    expected: Sequence[bytes] | None,
) -> dict[str, Any]: ...
def default_tolerance(epsilon: float, reference: bytes) -> tuple[float, float]: ...
def main(script: str, arguments: Sequence[str]) -> int: ...
