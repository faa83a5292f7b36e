from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

from ._db import Path, Row

_Scalar: TypeAlias = bool | int | float | str

__version__: str

class Error(Exception): ...
class NoAnswerError(Error): ...
class StoreError(Error): ...
class StoreBusyError(StoreError): ...
class StoreFullError(StoreError): ...
class StoreDamagedError(StoreError): ...
class StoreNewerFormatError(StoreError): ...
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

_Call: TypeAlias = tuple[str, int, int | None]
_Outcome: TypeAlias = tuple[str, str | None, dict[str, Any] | None, str | None]

@final
class Store:
    def __new__(
        cls,
        store: str | None,
        system_stores: Sequence[str],
        options: Sequence[tuple[str, str]],
    ) -> Store: ...
    def call(self, command: str, options: Mapping[str, object]) -> str: ...
    def tune(
        self,
        inputs: Sequence[Path],
        calls: Sequence[_Call],
        functions: Sequence[str],
        budget: float | None,
    ) -> tuple[list[_Outcome], list[_Call]]: ...
    @staticmethod
    def split_key(key: str) -> tuple[str, dict[str, _Scalar]]: ...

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
