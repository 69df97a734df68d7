"""Imports run one way: each part imports only from those before it in docs/architecture.md."""

import ast
import re

from tests.support import ROOT


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (name := prefix + alias.name).startswith("kmopt."):
                yield name.split(".")[1]


def test_imports_run_one_way():
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    order = re.findall(r"`(\w+)(?:/|\.py)`", " ".join(rows))
    wrong = []
    for path in (ROOT / "kmopt").rglob("*.py"):
        part = path.relative_to(ROOT / "kmopt").parts[0].removesuffix(".py")
        if not part.startswith("__"):
            wrong += [
                (path.name, other) for other in imported_parts(path) if order.index(other) > order.index(part)
            ]
    assert not wrong
