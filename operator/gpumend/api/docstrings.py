"""Reads the docstrings under a model's fields.

pydantic can do that as it makes each class, which would add a fifth to the start of every command.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent


@cache
def field_docstrings(model: type) -> dict[str, str]:
    """By name, the docstring of each field that this class itself declares."""
    (definition,) = ast.parse(dedent(inspect.getsource(model))).body
    found = {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
