"""What the generated pages share: tables, and the docstrings of constants."""

import ast
import inspect
from itertools import pairwise

NOTE = "<!-- Made from the code by `make generate`. -->"


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def page(title, *blocks):
    return "\n\n".join([f"# {title}", NOTE, *filter(None, blocks)]) + "\n"


def code(value):
    return f"`{value}`" if value != "" else ""


def docstrings(owner):
    """The docstring under each constant, member or field of a module or a class that has one, by name."""
    body = ast.parse(inspect.getsource(owner)).body
    found = {}
    for before, after in pairwise(body[0].body if inspect.isclass(owner) else body):
        is_docstring = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
        if isinstance(before, ast.Assign | ast.AnnAssign) and is_docstring:
            target = before.targets[0] if isinstance(before, ast.Assign) else before.target
            found[target.id] = after.value.value
    return found


def members(enum):
    """A row for each member of an enumeration: its value and its docstring."""
    meanings = docstrings(enum)
    if missing := [each.name for each in enum if each.name not in meanings]:
        raise ValueError(f"the manual needs a docstring under {missing} of {enum.__name__}")
    return [(code(each.value), meanings[each.name]) for each in enum]
