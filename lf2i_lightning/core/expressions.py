"""Arithmetic on columns, for filters, groups, derived features and the `where` of a space.

Expressions are saved with a run, so they are interpreted here and never handed to `eval`.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Protocol

import numpy as np

from lf2i_lightning.core import syntax
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: np.power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}


class Cells(Protocol):
    """Rows whose columns an expression can read, such as a chunk of a table."""

    def __len__(self) -> int: ...

    def numbers(self, name: str, ragged: bool = False) -> np.ndarray: ...

    def integers(self, name: str) -> np.ma.MaskedArray: ...

    def holds_arrays(self, name: str) -> bool: ...

    def lacks(self, name: str) -> np.ndarray: ...

    def equals(self, name: str, word: str) -> np.ma.MaskedArray: ...


class Expression:
    """Python's syntax for arithmetic and logic. A column with an odd name goes in backticks.

    A comparison with a missing value is unknown, as in SQL, and what is unknown does not hold.
    `<=` and `>=` take values as equal that differ by no more than the share `rounding`.

    >>> Expression("0 < `BP-RP` < 4 and abs(flux[0]) > 1").columns
    ['BP-RP', 'flux']
    """

    def __init__(self, text: str, rounding: float = 0) -> None:
        self.text, self._tree, self._rounding = text, syntax.parse(text), rounding
        self.columns = list(dict.fromkeys(syntax.columns(self._tree)))

    def conjuncts(self) -> list["Expression"]:
        return [Expression(syntax.unparse(part)) for part in syntax.conjuncts(self._tree)]

    def replacing(self, parts: Mapping["Expression", "Expression"]) -> "Expression":
        """With each of `parts`, such as a column, written another way.

        >>> Expression("u - g < 2").replacing({Expression("u-g"): Expression("`u-g`")}).text
        '`u-g` < 2'
        """
        trees = {ast.dump(old._tree): new._tree for old, new in parts.items()}
        tree = syntax.replaced(self._tree, lambda node: trees.get(ast.dump(node)))
        return Expression(syntax.unparse(tree))

    def renaming(self, names: Mapping[str, str]) -> "Expression":
        return self.replacing({column(old): column(names.get(old, old)) for old in self.columns})

    def values(self, chunk: Cells) -> np.ndarray:
        """`(N,)` or `(N, k)`. Truth is 1 or 0, and NaN where a missing value leaves it unknown."""
        with np.errstate(all="ignore"):
            try:
                values = self._value(self._tree, chunk)
            except InputError:
                raise
            except (ValueError, TypeError, OverflowError) as error:
                raise syntax.error(self.text, f"can't be computed ({error})") from None
        return np.full(len(chunk), values, float) if np.ndim(values) == 0 else values

    def truth(self, chunk: Cells) -> np.ndarray:
        values = self.values(chunk)
        if values.ndim > 1 or not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise syntax.error(self.text, "is not true or false for each row")
        return values

    def holds(self, chunk: Cells) -> np.ndarray:
        return self.truth(chunk) == 1

    def _value(self, node: ast.expr, chunk: Cells, ragged: bool = False) -> Any:
        def inner(child: ast.expr) -> Any:
            return self._value(child, chunk, ragged)

        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name():
                return chunk.numbers(node.id, ragged)
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return 1 - np.sign(abs(inner(node.operand)))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](inner(node.operand))
            case ast.BoolOp():
                return _logic(isinstance(node.op, ast.And), [inner(part) for part in node.values])
            case ast.BinOp() if syntax.is_bits(node):
                return _filled(self._bits(node, chunk, ragged))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr() as op):
                return _logic(isinstance(op, ast.BitAnd), [inner(node.left), inner(node.right)])
            case ast.BinOp():
                return _OPERATORS[type(node.op)](*_aligned(inner(node.left), inner(node.right)))
            case ast.Compare():
                return _logic(
                    True, [self._compare(c, chunk, ragged) for c in syntax.conjuncts(node)]
                )
            case ast.Call(func=ast.Name(id="missing"), args=[ast.Name(id=name)]) if (
                not chunk.holds_arrays(name)
            ):
                return chunk.lacks(name).astype(float)
            case ast.Call(func=ast.Name(id=function), args=[argument]):
                if function in syntax.REDUCTIONS:
                    return _reduced(function, self._value(argument, chunk, ragged=True))
                function = "isnan" if function == "missing" else function
                return getattr(np, function)(inner(argument)).astype(float)
            case ast.Subscript():
                return _elements(self._value(node.value, chunk, ragged=True), node.slice)
        raise syntax.error(self.text, "uses a value where it has no meaning")

    def _bits(self, node: ast.expr, chunk: Cells, ragged: bool) -> Any:
        """Exact whole numbers modulo 2⁶⁴, masked where one is missing."""
        match node:
            case ast.Constant(value=int() as number):
                return np.ma.masked_array(np.full(len(chunk), number % 2**64, np.uint64))
            case ast.Name() if not chunk.holds_arrays(node.id):
                return chunk.integers(node.id)
            case ast.UnaryOp(op=ast.Invert() | ast.USub()):
                return _OPERATORS[type(node.op)](self._bits(node.operand, chunk, ragged))
            case ast.BinOp(op=op) if syntax.is_bits(node) or _is_whole_constant(node):
                sides = (self._bits(side, chunk, ragged) for side in (node.left, node.right))
                return _OPERATORS[type(op)](*_aligned(*sides))
        values = self._value(node, chunk, ragged)
        values = np.ma.masked_invalid(
            np.full(len(chunk), values) if not np.ndim(values) else values
        )
        if (values % 1 != 0).any() or (abs(values) > 2**53).any():
            raise ValueError(
                f"{syntax.unparse(node)} is not an exact whole number, as bits must be"
            )
        return np.ma.masked_array(values.filled(0).astype(np.int64).view(np.uint64), values.mask)

    def _compare(self, node: Any, chunk: Cells, ragged: bool) -> np.ndarray:
        compare, sides = _OPERATORS[type(node.ops[0])], (node.left, *node.comparators)
        if compare in (operator.eq, operator.ne):
            for name, word in (sides, sides[::-1]):
                if isinstance(name, ast.Name) and isinstance(getattr(word, "value", None), str):
                    return _filled(compare(chunk.equals(name.id, word.value), True))
            long = (_is_whole_constant(s) and self._value(s, chunk) >= 2**53 for s in sides)
            if any(long) or all(map(syntax.is_bits, sides)):  # which no float holds exactly
                return _filled(compare(*_aligned(*(self._bits(s, chunk, ragged) for s in sides))))
        a, b = _aligned(*(self._value(side, chunk, ragged) for side in sides))
        holds = compare(a, b)
        if self._rounding and compare in (operator.le, operator.ge):
            holds = holds | np.isclose(a, b, self._rounding, 0)
        return np.where(np.isnan(a) | np.isnan(b), np.nan, holds)


def column(name: str) -> Expression:
    return Expression(f"`{name}`")


def _is_whole_constant(node: ast.expr) -> bool:
    return all(
        isinstance(part.value, int)
        if isinstance(part, ast.Constant)
        else not isinstance(part, ast.Name | ast.Div | ast.Compare | ast.BoolOp)
        for part in ast.walk(node)
    )


def _filled(values: np.ma.MaskedArray) -> np.ndarray:
    return np.ma.filled(values.astype(float), np.nan)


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
