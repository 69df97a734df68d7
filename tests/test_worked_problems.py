import runpy

import pytest

from tests.support import CORE, ROOT

FILES = {path.stem: path for path in sorted((ROOT / "problems").glob("*.py"))}


def test_each_core_criterion_has_a_file():
    assert set(CORE) <= FILES.keys()


@pytest.mark.parametrize("name", FILES)
def test_each_file_reaches_its_known_result(name):
    computed, reference = runpy.run_path(str(FILES[name]))["run"]()
    assert computed == pytest.approx(reference, rel=1e-6)
