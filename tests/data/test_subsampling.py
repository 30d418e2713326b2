import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.features.inputs import Inputs


@given(st.integers(0, 5000), st.integers(1, 300))
def test_rows_are_distinct_in_order_and_as_many_as_allowed(n, most):
    rows = np.arange(n)[subsample(n, most)]
    assert len(rows) == min(n, most) and (np.diff(rows) > 0).all()


@given(st.integers(2, 24), st.integers(1, 5))
def test_every_phase_of_a_cycle_gets_its_share(period, stride):
    phases = subsample(5000 * period * stride, 5000) % period
    np.testing.assert_allclose(np.bincount(phases) * period / 5000, 1, atol=0.3)


def test_a_weekday_column_gets_its_inputs_in_any_order():
    ordered = (np.arange(130_000.0) % 7)[:, None]
    for X in (ordered, np.random.default_rng(0).permutation(ordered)):
        inputs = Inputs.rich(Encoder.fit(Schema.infer(X), X, np.ones(len(X))), X, 0)
        assert len(inputs.piecewise_linear.source) == 6
