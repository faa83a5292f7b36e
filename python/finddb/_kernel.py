"""Tunes HIP or CUDA source on NumPy arguments."""

import hashlib
import os
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _native
from ._command import installed_script
from ._db import Answer, FindDb, Path, Setting, default_db, layer_of, scope
from ._fingerprint import Code
from ._key import fields_of
from ._space import Scalar, scalar

Extents = int | str | Sequence[int | str]


class _Argument(NamedTuple):
    name: str
    dtype: str
    size: str | None  # A number has no size.
    is_read: bool
    is_written: bool
    is_constant: bool
    compare: str | None


class _Spec(NamedTuple):
    """What the native module passes to Rust's `KernelSpec::builder`."""

    kernel: str
    source: str
    problem: list[tuple[str, Scalar]]
    parameters: list[tuple[str, list[Scalar]]]
    restrictions: list[str]
    arguments: list[_Argument]
    grid: list[Scalar]
    block: list[Scalar]
    shared_memory: Scalar
    options: list[str]
    include: list[str]
    tolerance: tuple[Scalar, Scalar] | None
    check: bool
    objective: str | None
    outputs_depend_on: list[str]


def tune_kernel(
    kernel: str,
    source: str | os.PathLike[str],
    arguments: Mapping[str, Any],
    space: Mapping[str, Iterable[Scalar]],
    *,
    grid: Extents,
    block: Extents,
    outputs: Iterable[str] = (),
    in_place: Iterable[str] = (),
    constants: Mapping[str, Any] | None = None,
    shared_memory: int | str = 0,
    restrictions: Iterable[str] = (),
    objective: str | None = None,
    outputs_depend_on: Iterable[str] = (),
    reference: Callable[..., object] | None = None,
    compare: Mapping[str, str] | None = None,
    check: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    options: Iterable[str] = (),
    include: Iterable[Path] = (),
    version: str = "",
    db: FindDb | None = None,
    **settings: Setting,
) -> Answer:
    """The fastest correct config of a GPU kernel. The caller's arrays are never written.

    Args:
        kernel: The kernel's name, which may be a template such as `scale<float, BLOCK>`.
        source: The source text, or the `pathlib.Path` of a file. Each parameter is a macro in it.
        arguments: NumPy arrays and numbers by name, in the kernel's order. A Python `int` or
            `float` is C's. The numbers and the arrays' shapes and types make the problem's key.
        space: Each parameter's values.
        grid, block, shared_memory: Numbers, or expressions over the parameters, the numbers among
            the arguments, and the arrays' sizes: `x_0` is `x.shape[0]`.
        outputs: The arrays that the kernel writes in full without reading them.
        in_place: The arrays that it reads and writes.
        constants: Arrays that are copied to the `__constant__` variables of their names, like
            Kernel Tuner's `cmem_args`. They are not passed to the kernel or the reference.
        restrictions: Expressions that a config must make true.
        objective: An expression of `time`, in milliseconds, that ranks the configs in its place,
            such as `STEPS * n / time`. It is maximised if a shorter time raises it.
        outputs_depend_on: The parameters that change what the kernel computes. A config is then
            compared only with those that have the same values for them.
        reference: Takes copies of the arguments in order, and writes what the kernel should.
            Without one, the configs must agree with each other.
        compare: For written arrays that rightly differ by config: `"sum"` compares the total of
            what was written, and `"nothing"` marks scratch.
        check: Whether to compare outputs with the reference's.
        atol, rtol: How far they may differ. Otherwise half the digits of their type must agree.
        options, include: Compiler options, and folders of headers.
        version: Change it when code in another module changes what the reference does.
        db: The stores, in place of the default ones.
        settings: As for `autotune`.
    """
    layers = _native.Settings([*scope(), layer_of(settings)])
    values = {name: _as_numpy(name, value) for name, value in arguments.items()}
    in_constant = {name: _as_numpy(name, value) for name, value in (constants or {}).items()}
    for name in in_constant.keys() & values.keys():
        raise ValueError(f"`{name}` is among both the arguments and the constants")
    values |= {name: it if it.ndim else it.reshape(1) for name, it in in_constant.items()}
    arrays = {name: value for name, value in values.items() if value.ndim}
    written = dict.fromkeys(_listed(outputs), "out") | dict.fromkeys(_listed(in_place), "inout")
    compare = dict(compare or {})
    for name, how in compare.items():
        if name not in written or how not in ("sum", "nothing"):
            raise ValueError(f'`compare` must map written arrays to "sum" or "nothing": `{name}`')
    for name in written.keys() - (arrays.keys() - in_constant.keys()):
        raise ValueError(f"`{name}` is to be written, but is not an array among the arguments")
    if check and not written:
        raise ValueError("name the arrays that the kernel writes in `outputs` or `in_place`")
    outputs_depend_on = _listed(outputs_depend_on)
    if check and reference is not None and outputs_depend_on:
        raise ValueError("a reference gives one output for all configs: drop `outputs_depend_on`")

    folders = [os.path.abspath(folder) for folder in _listed(include)]
    if not isinstance(source, str):
        folders.insert(0, os.path.dirname(os.path.abspath(source)))
        source = pathlib.Path(source).read_text(encoding="utf-8-sig", errors="replace")
    # The reference's hash joins the source, so that configs that a faulty reference has rejected
    # are tried again once it is mended.
    digest = hashlib.sha256("\n".join([version, *Code([reference]).text]).encode())
    fields = dict(field for item in values.items() for field in _fields(*item))
    spec = _Spec(
        kernel=kernel,
        source=f"{source}\n\n// {digest.hexdigest()}\n",
        problem=[(name, scalar(value)) for name, value in fields.items()],
        parameters=[(name, _scalars(choices)) for name, choices in space.items()],
        restrictions=_listed(restrictions),
        arguments=[
            _argument(name, value, written.get(name), name in in_constant, compare.get(name))
            for name, value in values.items()
        ],
        grid=_scalars(grid),
        block=_scalars(block),
        shared_memory=scalar(shared_memory),
        options=_listed(options),
        include=folders,
        tolerance=None if (atol, rtol) == (None, None) else (scalar(atol or 0), scalar(rtol or 0)),
        check=bool(check) and reference is None,
        objective=objective,
        outputs_depend_on=outputs_depend_on,
    )

    expected = None
    if check and reference is not None:
        passed = {name: it for name, it in values.items() if name not in in_constant}
        # What the reference leaves unwritten must add nothing to a total.
        for name in (name for name in compare if written[name] == "out"):
            passed[name] = passed[name].copy("A")
            passed[name].fill(0)
        passed, expected = _with_answers(reference, passed, written)
        values |= passed
    contents = [
        None if written.get(name) == "out" else values[name].tobytes("A") for name in arrays
    ]

    db = db or default_db()
    handle = db._handle(db._device or os.environ.get("FINDDB_DEVICE") or "gpu", installed_script())
    return Answer(**_native.tune_spec(handle, layers, spec, contents, expected))


def _as_numpy(name: str, value: Any) -> Any:
    import numpy

    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"the name of the argument `{name}` is not an identifier")
    if type(value) in (int, float):
        if isinstance(value, int) and not -(2**31) <= value < 2**31:
            raise ValueError(f"`{name}` does not fit an int: pass a numpy.int64")
        return numpy.asarray(value, "int32" if isinstance(value, int) else "float32")
    if not isinstance(value, bool | numpy.ndarray | numpy.generic):
        raise TypeError(f"`{name}` must be a NumPy array or a number, not {type(value).__name__}")
    array = numpy.asarray(value)
    if not (array.flags.forc and array.dtype.isnative):
        raise ValueError(f"`{name}` must be contiguous, and in this machine's byte order")
    # The kernel takes an array with no axes as a pointer to one element.
    return array.reshape(1) if isinstance(value, numpy.ndarray) and not array.ndim else array


def _fields(name: str, value: Any) -> Iterable[tuple[str, Scalar]]:
    return fields_of(name, value if value.ndim else value.item())


def _argument(
    name: str, value: Any, access: str | None, is_constant: bool, compare: str | None
) -> _Argument:
    # The size names the key's fields, so that all shapes share one fingerprint.
    size = " * ".join(f"{name}_{axis}" for axis in range(value.ndim)) or None
    is_read, is_written = access != "out", access is not None
    return _Argument(name, value.dtype.name, size, is_read, is_written, is_constant, compare)


def _with_answers(
    reference: Callable[..., object], values: Mapping[str, Any], written: Mapping[str, str]
) -> tuple[dict[str, Any], list[bytes]]:
    """Returns arguments on which a check can fail, and the reference's bytes for each output.

    These are the steps that the library takes by itself where it can run the reference.
    """
    import numpy

    random, values = numpy.random.default_rng(0), dict(values)
    real = [name for name, it in values.items() if it.ndim and it.dtype.kind == "f"]
    inputs = [name for name in real if name not in written]
    blank = [name for name in inputs if _is_blank(values[name])]
    in_place = [name for name in real if written.get(name) == "inout"]
    for replaced in (blank if blank == inputs else [], blank, in_place):
        for name in replaced:
            values[name] = numpy.empty_like(values[name])
            values[name][...] = random.uniform(-1, 1, values[name].shape)
        copies = {name: it.copy("A") if it.ndim else it[()] for name, it in values.items()}
        if reference(*copies.values()) is not None:
            raise TypeError("the reference must write to its arguments, and return nothing")
        answers = {name: it for name, it in copies.items() if name in written}
        changed = (
            it if written[name] == "out" else it[it != values[name]] for name, it in answers.items()
        )
        if not all(map(_is_blank, changed)):
            break
    return values, [it.tobytes("A") for it in answers.values()]


def _is_blank(array: Any) -> bool:
    """Whether it holds only zeros and NaNs. A large array seldom has to be read to its end."""
    import numpy

    flat, step = array.ravel("K"), 1 << 16
    return not any(numpy.nan_to_num(flat[at : at + step]).any() for at in range(0, flat.size, step))


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _scalars(values: Any) -> list[Scalar]:
    return [scalar(value) for value in _listed(values)]
