"""The grammar of expressions: what may be written, and what `&`, `|` and `~` mean where."""

import ast
import copy
import keyword
import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from lf2i_lightning.core.errors import InputError

FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10", "arcsinh", "sin", "cos", "isfinite", "isnan")
REDUCTIONS = ("sum", "mean", "median", "min", "max", "count")
_CALLABLE = (*FUNCTIONS, "missing", *REDUCTIONS)
_ALLOWED = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub, ast.UAdd),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq, ast.And, ast.Or, ast.Not),
    *(ast.BitAnd, ast.BitOr, ast.Invert, ast.LShift, ast.RShift),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.Subscript, ast.Slice),
    *(ast.Name, ast.Constant, ast.Load),
)


def error(text: str, problem: str) -> InputError:
    return InputError(
        f"The expression {text!r} {problem}: use columns (odd names in backticks), numbers, "
        "'text', + - * / ** < == != and or not, & | << >> for bits, name[0], name[:2] and the "
        f"functions {', '.join(_CALLABLE)}."
    )


def parse(text: str) -> ast.expr:
    """The tree, in which each column is a `Name` whose id is the column's name, however odd."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None and match[2] is None:  # text in quotation marks
            return match[0]
        quoted[name := f"_quoted_{len(quoted)}"] = match[1] or match[2]
        return name

    # `class` and `lambda` are common names for columns.
    source = re.sub(r"""`([^`]+)`|\b(class|lambda)\b|'[^']*'|"[^"]*["]""", stand_in, text.strip())
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise error(text, "is not valid") from None
    for node in ast.walk(tree):
        if not isinstance(node, _ALLOWED):
            raise error(text, "has syntax that is not allowed")
        if isinstance(node, ast.Call) and (
            getattr(node.func, "id", None) not in _CALLABLE or len(node.args) != 1
        ):
            raise error(text, "calls an unknown function, or not on one value")
        if isinstance(node, ast.Compare) and _lacks_brackets(node):
            raise error(text, "needs `and` or `or`, or brackets around each comparison")
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
    return tree


def unparse(tree: ast.expr) -> str:
    def spelled(node: ast.expr) -> ast.expr | None:
        if not isinstance(node, ast.Name):
            return None
        plain = node.id.isascii() and node.id.isidentifier() and not keyword.iskeyword(node.id)
        return ast.Name(node.id if plain else f"`{node.id}`")

    return ast.unparse(replaced(tree, spelled))


def replaced(tree: ast.expr, replacement: Callable[[ast.expr], ast.expr | None]) -> ast.expr:
    """A copy, with each largest part for which `replacement` gives something replaced by that."""

    class Replacer(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and (new := replacement(node)) is not None:
                return new
            if isinstance(node, ast.Call):  # a function is no column
                return ast.Call(node.func, [self.visit(node.args[0])], [])  # type: ignore[list-item]
            return self.generic_visit(node)

    return Replacer().visit(copy.deepcopy(tree))  # type: ignore[return-value]


def columns(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from columns(child)


def conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    """The smallest parts that must all hold."""
    match node:
        case ast.BoolOp(op=ast.And(), values=parts):
            for part in parts:
                yield from conjuncts(part)
        case ast.BinOp(op=ast.BitAnd()) if is_logic(node):
            yield from (*conjuncts(node.left), *conjuncts(node.right))
        case ast.Compare():
            sides = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
            yield from (ast.Compare(left, [op], [right]) for op, (left, right) in sides)
        case _:
            yield node


def is_logic(node: ast.expr) -> bool:
    """Whether a value is true or false by its form. `&` and `|` between any others work on bits."""
    match node:
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr(), left=left, right=right):
            negated = [_is_inverted(side) and any(columns(side)) for side in (left, right)]
            # In `flags & ~mask` the two readings agree, if both are true or false.
            by_negation = all(negated) if isinstance(node.op, ast.BitAnd) else any(negated)
            sides = (side.operand if _is_inverted(side) else side for side in (left, right))  # type: ignore[attr-defined]
            return by_negation or any(map(is_logic, sides))
        case ast.Call(func=ast.Name(id=function)):
            return function in ("isfinite", "isnan", "missing")
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(
        getattr(node, "op", None), ast.Not
    )


def is_bits(node: ast.expr) -> bool:
    operators = ast.BitAnd | ast.BitOr | ast.LShift | ast.RShift
    return isinstance(node, ast.BinOp) and isinstance(node.op, operators) and not is_logic(node)


def _is_inverted(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert)


def _lacks_brackets(node: ast.Compare) -> bool:
    """Python reads `a < 2 & b` as `a < (2 & b)`, which is never what was meant."""

    def joins(side: ast.expr) -> bool:
        return isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)

    *inner, last = node.comparators
    bare = last.end_col_offset == node.end_col_offset and any(columns(node.left))
    return any(map(joins, inner)) or (joins(last) and bare and any(columns(last)))
