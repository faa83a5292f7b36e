"""Turns pandas' tables and arrays into NumPy arrays that can be compared."""

import math
import sys
from collections.abc import Iterator
from typing import Any

# Values of these kinds have the same hash in every run. Other objects may hash by their address.
_HASHED = {"string", "bytes", "boolean", "categorical", "date", "decimal", "integer"}


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        value,
        pandas.DataFrame | pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray,
    )


def arrays_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields arrays, each with the end of its path."""
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        # Floating-point columns share one scale, since one alone may hold mere rounding errors.
        are_floats = [it.kind == "f" for it in value.dtypes]
        if any(are_floats):
            floats = value.loc[:, are_floats]
            is_single = all(it.itemsize <= 4 for it in floats.dtypes)
            yield "", floats.to_numpy("float32" if is_single else "float64", na_value=math.nan)
        for at in (at for at, is_float in enumerate(are_floats) if not is_float):
            yield from _array_of(f"[column {at}]", value.iloc[:, at])
        yield from _array_of("[the labels of its columns]", value.columns)
    else:
        yield from _array_of("", value)
    if isinstance(value, pandas.DataFrame | pandas.Series):
        yield from _array_of("[the labels of its rows]", value.index)


def _array_of(place: str, values: Any) -> Iterator[tuple[str, Any]]:
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    kind = values.dtype.kind
    if kind != "O" and isinstance(values.dtype, numpy.dtype):
        yield place, numpy.asarray(values)
    elif kind in "iuf":
        yield place, values.to_numpy("float64", na_value=math.nan)
    elif kind in "Mm" or pandas.api.types.infer_dtype(values) in _HASHED:
        yield place, pandas.util.hash_pandas_object(pandas.Series(values), index=False).to_numpy()
