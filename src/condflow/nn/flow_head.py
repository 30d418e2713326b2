"""The flow on top of a user's own network."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from condflow.data.arrays import unmasked
from condflow.distribution.broadcasting import numbers
from condflow.distribution.density import Density, Rows
from condflow.distribution.distribution import Distribution
from condflow.flows import Flow, chain_of
from condflow.nn.model import NormalizingFlow
from condflow.numerics.arrays import Array, Floats, namespace


class FlowHead:
    """A conditional normalizing flow whose parameters come from your own JAX network.

    The network reads anything, such as images or text, and gives `n_params` numbers for each row.
    They set an invertible map f, and log p(y) = log N(f(y); 0, I) + log |det df/dy|. Standardise
    y first: parameters of zero give about a standard normal.

    Parameters
    ----------
    flows : sequence of str or Flow, default ("affine", "tail", "spline")
        The flows from the data to the base, as for `NormalizingFlowNetwork`.
    n_targets : int, default 1
        How many targets a row has. Use ``["autoregressive"]`` to let several depend on each other.

    Attributes
    ----------
    n_params : int
        The outputs that the network must give for each row.
    n_shared : int
        The weights that all rows share. Of the built-in flows, only "autoregressive" has any.

    Examples
    --------
    >>> import numpy as np
    >>> from condflow import FlowHead
    >>> head = FlowHead(["affine", "spline"])
    >>> params = np.zeros((2, head.n_params))  # in practice, your network's outputs
    >>> head.log_prob(params, np.array([0.0, 1.0])).round(3)
    array([-0.919, -1.419])
    >>> head.distribution(params).ppf(0.975).round(2)
    array([1.96, 1.96])
    """

    def __init__(
        self, flows: Sequence[str | Flow] = ("affine", "tail", "spline"), n_targets: int = 1
    ) -> None:
        if not isinstance(n_targets, int | np.integer) or n_targets < 1:
            raise ValueError(f"n_targets must be a whole number of at least 1; got {n_targets!r}.")
        self._head = head = NormalizingFlow(chain_of(flows, int(n_targets)))
        self.n_targets, self.n_params, self.n_shared = head.n_targets, head.n_raw, head.n_shared

    def initial_shared(self, random_state: int | np.random.Generator | None = None) -> Floats:
        """Starting values for the shared weights, to train along with your network's.

        Parameters
        ----------
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        ndarray of shape (n_shared,)
        """
        return self._head.chain.initial_shared(np.random.default_rng(random_state))

    def log_prob(self, params: Array, y: Array, shared: Array | None = None) -> Array:
        """The log density of each row's target. It works under `jax.grad` and `jax.jit`.

        Parameters
        ----------
        params : array of shape (n, n_params)
            The network's outputs.
        y : array of shape (n,) or (n, n_targets)
            The targets.
        shared : array of shape (n_shared,), optional
            The shared weights, if the flows have any.

        Returns
        -------
        array of shape (n,)
            A JAX array if any argument is one.
        """
        params, y = unmasked(params), unmasked(y)
        if isinstance(y, np.ndarray) and y.dtype.kind != "f":
            y = numbers(y, "y")
        xp = namespace(*(part for part in (params, y, shared) if hasattr(part, "aval")))
        raw, shared = self._rows_last(xp.asarray(params) * 1.0, shared)
        y, n, d = xp.asarray(y) * 1.0, raw.shape[-1], self.n_targets
        if y.shape != (n, d) and (y.shape, d) != ((n,), 1):
            raise ValueError(f"y must have shape {(n, d) if d > 1 else (n,)}, not {y.shape}.")
        return self._head.log_likelihood(raw, shared, y.reshape(n, d).T, None)[0]

    def distribution(self, params: Array, shared: Array | None = None) -> Distribution:
        """The rows' distributions, with every query that an estimator's have.

        Parameters
        ----------
        params : array of shape (n, n_params)
            The network's outputs.
        shared : array of shape (n_shared,), optional
            The shared weights, if the flows have any.

        Returns
        -------
        Distribution
        """
        raw, shared = self._rows_last(numbers(params, "params").copy(), shared)
        if not (np.isfinite(raw).all() and np.isfinite(shared).all()):
            raise ValueError("params and shared must be finite. Has the training diverged?")
        d = self.n_targets
        names = ["y"] if d == 1 else [f"y{j}" for j in range(d)]
        build = partial(self._density, raw, shared)
        return Distribution(build, raw.shape[-1], names=names, floats_per_row=2 * self.n_params)

    def _density(self, raw: Floats, shared: Floats, rows: Rows) -> Density:
        return self._head.density(raw[..., rows], shared, np.zeros((1, 1)), np.ones(1))

    def _rows_last(self, params: Array, shared: Array | None) -> tuple[Array, Array]:
        if params.ndim != 2 or params.shape[1] != self.n_params:
            raise ValueError(f"params must have shape (n, {self.n_params}), not {params.shape}.")
        shared = namespace(params).array(() if shared is None else shared, dtype=params.dtype)
        if shared.shape != (self.n_shared,):
            raise ValueError(
                f"These flows take {self.n_shared} shared weights, not {shared.size}. "
                "Start them with initial_shared(), and train them with the network."
            )
        return params.T[:, None], shared[:, None, None]
