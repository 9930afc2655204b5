"""The autotuner from Python. Its timings are real, so nothing depends on which candidate wins."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import heddle
from heddle import autotune


@pytest.fixture(autouse=True)
def own_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("HEDDLE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("HEDDLE_AUTOTUNE", raising=False)
    monkeypatch.delenv("HEDDLE_TUNING_FILE", raising=False)
    autotune.reset()
    yield
    autotune.reset()


def test_the_policy_round_trips_and_is_checked() -> None:
    assert autotune.mode() == autotune.Mode.cached
    autotune.set_policy(autotune.Policy(pairs=5, relative_tolerance=0.5))
    policy = autotune.policy()
    assert (policy.pairs, policy.relative_tolerance, policy.min_gain) == (5, 0.5, 0.05)
    with pytest.raises(ValueError, match="pairs must be 3 or more"):
        autotune.set_policy(autotune.Policy(pairs=1))


def test_a_policy_is_a_value() -> None:
    policy = autotune.Policy(pairs=5, relative_tolerance=0.5)
    changed = policy.replace(relative_tolerance=None, warm_ups=0)
    assert changed == autotune.Policy(pairs=5, warm_ups=0) != policy
    assert len({policy, policy.replace(), changed, None}) == 3
    assert (policy == object()) is False
    assert repr(changed).startswith("Policy(warm_ups=0, pairs=5, max_candidates=16, ")
    with pytest.raises(TypeError):
        policy.replace(pears=5)


def test_a_product_is_explored_saved_and_loaded(tmp_path: Path) -> None:
    a = np.random.default_rng(0).standard_normal((20, 300), dtype=np.float32)
    autotune.set_policy(autotune.Policy(pairs=3, max_candidates=1, budget_seconds=1e9))
    autotune.set_mode(autotune.Mode.explore)
    x = heddle.from_numpy(a)
    np.testing.assert_allclose((x @ x.t()).numpy(), a @ a.T, rtol=1e-4, atol=1e-4)
    (report,) = autotune.reports()
    assert report.operation == "gemm_cpu"
    assert report.applies_to("cpu")
    assert (report.trials[0].verdict, report.trials[1].pairs) == (autotune.Verdict.reference, 3)
    assert repr(report).startswith("Report(operation='gemm_cpu', call='write f32")
    assert repr(report.trials[0]).startswith("Trial(name='default', revision=")

    autotune.save(tmp_path / "tuning.json")
    autotune.clear()
    assert autotune.reports() == []
    assert [str(loaded) for loaded in autotune.load(tmp_path / "tuning.json")] == [report.text()]
