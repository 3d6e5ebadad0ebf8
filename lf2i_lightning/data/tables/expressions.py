"""Arithmetic on columns, for filters, groups and derived features.

Expressions are saved with a run, so they are interpreted here and never handed to `eval`.
"""

import ast
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above
from lf2i_lightning.data.tables.cells import Chunk

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
}
_FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10", "arcsinh", "sin", "cos", "isfinite", "isnan")
_REDUCTIONS = ("sum", "mean", "median", "min", "max", "count")
_SYNTAX = (
    *_OPERATORS,
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.Subscript, ast.Slice),
    *(ast.Name, ast.Constant, ast.Load, ast.And, ast.Or, ast.Not, ast.Invert),
)


class Expression:
    """Python's syntax for arithmetic and logic. A column with an odd name goes in backticks.

    >>> Expression("0 < `BP-RP` < 4 and abs(flux[0]) > 1").columns
    ['BP-RP', 'flux']
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._quoted: dict[str, str] = {}

        def stand_in(match: re.Match[str]) -> str:
            self._quoted[name := f"_quoted_{len(self._quoted)}"] = match[1]
            return name

        # `class` and `lambda` are common names for columns.
        source = re.sub(r"(?<![`'\"\w])(class|lambda)(?![`'\"\w])", r"`\1`", text.strip())
        try:
            self._tree = ast.parse(re.sub(r"`([^`]+)`", stand_in, source), mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            raise self._error("is not valid") from None
        nodes = list(ast.walk(self._tree))
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            self._check(node)
        names = [node for node in nodes if isinstance(node, ast.Name) and node not in functions]
        names.sort(key=lambda node: node.col_offset)
        self.columns = list(dict.fromkeys(self._name(node) for node in names))

    def values(self, chunk: Chunk) -> np.ndarray:
        """`(N,)` or `(N, k)`. Truth is 1 or 0, and NaN where a missing value leaves it unknown."""
        with np.errstate(all="ignore"):
            try:
                values = self._value(self._tree, chunk)
            except InputError:
                raise
            except (ValueError, TypeError, OverflowError) as error:
                raise self._error(f"can't be computed ({error})") from None
        return np.full(len(chunk), values, float) if np.ndim(values) == 0 else values

    def holds(self, chunk: Chunk) -> np.ndarray:
        values = self.values(chunk)
        if values.ndim > 1 or not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise self._error("is not true or false for each row")
        return values == 1

    def _error(self, problem: str) -> InputError:
        return InputError(
            f"The expression {self.text!r} {problem}: use columns (odd names in backticks), "
            f"numbers, 'text', + - * / ** < == != and or not, name[0], name[:2] and the functions "
            f"{', '.join(_FUNCTIONS + _REDUCTIONS)}."
        )

    def _check(self, node: ast.AST) -> None:
        if not isinstance(node, _SYNTAX):
            raise self._error("has syntax that is not allowed")
        if isinstance(node, ast.Call) and (
            getattr(node.func, "id", None) not in _FUNCTIONS + _REDUCTIONS or len(node.args) != 1
        ):
            raise self._error("calls an unknown function, or not on one value")
        if isinstance(node, ast.Compare) and any(map(_is_bitwise, node.comparators[:-1])):
            raise self._error("needs `and` or `or`, or brackets around each comparison")

    def _name(self, node: ast.Name) -> str:
        return self._quoted.get(node.id, node.id)

    def _value(self, node: ast.expr, chunk: Chunk, ragged: bool = False) -> Any:
        def inner(child: ast.expr) -> Any:
            return self._value(child, chunk, ragged)

        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name():
                return chunk.numbers(self._name(node), ragged)
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return 1 - np.sign(abs(inner(node.operand)))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](inner(node.operand))
            case ast.BoolOp():
                return _logic(isinstance(node.op, ast.And), [inner(part) for part in node.values])
            case ast.BinOp(left=ast.Name() as flags, right=ast.Constant(value=int() as bits)) if (
                _is_bitwise(node)
            ):
                whole = chunk.integers(self._name(flags))
                return _OPERATORS[type(node.op)](whole, np.uint64(bits)).astype(float)
            case ast.BinOp() if _is_bitwise(node):
                return _logic(
                    isinstance(node.op, ast.BitAnd), [inner(node.left), inner(node.right)]
                )
            case ast.BinOp():
                return _OPERATORS[type(node.op)](*_aligned(inner(node.left), inner(node.right)))
            case ast.Compare():
                sides = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return _logic(True, [self._compare(op, *pair, chunk, ragged) for op, pair in sides])
            case ast.Call(func=ast.Name(id=function), args=[argument]) if function in _FUNCTIONS:
                return getattr(np, function)(inner(argument)).astype(float)
            case ast.Call(func=ast.Name(id=function), args=[argument]):
                return _reduced(function, self._value(argument, chunk, ragged=True))
            case ast.Subscript():
                return _elements(self._value(node.value, chunk, ragged=True), node.slice)
        raise self._error("uses a value where it has no meaning")

    def _compare(
        self, op: ast.cmpop, left: ast.expr, right: ast.expr, chunk: Chunk, ragged: bool
    ) -> np.ndarray:
        for column, constant in ((left, right), (right, left)):
            match column, getattr(constant, "value", None), op:
                case ast.Name() as name, str() | int() as word, ast.Eq() | ast.NotEq() if (
                    isinstance(word, str) or word > 2**53  # a long id is no exact float
                ):
                    words = chunk.words(self._name(name)).to_numpy(zero_copy_only=False)
                    return _OPERATORS[type(op)](words, str(word)).astype(float)
        a, b = _aligned(self._value(left, chunk, ragged), self._value(right, chunk, ragged))
        return np.where(np.isnan(a) | np.isnan(b), np.nan, _OPERATORS[type(op)](a, b))


def _is_bitwise(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _aligned(a: Any, b: Any) -> tuple[Any, Any]:
    """A row's single value goes with every element of its array."""
    if {np.ndim(a), np.ndim(b)} == {1, 2}:
        a, b = (side[:, None] if side.ndim == 1 else side for side in (a, b))
    return a, b


def _logic(both: bool, parts: list[Any]) -> Any:
    """And, or else or, where NaN is "unknown"."""

    def join(a: Any, b: Any) -> Any:
        a, b = _aligned(np.sign(abs(a)), np.sign(abs(b)))
        decisive = 0.0 if both else 1.0
        return np.where((a == decisive) | (b == decisive), decisive, np.maximum(a, b))

    return reduce(join, parts)


def _as_cells(values: np.ndarray) -> np.ndarray:
    """Text shows no arrays in a chunk whose cells are all empty."""
    if np.ndim(values) == 1 and not np.isnan(values).all():
        raise TypeError("its cells are not arrays")
    return values[:, None] if np.ndim(values) == 1 else values


def _reduced(function: str, values: np.ndarray) -> np.ndarray:
    values = _as_cells(values)
    present = ~np.isnan(values)
    if function in ("count", "sum"):
        return np.nansum(present if function == "count" else values, axis=1, dtype=float)
    result = np.full(len(values), np.nan)
    if (some := present.any(1)).any():
        result[some] = getattr(np, f"nan{function}")(values[some], axis=1)
    return result


def _elements(values: np.ndarray, index: ast.expr) -> np.ndarray:
    """Elements past the end of a row's array are missing."""
    values = _as_cells(values)
    parts = [index.lower, index.upper, index.step] if isinstance(index, ast.Slice) else [index]
    numbers: list[Any] = [part and ast.literal_eval(part) for part in parts]
    if any(number is not None and number < 0 for number in numbers):
        raise ValueError("indices count from 0 upwards")
    end = (numbers[1] or 0) if isinstance(index, ast.Slice) else numbers[0] + 1
    refuse_above(MAX_ROW_WIDTH, end, "elements of an array", "choose fewer")
    padded = np.pad(values, [(0, 0), (0, max(0, end - values.shape[1]))], constant_values=np.nan)
    return padded[:, slice(*numbers) if isinstance(index, ast.Slice) else numbers[0]]
