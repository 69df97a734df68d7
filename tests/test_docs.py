"""The manual's examples run, and print what it says."""

import doctest
import re
import shlex

import pytest

from kmopt.cli.main import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [
    command for page in PAGES for command in re.findall(r"(?m)(?:^|&& )kmopt (\w+ \S.*)$", page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>>" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_python_examples(page):
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8", optionflags=options).failed == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command):
    assert main(shlex.split(command)) == 0
