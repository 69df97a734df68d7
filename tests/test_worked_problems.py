import gzip
import runpy
import struct

import pytest

from tests.support import CORE, ROOT

FILES = {path.stem: path for path in sorted((ROOT / "problems").glob("*.py"))}


def test_each_core_criterion_has_a_file():
    assert set(CORE) <= FILES.keys()


@pytest.mark.parametrize("name", FILES)
def test_each_file_reaches_its_known_result(name):
    computed, reference = runpy.run_path(str(FILES[name]))["run"]()
    assert computed == pytest.approx(reference, rel=1e-6)


def test_digits_from_a_folder(tmp_path):
    for part, count in [("train", 3), ("t10k", 2)]:
        images = struct.pack(">4I", 0x803, count, 28, 28) + bytes([255] * 784 * count)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + bytes(range(count)))
    X, X_test, y, y_test = runpy.run_path(str(FILES["digits"]))["from_folder"](tmp_path)
    assert (X.shape, X_test.min(), y.tolist(), y_test.tolist()) == ((3, 784), 1, [0, 1, 2], [0, 1])
