"""The operator table against PyTorch: a seeded sample of each row, or with --cases=1000 all."""

import itertools
import random

import library_table
import operator_table
import pytest
from operator_cases import DTYPES, FLOATS, LAYOUTS, SIZES, Case, Refused, check
from operator_table import Row

import heddle

ROWS = operator_table.ROWS + library_table.ROWS

# These have tests of their own, or compute nothing.
ELSEWHERE = """
    rand rand_like randn randn_like randint randint_like randperm normal bernoulli uniform random
    manual_seed exponential multinomial dropout initial_seed get_rng_state set_rng_state
    exclusive_scan route_experts swiglu_experts sparse_mask
    to_sparse to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr to_sparse_ell
    cache_slots fake_quantize fused_linear gated_delta paged_attention rotary_angles rotate sample
    grouped_mm latent_attention linear_cross_entropy quantized_linear
    scaled_dot_product_attention scaled_mm
    compress merge_streams select_entries sparse_attention sparse_attention_with_loss
    from_dlpack load save numpy data_ptr cpu cuda item tolist promote_types result_type
    backward data grad grad_fn is_leaf register_hook requires_grad retain_grad
    device dim dtype element_size is_complex is_contiguous is_floating_point mT ndim numel shape
    is_cuda nbytes size storage_offset stride
""".split()


def cases_of(row: Row, device: str) -> list[Case]:
    """Shuffled, but for a first few that have gradients and several elements."""
    dtypes = [dtype for dtype in DTYPES if not dtype.startswith(row.without)]
    forms = [False, True] if row.in_place else [False]
    cases = [
        Case(*each) for each in itertools.product(dtypes, LAYOUTS, SIZES, [True, False], forms)
    ]
    random.Random(f"{row.name} {device}").shuffle(cases)
    rich = [case for case in cases if case.size == "odd" and case.dtype in FLOATS][:3]
    return rich + [case for case in cases if case not in rich]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row(
    row: Row, device: str, pytestconfig: pytest.Config, monkeypatch: pytest.MonkeyPatch
) -> None:
    # `check` compiles nothing, so it can take more.
    wanted = pytestconfig.getoption("cases") or (10 if device.startswith("check") else 1)
    compared, failures = 0, []
    for case in cases_of(row, device):
        try:
            check(row, case, device, monkeypatch)
        except Refused:
            continue
        except Exception as error:
            failures.append(f"{case}: {type(error).__name__}: {error}")
        compared += 1
        if compared == wanted:
            break
    assert compared > 0
    if failures:
        pytest.fail(f"{len(failures)} of {compared}:\n" + "\n".join(failures[:5]))


def test_every_operator_has_a_row() -> None:
    spaces = [heddle._core.functions, heddle._core.layers, heddle.Tensor]
    names = {name.rstrip("_") for space in spaces for name in dir(space) if name[0] != "_"}
    listed = {row.name.split(".")[0].rstrip("_") for row in ROWS}
    assert names - listed == set(ELSEWHERE) - listed
