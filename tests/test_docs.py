"""The manual's examples run, and print what it says."""

import doctest
import re
import shlex

import pytest

from kmopt.cli.main import main
from tests.support import ROOT


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_every_block_runs(page, tmp_path, monkeypatch):
    (tmp_path / "problems").symlink_to(ROOT / "problems")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        assert language == "sh" or block.startswith(">>>")
        # .ci/run runs the README's installations, and its command for these tests.
        for line in (
            re.sub(r"pip install .* && (python -m pytest.*\n)?", "", block).splitlines() if language == "sh" else ()
        ):
            program, *arguments = shlex.split(line)
            assert (program, main(arguments)) == ("kmopt", 0)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8", optionflags=options).failed == 0
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))
