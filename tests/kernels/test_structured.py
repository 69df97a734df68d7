"""Kernels on strings, graphs and bags, against counts and series."""

from itertools import combinations, pairwise, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import kmopt as km
from kmopt import kernels as k

STRINGS = ["", "a", "abab", "baab𝄞", "cabbca", "aaaaa"]


def table(entry, samples=STRINGS):
    return np.array([[entry(s, t) for t in samples] for s in samples])


def places(s, t, length):
    return product(combinations(range(len(s)), length), combinations(range(len(t)), length))


@pytest.mark.parametrize("length", [1, 2, 3, 9])
def test_spectrum_and_subsequences(length):
    def substrings(s, t, n=length):
        return sum(s[i : i + n] == t[j : j + n] for i in range(len(s) - n + 1) for j in range(len(t) - n + 1))

    def subsequences(s, t):
        equal = [(i, j) for i, j in places(s, t, length) if [s[a] for a in i] == [t[b] for b in j]]
        return sum(0.7 ** (i[-1] - i[0] + j[-1] - j[0] + 2) for i, j in equal)

    assert np.array_equal(k.Spectrum(length)(STRINGS), table(substrings))
    blended = table(lambda s, t: sum(substrings(s, t, n + 1) for n in range(length)))
    assert np.array_equal(k.Spectrum(length, blended=True)(pd.Series(STRINGS)), blended)
    assert k.Subsequence(length, 0.7)(np.array(STRINGS)) == pytest.approx(table(subsequences))


def test_local_alignments():
    def score(s, t, i, j):
        gaps = [b - a - 1 for side in (i, j) for a, b in pairwise(side) if b > a + 1]
        return sum(2 if s[a] == t[b] else -1 for a, b in zip(i, j, strict=True)) - sum(
            1.5 + 0.4 * (g - 1) for g in gaps
        )

    expected = table(
        lambda s, t: sum(np.exp(0.6 * score(s, t, *pair)) for n in range(7) for pair in places(s, t, n))
    )
    assert k.LocalAlignment(0.6, 1.5, 0.4, match=2)(STRINGS) == pytest.approx(expected)
    assert k.LocalAlignment(0.6, 1.5, 0.4, alphabet="𝄞cba", scores=3 * np.eye(4) - 1)(STRINGS) == pytest.approx(
        expected
    )


def test_random_walks():
    def series(G, H, steps):
        A = nx.to_numpy_array(nx.tensor_product(G, H))
        return sum(0.05**m * np.linalg.matrix_power(A, m).sum() for m in range(steps + 1))

    graphs = [nx.path_graph(4), nx.complete_graph(4), nx.star_graph(3), nx.empty_graph(2)]
    assert k.RandomWalk(0.05)(graphs) == pytest.approx(table(lambda G, H: series(G, H, 60), graphs))
    directed = [nx.gnp_random_graph(4, 0.5, seed, directed=True) for seed in range(3)]
    found = k.RandomWalk(0.05, 3)([nx.to_numpy_array(graph) for graph in directed])
    assert found == pytest.approx(table(lambda G, H: series(G, H, 3), directed))


def test_nodes():
    graph = nx.Graph([("c", "a", {"weight": 2}), ("a", "b"), ("x", "y")])
    L, nodes = nx.laplacian_matrix(graph).toarray(), list(graph)
    assert k.LaplacianPseudoinverse(graph)(nodes) == pytest.approx(np.linalg.pinv(L))
    assert k.Diffusion(graph, 0.3)(nodes) == pytest.approx(expm(-0.3 * L))
    assert k.RegularizedLaplacian(graph, 0.3)(nodes) == pytest.approx(np.linalg.inv(np.eye(5) + 0.3 * L))


def test_mean_embedding():
    bags = [[0.0, 1.0], [2.0], [0.5, 0.5, 3.0]]
    expected = table(lambda s, t: np.mean([np.exp(-((a - b) ** 2)) for a, b in product(s, t)]), bags)
    assert k.MeanEmbedding(k.Gaussian(1))(bags) == pytest.approx(expected)


def test_columns_are_found_by_name_in_any_order():
    frame = pd.DataFrame(
        {"x": np.linspace(0, 1, 8), "kind": list("ab") * 4, "when": pd.date_range("2020", periods=8)}
    )
    kernel = k.Gaussian(0.2).on("x") * k.Categorical().on("kind")
    solution = km.formulations.svr(frame, np.arange(8), kernel, C=9, epsilon=0).solve()
    assert np.array_equal(solution.predict(frame[["kind", "x"]]), solution.predict(frame))
    assert solution["f"].centers["kind"].tolist() == list("ab") * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: k.Spectrum(2)("ACGT"), "list of samples"),
        (lambda: k.Spectrum(2)(["AC", None]), "Row 1 of X"),
        (lambda: k.RandomWalk(0.5)([nx.complete_graph(3)]), "decay below 0.25"),
        (lambda: k.RandomWalk(0.1)(np.eye(3)), "adjacency matrix"),
        (lambda: k.Diffusion(nx.path_graph(3), 1)([0, 5]), "no node"),
        (lambda: k.Diffusion(nx.DiGraph([(0, 1)]), 1), "directed"),
        (lambda: k.Linear().on("a")(np.eye(2)), "data frame"),
        (lambda: k.Linear().on("a")(pd.DataFrame({"b": [1]})), r"no column 'a'.*\['b'\]"),
        (lambda: k.Linear().on("a")(pd.DataFrame({"a": [1, None]})), "Column 'a' of X holds NaN in row 1"),
        (lambda: k.Cubic().on(0), "conditionally positive"),
        (
            lambda: km.formulations.svm(["a", "b"], [1, -1], k.Spectrum(1), C=1, degree=1).solve(),
            "not rows of numbers",
        ),
        (lambda: km.Function(k.Spectrum(1)).derivative(["a"]), "array of numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(km.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "kernel", [k.Gaussian([1, 9]), k.Polynomial(2) + k.Linear().on("a"), k.Features(np.sin).on("b")]
)
def test_a_function_remembers_its_columns(kernel, tmp_path):
    frame = pd.DataFrame({"a": [0.0, 1, 2, 4], "b": [3.0, 1, 4, 1]})
    solution = km.formulations.mkl(frame, [0, 1, 0, 2], [kernel, k.Linear().on(0)], C=9, epsilon=0).solve()
    solution.save(tmp_path / "fit")
    for fitted in (solution, km.load(tmp_path / "fit", np.sin)):
        for same in (frame[["b", "a"]], frame.assign(c="text")[["c", "b", "a"]], frame.to_numpy()):
            assert np.array_equal(fitted.predict(same), solution.predict(frame))
        with pytest.raises(km.InputError, match="column"):
            fitted.predict(frame.set_axis(["x", "y"], axis=1))


def test_a_users_function_gets_the_numbers_of_chosen_columns():
    X = np.arange(1.0, 7).reshape(3, 2)
    assert k.Custom(lambda A, B: np.minimum(A[:, :1], B.T)).on(1)(X) == pytest.approx(k.Intersection()(X[:, 1]))


def test_equal_labels_are_equal_and_others_are_not():
    days = pd.DataFrame({"t": np.array(["2020-01-01", "2020-01-02"], "M8[s]")})
    assert np.array_equal(k.Categorical().on("t")(days, days.astype("M8[ns]")), np.eye(2))
    assert np.array_equal(k.Custom(lambda s, t: s == t, pairwise=True)(np.array([2**53, 2**53 + 1])), np.eye(2))
    with pytest.raises(km.InputError, match="Row 1"):
        k.Categorical()(pd.array(["a", None], dtype="string"))
    graph = nx.Graph([(2, 0), (0, 1)])
    assert k.Diffusion(nx.to_pandas_adjacency(graph), 1) == k.Diffusion(graph, 1)
