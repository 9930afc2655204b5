"""Sparse matrices against SciPy, and their gradients against PyTorch's on dense twins."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from oracle import assert_same, ours, values

import heddle

FORMATS = ["csr", "csc", "coo", "bsr", "ell"]


def random_dense(rows: int, columns: int, seed: int = 0, dtype: str = "float32") -> np.ndarray:
    generator = np.random.default_rng(seed)
    x = generator.integers(-9, 10, (rows, columns)) * (generator.random((rows, columns)) < 0.3)
    return (x * (1 + 2j) if "complex" in dtype else x).astype(dtype)


def in_format(x, name: str, base: int = 0) -> heddle.SparseTensor:
    block = [2 - side % 2 for side in x.shape] if name == "bsr" else None
    return x.to_sparse(layout=getattr(heddle, f"sparse_{name}"), blocksize=block, base=base)


def dense(x) -> np.ndarray:
    return (x.to_dense() if isinstance(x, heddle.SparseTensor) else x).cpu().numpy()


@pytest.mark.parametrize("base", [0, 1])
def test_arrays_are_those_of_scipy(device: str, base: int) -> None:
    x = random_dense(6, 8)
    x[2] = 0
    copy = heddle.tensor(x, device=device)
    for name, theirs, parts in [
        ("csr", scipy.sparse.csr_array(x), ("crow_indices", "col_indices")),
        ("csc", scipy.sparse.csc_array(x), ("ccol_indices", "row_indices")),
        ("bsr", scipy.sparse.bsr_array(x, blocksize=(2, 2)), ("crow_indices", "col_indices")),
    ]:
        theirs.sort_indices()
        arrays = [theirs.indptr + base, theirs.indices + base, theirs.data]
        made = in_format(copy, name, base)
        for part, expected in zip((*parts, "values"), arrays, strict=True):
            np.testing.assert_array_equal(dense(getattr(made, part)()), expected)
        make = getattr(heddle, f"sparse_{name}_tensor")
        np.testing.assert_array_equal(dense(make(*arrays, device=device, base=base)), x)
    assert (in_format(copy, "coo", base).indices() - base).tolist() == np.array(
        x.nonzero()
    ).tolist()
    ell = heddle.sparse_ell_tensor([[base + 1, -1], [base, base + 2]], [[4, 9], [5, 6]], base=base)
    assert ell.to_dense().tolist() == [[0, 4, 0], [5, 0, 6]]
    assert ell.coalesce().values().tolist() == [[4, 0], [5, 6]]
    assert ell.coalesce().col_indices().tolist() == [[base + 1, -1], [base, base + 2]]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (1, 1), (7, 13), (6, 4)])
def test_every_format_does_everything(shape: tuple[int, int]) -> None:
    dtypes = itertools.cycle(["float32", "float64", "complex64"])
    for (first, second), dtype in zip(itertools.product(FORMATS, FORMATS), dtypes, strict=False):
        x, y = random_dense(*shape, 1, dtype), random_dense(*shape, 2, dtype)
        copies = [heddle.tensor(each, device="check") for each in (x, y)]
        a, b = in_format(copies[0], first, 1), in_format(copies[1], second)
        stored = dense(a.with_values(heddle.ones_like(a.values()))) != 0
        for found, expected in [
            (in_format(a, second), x),
            (a.t(), x.T),
            (a.t().to("check:1"), x.T),
            (a @ copies[1].t(), x @ y.T),
            (a.t() @ b, x.T @ y),
            (copies[1].t() @ a, y.T @ x),
            (a @ copies[1].sum(0), x @ y.sum(0)),
            (heddle.sparse.add(a, b, alpha=3) - 2 * b, x + y),
            (
                heddle.sparse.addmm(
                    copies[1][:0].sum(0) + 1, a, copies[1], beta=2, alpha=3, transposed=True
                ),
                2 + 3 * x.T @ y,
            ),
            (
                heddle.sparse.sampled_addmm(a, copies[1], copies[0].t() @ copies[0], beta=2),
                stored * (2 * x + y @ x.T @ x),
            ),
            (copies[1].sparse_mask(a), stored * y),
            (heddle.sparse.scatter(copies[1], a), np.where(stored, x, y)),
        ]:
            np.testing.assert_array_equal(dense(found), expected, f"{first}, {second}")


@pytest.mark.parametrize("columns", [(), (8,), (5,)])
def test_rows_of_very_different_lengths(device: str, columns: tuple[int, ...]) -> None:
    generator = np.random.default_rng(3)
    lengths = np.concatenate([[0, 12_000, 1, 0, 0, 513, 512], generator.integers(0, 40, 300), [0]])
    offsets = np.concatenate([[0], lengths.cumsum()])
    arrays = (
        offsets,
        generator.integers(0, 997, offsets[-1]),
        generator.standard_normal(offsets[-1], "f"),
    )
    theirs = scipy.sparse.csr_array(
        (arrays[2].astype("d"), arrays[1], offsets), (len(lengths), 997)
    )
    a = heddle.sparse_csr_tensor(*arrays, theirs.shape, device=device)
    for mine, other in (a, theirs), (a.t(), theirs.T):
        x = generator.standard_normal((other.shape[1], *columns), "f")
        found = dense(mine @ heddle.tensor(x, device=device))
        np.testing.assert_allclose(found, other @ x, rtol=1e-4, atol=2e-4)


def test_a_nan_reaches_only_the_rows_that_meet_it(device: str) -> None:
    a = heddle.sparse_coo_tensor([[0, 2, 2], [1, 0, 1]], [1.0, 2.0, 3.0], (4, 2), device=device)
    x = heddle.tensor([heddle.nan, 1], device=device)
    for found in a @ x, (a.to_sparse_ell() @ x.view(2, 1).expand(2, 4))[:, 3]:
        np.testing.assert_array_equal(dense(found), [1, 0, np.nan, 0])


def test_repeats_are_summed_in_any_dtype() -> None:
    for dtype in heddle.int8, heddle.bool, heddle.bfloat16:
        a = heddle.sparse_coo_tensor([[1, 0, 1], [1, 1, 1]], [2, 5, 3], dtype=dtype, device="check")
        assert heddle.equal(a.to_dense().cpu(), heddle.tensor([[0, 5], [0, 5]], dtype=dtype))
        assert (a.nnz, a.coalesce().nnz) == (3, 2)


def test_a_repeated_place_is_sampled_once() -> None:
    a, x = heddle.sparse_coo_tensor([[0, 0], [0, 0]], [1.0, 1.0], (2, 2)), heddle.ones(2, 2)
    assert heddle.sparse.sampled_addmm(a, x, x).values().tolist() == [4]
    assert (x + x.sparse_mask(a)).tolist() == [[2, 1], [1, 1]]


def test_f16_is_scaled_before_it_is_rounded(device: str) -> None:
    x = heddle.full((1, 1), 300.0, dtype=heddle.float16, device=device)
    for y in [
        heddle.sparse.addmm(x, x.to_sparse(), x, alpha=1e-3, beta=0),
        heddle.sparse.sampled_addmm(x.to_sparse(), x, x, alpha=1e-3, beta=0).values(),
        heddle.addmm(x, x, x, alpha=1e-3, beta=0),
    ]:
        assert (y.item(), y.dtype) == (90, x.dtype)
    low = heddle.full_like(x, -60_000)
    for y in heddle.addmm(low, x, x, beta=2), heddle.sparse.addmm(low, x.to_sparse(), x, beta=2):
        assert y.item() == -30_000


def test_what_pytorch_users_write() -> None:
    x = heddle.tensor([[1.0, 0], [2, 3]])
    a = x.to_sparse()
    assert (a @ a).indices().tolist() == [[0, 1, 1], [0, 0, 1]]
    assert (x - a / 2).tolist() == (x / 2).tolist()
    assert (a.T - x).tolist() == (x.T - x).tolist()
    assert a.to_sparse_ell().nnz == a.nnz == 3
    with heddle.autocast("cpu", dtype=heddle.bfloat16):
        assert (a @ (x @ x)).dtype == heddle.sparse.addmm(x, a, x).dtype == heddle.bfloat16
    with pytest.raises(ValueError, match=r"cannot multiply \[4, 3\] by \[2, 2\]"):
        heddle.ones(4, 3) @ a


def test_a_sparse_vector() -> None:
    vector = heddle.sparse_coo_tensor([[0, 0], [3, 1]], [7.0, 8.0], (1, 4))
    assert heddle.sparse.gather(heddle.arange(4.0), vector).values().tolist() == [3, 1]
    assert heddle.sparse.scatter(heddle.ones(4), vector).tolist() == [1, 8, 1, 7]


def test_a_huge_shape_costs_nothing() -> None:
    side = 2**30 - 1
    a = heddle.sparse_coo_tensor([[side - 1, 0], [side - 2, 5]], [1.0, 2.0], (side, side))
    assert (a + a.t()).indices().tolist() == [
        [0, 5, side - 2, side - 1],
        [5, 0, side - 1, side - 2],
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_gradients(name: str) -> None:
    masks = [torch.tensor(random_dense(4, 4, seed) != 0) | torch.eye(4).bool() for seed in (1, 2)]
    inputs = [values(4, 4, dtype="float64", seed=seed) for seed in range(3)]
    outcomes = []
    for f in heddle, torch:
        place = (lambda x: ours(x, "check")) if f is heddle else torch.clone
        leaves = [place(x).requires_grad_() for x in inputs]
        a, b, x = leaves[0] * place(masks[0]), leaves[1] * place(masks[1]), leaves[2]
        if f is heddle:
            a, b = in_format(a, name), b.to_sparse_csc()
            sampled = f.sparse.sampled_addmm(b, x, x.t()).to_dense() + f.sparse.scatter(x, b)
            y = (a @ b + a.t()).to_dense() + x @ a + a @ x + sampled
        else:
            y = a @ b + a.t() + x @ a + a @ x + b + (x @ x.t()) * masks[1] + b.where(masks[1], x)
        first = f.autograd.grad((y * y).sum(), leaves, create_graph=True)
        outcomes.append([y, *first, *f.autograd.grad(sum((g * g).sum() for g in first), leaves)])
    for mine, other in zip(*outcomes, strict=True):
        assert_same(mine.detach(), other.detach())


def test_a_product_can_be_captured(device: str) -> None:
    x = random_dense(7, 5)
    a, v = heddle.tensor(x, device=device).to_sparse(), heddle.zeros(5, device=device)
    stream = a.device.stream()
    with pytest.raises(ValueError, match="once before"):
        heddle.Graph.capture(stream, lambda: a @ v)
    assert not (a @ v).any()
    graph = heddle.Graph.capture(stream, lambda: a @ v)
    v.fill_(1)
    assert graph.launch(stream).tolist() == x.sum(1).tolist()
    with pytest.raises(ValueError, match="capture"):
        heddle.Graph.capture(stream, a.to_sparse_csr)


def test_malformed_indices_are_refused(device: str) -> None:
    def refused(text: str, name: str, *arrays, **options) -> None:
        with pytest.raises(ValueError, match=text):
            getattr(heddle, f"sparse_{name}_tensor")(*arrays, (2, 4), device=device, **options)

    two = [1.0, 2.0]
    refused("offset 0 of a csr matrix is 1", "csr", [1, 1, 2], [0, 1], two)
    refused("offset 2 of a csr matrix is 1", "csr", [0, 2, 1], [0, 1], two)
    refused("offset 2 of a csr matrix is 1", "csr", [0, 1, 1], [0, 1], two)
    refused("offset 1 of a csr matrix is 9", "csr", [0, 9, 2], [0, 1], two)
    refused(r"offsets has shape \[2\]", "csr", [0, 2], [0, 1], two)
    refused("column 1 of a csr matrix is 4", "csr", [0, 1, 2], [0, 4], two)
    refused("is 4294967297", "csr", [0, 1, 2], [0, 2**32 + 1], two)
    refused("is 0, and they must be from 1 to 4", "csr", [1, 2, 3], [0, 1], two, base=1)
    refused("row 0 of a csc matrix is 2", "csc", [0, 1, 2, 2, 2], [2, 0], two)
    refused("row 1 of a coo matrix is -1", "coo", [[0, -1], [0, 0]], two)
    refused("must hold i32 or i64", "coo", [[0.5], [0.0]], [1.0])
    refused("the values have the shape", "coo", [[0], [0]], two)
    refused("column 0 of a bsr matrix is 2", "bsr", [0, 1], [2], [[two, two]])
    refused("blocks of 3 x 2", "bsr", [0, 1], [0], [[two, two, two]])
    refused("column 1 of a ell matrix is -2", "ell", [[0], [-2]], [[1.0], [2.0]])
    refused("0 or 1", "coo", [[2], [2]], [1.0], base=2)


def test_a_later_write_to_the_indices_changes_nothing() -> None:
    columns = heddle.tensor([0, 1], dtype=heddle.int32)
    a = heddle.sparse_csr_tensor([0, 1, 2], columns, [1.0, 2.0])
    columns.fill_(10**9), a.col_indices().fill_(10**9)
    assert (a @ heddle.ones(2)).tolist() == [1, 2]
