"""The operator table against PyTorch: a seeded sample of each row, or with --whole every case."""

import itertools
import random

import pytest
from operator_cases import DTYPES, LAYOUTS, SIZES, Case, Refused, check
from operator_table import ROWS, Row

import heddle

# These have tests of their own, or compute nothing.
ELSEWHERE = """
    rand rand_like randn randn_like randint randperm normal bernoulli uniform manual_seed
    cache_slots fused_linear paged_attention rotary_angles rotate sample
    from_dlpack load numpy data_ptr cpu cuda item tolist promote_types result_type
    backward data grad grad_fn is_leaf register_hook requires_grad retain_grad
    device dim dtype element_size is_complex is_contiguous is_floating_point mT ndim numel shape
    size storage_offset stride
""".split()


def cases_of(row: Row) -> list[Case]:
    forms = [False, True] if row.in_place else [False]
    return [Case(*each) for each in itertools.product(DTYPES, LAYOUTS, SIZES, [True, False], forms)]


def sample_of(row: Row, device: str) -> list[Case]:
    """Shuffled, with those first that have a gradient and several elements."""
    cases = cases_of(row)
    random.Random(f"{row.name} {device}").shuffle(cases)
    return sorted(cases, key=lambda case: (case.size != "odd", case.dtype not in DTYPES[:6]))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row(row: Row, device: str, whole: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    cases = cases_of(row) if whole else sample_of(row, device)
    # `check` compiles nothing, so it can take more, of every kind.
    interprets = device.startswith("check")
    if interprets and not whole:
        random.Random(row.name).shuffle(cases)
    wanted = len(cases) if whole else 6 if interprets else 1
    compared, failures = 0, []
    for case in cases:
        try:
            check(row, case, device, monkeypatch)
        except Refused:
            continue
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{case}: {type(error).__name__}: {error}")
        compared += 1
        if compared == wanted:
            break
    assert compared > 0
    assert not failures, f"{len(failures)} of {compared}:\n" + "\n".join(failures[:5])


def test_every_operator_has_a_row() -> None:
    spaces = [heddle._core.functions, heddle._core.layers, heddle.Tensor]
    names = {name.rstrip("_") for space in spaces for name in dir(space) if name[0] != "_"}
    listed = {row.name.split(".")[0].rstrip("_") for row in ROWS}
    assert names - listed == set(ELSEWHERE) - listed
