"""Named dims. A graph's inputs declare the names, and its steps may compute with them."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import (
    Field,
    PlainSerializer,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from primd.schemas.base import MAX_RANK, Size, suggestion
from primd.schemas.errors import brief

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_MAX_TEXT = 256
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def size_of(text: str, sizes: Mapping[str, int]) -> int:
    """The value of a name, or of arithmetic such as `2 * length - 1`."""
    unreadable = ValueError(
        f"{brief(text)} is not a dim; give a whole number, or names and numbers joined by + - * //"
    )

    def value(node: ast.expr) -> int:
        match node:
            case ast.Name(id=marked):
                if (name := marked.removeprefix("_")) in sizes:
                    return sizes[name]
                hint = suggestion(name, sizes) if sizes else "name one in the graph's inputs"
                raise ValueError(f"no input has a dim named {brief(name)}; {hint}")
            case ast.Constant(value=int(number)) if not isinstance(number, bool):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                result: int = _OPERATORS[type(op)](value(left), value(right))
                return result
            case ast.Call(func=ast.Name(id="_min"), args=[left, right], keywords=[]):
                return _smaller(value(left), value(right))
        raise unreadable

    if text in sizes:
        return sizes[text]
    if len(text) > _MAX_TEXT or not re.search("[A-Za-z_]", text):
        raise unreadable
    # Each name gets a leading underscore, so that a dim named `in` is no Python keyword.
    source = re.sub(r"\b(?=[A-Za-z_])", "_", text.strip())
    try:
        return value(ast.parse(source, mode="eval").body)
    except SyntaxError:
        raise unreadable from None
    except ZeroDivisionError:
        raise ValueError(f"{brief(text)} divides by zero") from None


def _smaller(a: Any, b: Any) -> int:
    """Either may be a size that is not known yet."""
    if not _is_unknown(a):
        a, b = b, a
    smaller: int = a.at_most(b) if _is_unknown(a) else min(a, b)
    return smaller


def _is_unknown(size: object) -> bool:
    return hasattr(size, "at_most")


def _evaluated(found: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """The validation's context has the size of each name. Only a graph's steps have one."""
    if isinstance(found, str) and info.context is not None:
        found = size_of(found, info.context)
        if not isinstance(found, int):  # a size that is traced, or not known yet
            if _is_unknown(found) or 0 <= found <= 2**48:
                return found
            found = int(found)
    return validate(found)


def _declared(found: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    is_free = found in (None, -1)  # as other libraries spell a dim that each call decides
    if not (is_free or isinstance(found, str)):
        return validate(found)
    if is_free or not _NAME.fullmatch(found):
        raise ValueError(f'{brief(found)} is not a dim; give a number, or a name such as "batch"')
    return found


def spelled(dim: object) -> int | str:
    return dim if isinstance(dim, int) else str(dim)


OR_NAMED = (WrapValidator(_evaluated), PlainSerializer(spelled))
Extent = Annotated[Size, *OR_NAMED]
Extents = Annotated[tuple[Extent, ...], Field(min_length=1, max_length=MAX_RANK)]
DeclaredExtent = Annotated[
    Size, WrapValidator(_declared, json_schema_input_type=Size | str), PlainSerializer(spelled)
]
