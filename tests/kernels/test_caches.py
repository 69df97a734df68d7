"""Tiles, threads and caches change the speed of a Gram matrix, and not its entries."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

from kmopt._util import threads
from kmopt._util.arrays import wide_row_labels
from kmopt.kernels import Gaussian, Laplacian, Polynomial, ThinPlate
from kmopt.kernels.distances import exp_of_negative, squared_distances
from kmopt.kernels.functionals import Functionals
from kmopt.kernels.gram import GramOperator
from kmopt.kernels.shared_blocks import SharedBlocks

N = 1300


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


SAMPLES = {
    "plain": normal(300, 20),
    "timestamps": 1.7e9 + normal(300, 20),
    "heavy tails": np.random.default_rng(0).standard_cauchy((300, 20)),
    "far clusters": 1e6 * np.repeat(normal(3, 20), 100, axis=0) + normal(300, 20),
    "near copies": np.tile(normal(100, 20), (3, 1)) + 1e-9 * normal(300, 20) * (np.arange(300) >= 200)[:, None],
    "lengths that overflow": np.r_[normal(298, 20), np.full((2, 20), 1e160)],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_inner_products_keep_the_digits_of_differences(name):
    X = SAMPLES[name]
    exact = cdist(X, X, "sqeuclidean")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(squared_distances(X, X), exact, rtol=2e-14, atol=0)
    np.testing.assert_allclose(Gaussian(20.0)(X), np.exp(-exact / 20), rtol=0, atol=3e-15)


def test_the_compiled_exponential_is_numpys():
    values = np.r_[0, np.geomspace(1e-20, 700, 50_000), 1e4, np.inf]
    assert exp_of_negative(values.copy(), 1.0) == pytest.approx(np.exp(-values), rel=5e-16, abs=0)


@pytest.mark.parametrize("degree", [1, 2, 3, 6, 9])
def test_a_whole_power_is_numpys(degree):
    X = normal(20, 3)
    assert Polynomial(degree, 1)(X) == pytest.approx((X @ X.T + 1) ** degree, rel=1e-13)


@pytest.mark.parametrize("size", [1.0, 1e308, -1e308])
def test_wide_rows_share_a_label_exactly_if_they_are_equal(size):
    table = np.random.default_rng(0).integers(0, 2, (400, 90)) * (np.arange(90) % 10 == 1).astype(float)
    labels = wide_row_labels(table * np.where(np.arange(90) < 45, size, abs(size)))
    assert ((labels[:, None] == labels) == (cdist(table, table) == 0)).all()
    assert labels.max() + 1 == len(np.unique(table, axis=0))


@pytest.mark.parametrize("kernel", [Gaussian(9.0), Laplacian(3.0), ThinPlate()], ids=repr)
@pytest.mark.parametrize("keep", ["keep_rows", "keep_tiles"])
@pytest.mark.parametrize("entries", [0, 300 * N, N**2])
def test_a_cache_of_any_size_gives_the_matrixs_results(kernel, keep, entries, two_cores):
    functionals, random = Functionals.at(kernel.points(normal(N, 14))), np.random.default_rng(1)
    K, cached = GramOperator(kernel, functionals).block(np.arange(N)), GramOperator(kernel, functionals)
    getattr(cached.caching, keep)(entries)
    assert cached.cache.entries <= entries
    for support in (1, 200, 250, N, 200):
        coef = random.normal(size=N) * (random.permutation(N) < support)
        rows, columns = np.sort(random.permutation(N)[:400]), random.permutation(N)[:90]
        assert np.allclose(cached.values(coef), K @ coef, rtol=0, atol=1e-10)
        assert np.allclose(cached.block(rows, rows), K[np.ix_(rows, rows)], rtol=0, atol=1e-12)
        assert np.allclose(cached.block(rows, columns), K[np.ix_(rows, columns)], rtol=0, atol=1e-12)
        cached.block(rows, rows)[:] = np.nan  # a solver may overwrite what it gets
    assert not cached.stored


@pytest.mark.parametrize("entries", [0, 200 * N, N**2])
def test_matrices_with_groups_in_common_give_their_own_results(entries):
    X, random, blocks = normal(N, 5), np.random.default_rng(1), SharedBlocks()
    labels = random.integers(3, size=N)
    for kernel, pair in product([Gaussian(9.0), Gaussian(2.0)], [(0, 1), (0, 2), (1, 2)]):
        used = np.isin(labels, pair)
        gram, K = GramOperator(kernel, Functionals.at(X[used])), kernel(X[used])
        gram.caching.share({label: np.flatnonzero(labels[used] == label) for label in pair}, blocks)
        gram.caching.keep_rows(entries)
        coef = (random.normal(size=N) * (np.arange(N) < 300))[used]
        rows, columns = np.arange(100, 400), random.permutation(len(K))[:90]
        assert np.allclose(gram.times(coef), K @ coef, rtol=0, atol=1e-10)
        assert np.allclose(gram.block(rows, rows), K[np.ix_(rows, rows)], rtol=0, atol=1e-12)
        assert np.allclose(gram.block(rows, columns), K[np.ix_(rows, columns)], rtol=0, atol=1e-12)
        assert gram.cache.entries + sum(map(len, blocks._rows.values())) <= entries


def test_an_interrupt_leaves_no_half_computed_row(monkeypatch):
    kernel, X = Gaussian(9.0), normal(N, 3)
    gram, first, second = GramOperator(kernel, Functionals.at(X)), np.zeros(N), np.zeros(N)
    first[:600], second[600:1200] = 1, 2
    gram.caching.keep_rows(600 * N)
    gram.times(first)
    calls = []

    def interrupted(self, X, Y):
        if calls:
            raise KeyboardInterrupt
        calls.append(1)
        return np.full((len(X), len(Y)), np.nan)

    with monkeypatch.context() as patch:
        patch.setattr(Gaussian, "_matrix", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gram.times(second)
    assert np.allclose(gram.times(first + second), kernel(X) @ (first + second), rtol=1e-12)


def test_blas_gets_its_threads_back_after_overlapping_limits():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = counts(), threads.serial_blas(), threads.serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in counts()
        second.__exit__(None, None, None)
        assert counts() == before
