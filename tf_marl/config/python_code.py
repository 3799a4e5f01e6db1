"""Reads a Python function: its code as text, and the variables outside it that it uses."""

import ast
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

# A variable's name, and then each attribute ("." and its name) or key ("[" and its text) that is taken from it.
Access: TypeAlias = tuple[str, ...]

_BOOKKEEPING = "RESUME", "RETURN_VALUE", "RETURN_CONST", "COPY_FREE_VARS", "MAKE_CELL"
_NOT_CODE = "returns", "annotation", "type_comment", "type_params", "decorator_list", "kind", "ctx"


def code_text(function: types.FunctionType) -> str:
    """Returns a text that changes with what the function does, and not with its layout, comments or file.

    It is the syntax tree, which is the same in every version of Python. Without the source, it is the bytecode.
    """
    code = function.__code__
    if (node := _node_of(code, function.__globals__)) is None:
        linecache.checkcache(code.co_filename)
        node = _node_of(code, function.__globals__)
    if node:
        return _dump(node)
    return repr([(x.co_code, x.co_names, x.co_varnames, [*map(_constant, x.co_consts)]) for x in _nested(code)])


def accesses(code: types.CodeType) -> set[Access]:
    """Returns each use of a global or a closure's variable, such as `("args", ".size")` for `args.size`."""
    found = set()
    for own in _nested(code):
        instructions = _instructions(own)
        for index, x in enumerate(instructions):
            is_shared = x.opname.endswith("DEREF") and x.opname.startswith("LOAD") and x.argval in code.co_freevars
            if is_shared or x.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                found.add((x.argval, *_steps(instructions, index + 1)))
    return found


def texts_in(code: types.CodeType) -> set[str]:
    """Returns the strings that are written in the code."""
    return {x for own in _nested(code) for x in own.co_consts if isinstance(x, str)}


def _steps(instructions: list[dis.Instruction], index: int) -> Iterator[str]:
    while index + 1 < len(instructions):
        this, following = instructions[index : index + 2]
        is_subscript = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield f".{this.argval}"
            index += 1
        elif this.opname == "LOAD_CONST" and isinstance(this.argval, str) and is_subscript:
            yield f"[{this.argval}"
            index += 2
        else:
            return


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]


def _constant(value: Any) -> Any:
    if isinstance(value, frozenset):  # Its order differs between processes.
        return sorted(map(repr, value))
    return value.co_name if isinstance(value, types.CodeType) else value


def _node_of(code: types.CodeType, namespace: dict[str, Any]) -> ast.AST | None:
    """Returns the function's node, if its source is at hand and has not been edited since it was compiled."""
    tree, compiled = _parsed("".join(linecache.getlines(code.co_filename, namespace)))
    if code not in compiled:
        return None
    if code.co_name != "<lambda>":
        nodes = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef))
        return next((x for x in nodes if min(y.lineno for y in (x, *x.decorator_list)) == code.co_firstlineno), None)
    spans = [x.positions for x in _instructions(code) if x.opname not in _BOOKKEEPING]
    starts = [(x.lineno, x.col_offset) for x in spans if x and x.lineno and x.col_offset]
    lambdas = [x for x in ast.walk(tree) if isinstance(x, ast.Lambda) and x.lineno == code.co_firstlineno]
    around = [x for x in lambdas if all(_contains(x.body, start) for start in starts)]
    return around[-1] if starts and around else None  # The walk reaches the innermost last.


def _contains(node: ast.expr, start: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= start < (node.end_lineno or 0, node.end_col_offset or 0)


@functools.lru_cache(maxsize=8)
def _parsed(source: str) -> tuple[ast.AST, set[types.CodeType]]:
    with warnings.catch_warnings(action="ignore"):  # The import has given them already.
        try:
            return ast.parse(source), set(_nested(compile(source, "", "exec", dont_inherit=True)))
        except (SyntaxError, ValueError):
            return ast.parse(""), set()


def _dump(node: Any) -> str:
    """Works as `ast.dump` does, but leaves out docstrings, annotations and the empty fields that versions add."""
    if isinstance(node, list):
        kept = (x for x in node if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant)))
        return f"[{', '.join(map(_dump, kept))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (
        f"{name}={_dump(x)}" for name, x in ast.iter_fields(node) if name not in _NOT_CODE and x not in (None, [])
    )
    return f"{type(node).__name__}({', '.join(fields)})"
