"""Reads from a function's source how it uses its array arguments.

A run shows that an argument was written, but not that it was then read back, which is what tells
scratch from a spoiled input. Source that cannot be followed explains nothing.
"""

import ast
import inspect
import numbers
import sys
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_WRITTEN, _READ_BACK = 1, 2
_METADATA = {"shape", "size", "ndim", "dtype", "device", "numel", "stride", "strides", "type"}
_LOADS = ("load", "gather")
_OWN_STORES = ("store", "atomic", "scatter")
_STORES = (*_OWN_STORES, "asm", "extern")
# This stands for an argument where a pointer leads into none of them.
_ELSEWHERE = "a loaded address"
# This marks what is computed from a sum, whose last bits depend on the order of its terms.
_SUM = "a sum"
# This comes before an argument's name to stand for the values that are loaded from it.
_LOADED = "*"


class Flow(NamedTuple):
    read_back: frozenset[str] = frozenset()
    """The arguments whose last use, after a write, is a read."""
    only_read: frozenset[str] = frozenset()
    """The arguments that a Triton kernel never stores to."""
    addresses: frozenset[frozenset[str]] = frozenset()
    """For each store of a Triton kernel, the arguments that its address is made of."""
    only_written: frozenset[str] = frozenset()
    """The arguments that the code writes, and surely never reads."""
    multiplies_sums: bool = False
    """Whether a Triton kernel rounds a sum's result to an operand of `dot`, as attention does."""
    indices: frozenset[str] = frozenset()
    """The arguments whose elements a Triton kernel makes addresses of."""

    def writes_elsewhere(self, named: Mapping[str, Any]) -> bool:
        """Whether a store's address comes from a table or a number, and not from a tensor."""
        return any(
            _ELSEWHERE in names or all(isinstance(named.get(it, 0), numbers.Number) for it in names)
            for names in self.addresses
        )


def syntax_of(function: Any) -> ast.FunctionDef | None:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    return tree if isinstance(tree, ast.FunctionDef) else None


def flow_of(function: Any, is_triton: bool, callers: tuple[Any, ...] = ()) -> Flow:
    tree = syntax_of(function)
    if tree is None or function in callers:
        return Flow()
    names = _parameters(tree)
    reader = _TritonReader(names, (*callers, function)) if is_triton else _PythonReader(names)
    reader.visit_all(tree.body)
    read_back = frozenset(name for name, state in reader.states.items() if state == _READ_BACK)
    only_read = frozenset(names if is_triton else ()).difference(reader.states)
    maybe_read = reader.maybe_read if is_triton else _names_in_use(tree)
    only_written = frozenset(reader.states) - maybe_read
    addresses = frozenset(reader.addresses.values())
    offsets = _IndexReader.of(function, (), {}).offsets if is_triton and not callers else ()
    indices = frozenset(it.removeprefix(_LOADED) for it in offsets if it.startswith(_LOADED))
    return Flow(read_back, only_read, addresses, only_written, reader.multiplies_sums, indices)


def _parameters(tree: ast.FunctionDef) -> list[str]:
    return [it.arg for it in (*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs)]


def _names_in_use(tree: ast.FunctionDef) -> set[str]:
    """The names of which a Python function needs more than a shape, or a place to write to."""
    added_to = [it.target for it in ast.walk(tree) if isinstance(it, ast.AugAssign)]
    places: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ctx=ast.Store()) if node not in added_to:
                places.append(node)
            case ast.keyword("out", place) | ast.Call(ast.Name("len"), [place]):
                places.append(place)
            case ast.Expr(ast.Call(ast.Attribute(place, "copy_"))):
                places.append(place)
            case ast.Attribute(place, name) if name in _METADATA - {"type"}:
                places.append(place)
    # The loop also visits what it appends, and so gets from `a[i][j]` to `a`.
    for place in places:
        places += [place.value] if isinstance(place, ast.Subscript) else []
    return {it.id for it in ast.walk(tree) if isinstance(it, ast.Name) and it not in places}


class _Reader(ast.NodeVisitor):
    """Visits statements in order, and tracks which arguments each variable may point into."""

    def __init__(self, names: list[str]) -> None:
        self.aliases = {name: {name} for name in names}
        self.states: dict[str, int] = {}
        self.maybe_read: set[str] = set()
        # A loop's body is visited until its variables settle, and the last visit counts.
        self.addresses: dict[object, frozenset[str]] = {}
        self.multiplies_sums = False

    def roots(self, node: ast.AST) -> set[str]:
        raise NotImplementedError

    def write(self, node: ast.AST, may_read: bool = True) -> None:
        self.states |= dict.fromkeys(self.roots(node), _WRITTEN)
        self.maybe_read |= self.roots(node) if may_read else set()

    def read(self, node: ast.AST) -> None:
        self.states |= dict.fromkeys(self.roots(node) & self.states.keys(), _READ_BACK)

    def visit_all(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        before = dict(self.aliases), dict(self.states)
        self.visit_all(node.body)
        (aliases, states), (self.aliases, self.states) = (self.aliases, self.states), before
        self.visit_all(node.orelse)
        self.aliases |= {name: it | self.aliases.get(name, set()) for name, it in aliases.items()}
        self.states |= {name: max(it, self.states.get(name, 0)) for name, it in states.items()}

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            self.assign(target, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit(node.value)
            self.assign(node.target, node.value)

    def assign(self, target: ast.AST, value: ast.AST) -> None:
        self.aliases |= dict(self.bindings(target, value))

    def bindings(self, target: ast.AST, value: ast.AST) -> Iterator[tuple[str, set[str]]]:
        if isinstance(target, ast.Name):
            yield target.id, self.roots(value)
        elif isinstance(target, ast.Tuple):
            values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            for pair in zip(target.elts, values, strict=False):
                yield from self.bindings(*pair)
        else:
            self.write(target)


class _PythonReader(_Reader):
    def roots(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Subscript):
            return self.roots(node.value)
        return self.aliases.get(node.id, set()) if isinstance(node, ast.Name) else set()

    def visit_Name(self, node: ast.Name) -> None:
        self.read(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if node.attr not in _METADATA:
            self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        self.write(node.target)

    def visit_Assert(self, node: ast.Assert) -> None:
        """An assertion's reads reach no output."""

    def visit_Call(self, node: ast.Call) -> None:
        if not (isinstance(node.func, ast.Name) and node.func.id in ("len", "print")):
            self.generic_visit(node)
        for keyword in node.keywords:
            if keyword.arg == "out":
                self.write(keyword.value)

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)
        # A call whose result is dropped writes its receiver, or else any of its arguments.
        if isinstance(call := node.value, ast.Call) and all(
            it.arg != "out" for it in call.keywords
        ):
            receiver = getattr(call.func, "value", call.func)
            for target in [receiver] if self.roots(receiver) else call.args:
                self.write(target)


class _TritonReader(_Reader):
    def __init__(self, names: list[str], functions: tuple[Any, ...]) -> None:
        """The last of `functions` is the one to read, and the others are its callers."""
        super().__init__(names)
        self.functions = functions
        self.helpers: dict[Any, Flow] = {}

    def visit_For(self, node: ast.For) -> None:
        self.assign(node.target, node.iter)
        self.visit_While(node)

    def visit_While(self, node: ast.For | ast.While) -> None:
        """Repeats the body, since a variable may point elsewhere in the next round."""
        before = None
        while before != self.aliases:
            before = dict(self.aliases)
            self.generic_visit(node)
            self.aliases |= {name: it | self.aliases[name] for name, it in before.items()}

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.write(node.iter)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        self.assign(node.target, node.value)

    def roots(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id, set())
        if isinstance(node, ast.Attribute) and node.attr in _METADATA:
            return set()
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "load":
            return set()
        roots = set().union(*map(self.roots, ast.iter_child_nodes(node)))
        if not isinstance(node, ast.Call):
            return roots
        if getattr(node.func, "attr", "") in ("dot", "sum"):
            return roots | {_SUM}
        is_cast = not roots and any("pointer_type(" in ast.unparse(it) for it in node.args)
        return {_ELSEWHERE} if is_cast else roots

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        self.assign(node.target, ast.BinOp(node.target, node.op, node.value))

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        name, receiver = getattr(node.func, "attr", ""), getattr(node.func, "value", None)
        values = [*node.args, *(it.value for it in node.keywords)]
        is_method = receiver is not None and not isinstance(receiver, ast.Name | ast.Attribute)
        is_method |= receiver is not None and bool(self.roots(receiver))
        pointers = [receiver] if receiver and is_method else node.args[:1] or values
        is_builtin = is_method or ast.unparse(node.func).startswith(("tl.", "triton."))
        if not is_builtin or any(word in name for word in _LOADS):
            self.maybe_read.update(*map(self.roots, [*pointers, *values]))
        if name == "load":
            for pointer in pointers:
                self.read(pointer)
        elif any(word in name for word in _STORES):
            for pointer in values if "asm" in name or "extern" in name else pointers:
                self.write(pointer, may_read=name != "store")
            if is_builtin and name.startswith(_OWN_STORES):
                self.addresses[node] = frozenset().union(*map(self.roots, pointers))
        elif name == "dot":
            self.multiplies_sums |= any(_SUM in self.roots(it) for it in node.args[:2])
        elif is_method and not hasattr(sys.modules["triton.language"].tensor, name):
            for value in (node.func, *values):
                self.write(value)
        elif not is_builtin:
            for value in self.follow(node):
                self.write(value)

    def follow(self, call: ast.Call) -> list[ast.expr]:
        """Reads another kernel, and gives the arguments that it may store through: all, if unsure."""
        helper, passed = self.callee(call)
        if helper is None:
            return [*call.args, *(it.value for it in call.keywords)]
        if helper not in self.helpers:
            self.helpers[helper] = flow_of(helper, True, self.functions)
        flow = self.helpers[helper]
        self.multiplies_sums |= flow.multiplies_sums
        for address in flow.addresses:
            # A parameter that the call leaves out has a default, such as `None` for no output.
            if address - {_ELSEWHERE, _SUM} <= passed.keys():
                parts = (self.roots(passed[it]) if it in passed else {it} for it in address)
                self.addresses[call, address] = frozenset().union(*parts)
        return [it for name, it in passed.items() if name not in flow.only_read]

    def callee(self, call: ast.Call) -> tuple[Any, dict[Any, ast.expr]]:
        """The plain function of the kernel that is called, if it is known, and its arguments."""
        values = [*call.args, *(it.value for it in call.keywords)]
        caller, name = self.functions[-1], getattr(call.func, "id", "")
        is_global = name not in (*self.aliases, *caller.__code__.co_freevars)
        helper = getattr(caller.__globals__.get(name), "fn", None) if is_global else None
        if not inspect.isfunction(helper) or any(isinstance(it, ast.Starred) for it in values):
            return None, {}
        names = [*helper.__code__.co_varnames[: len(call.args)], *(it.arg for it in call.keywords)]
        return helper, dict(zip(names, values, strict=False))


class _IndexReader(_TritonReader):
    """Also follows the values that a kernel loads, to see which of them end up in an address."""

    def __init__(self, names: list[str], functions: tuple[Any, ...], known: dict[Any, Any]) -> None:
        super().__init__(names, functions)
        self.known = known
        # What the addresses of all loads and stores are made of, and what the result is made of.
        self.offsets: set[str] = set()
        self.result: set[str] = set()

    @classmethod
    def of(cls, function: Any, callers: tuple[Any, ...], known: dict[Any, Any]) -> "_IndexReader":
        """`known` has the readers of the functions that were met before."""
        if function not in known:
            tree = syntax_of(function)
            known[function] = cls(_parameters(tree) if tree else [], (*callers, function), known)
            known[function].visit_all(tree.body if tree else [])
        return known[function]  # type: ignore[no-any-return]

    def roots(self, node: ast.AST) -> set[str]:
        if not isinstance(node, ast.Call):
            return super().roots(node)
        if (address := self.address_of(node)) is not None:
            return self.loaded_from(address)
        helper, passed = self.callee(node)
        if helper is None:
            return set().union(*map(self.roots, ast.iter_child_nodes(node)))
        return self.as_passed(self.of(helper, self.functions, self.known).result, passed)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        self.offsets |= self.address_of(node) or set()
        helper, passed = self.callee(node)
        if helper is not None:
            offsets = self.of(helper, self.functions, self.known).offsets
            self.offsets |= self.as_passed(offsets, passed)

    def visit_Return(self, node: ast.Return) -> None:
        self.generic_visit(node)
        self.result |= self.roots(node)

    def address_of(self, call: ast.Call) -> set[str] | None:
        """What the address of a load or a store is made of. Any other call gives `None`."""
        func = call.func
        if not (isinstance(func, ast.Attribute) and func.attr.startswith(_LOADS + _OWN_STORES)):
            return None
        if ast.unparse(func) == "tl.gather":  # It picks from values, and not from memory.
            return None
        # A descriptor's method takes the offsets where the language's function takes the pointer.
        first = call.args[:1] or [it.value for it in call.keywords if it.arg == "pointer"]
        return set().union(*map(self.roots, [func.value, *first]))

    def as_passed(self, roots: set[str], passed: Mapping[Any, ast.expr]) -> set[str]:
        """Puts a helper's roots in terms of its caller's."""
        found: set[str] = set()
        for name, value in passed.items():
            if name in roots or f"{_LOADED}{name}" in roots:
                own = self.roots(value)
                found |= own if name in roots else set()
                found |= self.loaded_from(own) if f"{_LOADED}{name}" in roots else set()
        return found

    @staticmethod
    def loaded_from(address: set[str]) -> set[str]:
        return {_LOADED + it for it in address if not it.startswith(_LOADED)}
