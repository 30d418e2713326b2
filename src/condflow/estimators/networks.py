"""The three networks, which differ only in their heads."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from condflow.data.examples import Examples
from condflow.estimators.neural import NetworkEstimator
from condflow.flows import Affine, Autoregressive, Flow, Spline, Tail, chain_of
from condflow.nn.heads import Head
from condflow.nn.mixture_heads import KernelHead, MixtureHead
from condflow.nn.model import NormalizingFlow
from condflow.numerics.distinct import distinct_rows
from condflow.persistence.registry import stored
from condflow.targets.target import is_auto

MAX_CENTERS = 10_000
MIN_TAIL_INDEX = 2.5  # keeps the variance finite. Heavier tails come from all rows together.
MANY_ROWS = 20_000  # from which a finer spline pays


@stored("NormalizingFlowNetwork")
@dataclass(eq=False, repr=False)
class NormalizingFlowNetwork(NetworkEstimator):
    """A network reads x and gives the parameters of flows that carry y to a standard normal.

    `flows` lists them from the data to the base, by name ("affine", "planar", "radial", "spline",
    "tail", "triangular", "autoregressive") or as objects from `condflow.flows`. The other
    settings are those of `NetworkEstimator`.
    """

    flows: str | Sequence[str | Flow] = "auto"

    def _head(self, train: Examples) -> tuple[Head, dict[str, Any]]:
        d, flows = train.lower.shape[1], self.flows
        if is_auto(flows):
            flows = (Affine(), Tail(MIN_TAIL_INDEX), Spline(8 if len(train) < MANY_ROWS else 16))
            if d > 1:
                flows = (Autoregressive(flows),)
        chain = chain_of(flows, d)
        return NormalizingFlow(chain), {"flows": chain.flows}


@stored("MixtureDensityNetwork")
@dataclass(eq=False, repr=False)
class MixtureDensityNetwork(NetworkEstimator):
    """A network gives the weights, means and covariances of `n_components` Gaussians.

    `entropy_penalty` times the entropy of the weights is added to the loss, which favours few
    components. The other settings are those of `NetworkEstimator`.
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    entropy_penalty: float = 0.0

    def _head(self, train: Examples) -> tuple[Head, dict[str, Any]]:
        d = train.lower.shape[1]
        # A curved joint density takes many components, but each costs d^2 parameters.
        automatic = 24 if d in (2, 3) and len(train) >= 2000 else 8 if d <= 8 else 4
        count = automatic if is_auto(self.n_components) else int(self.n_components)
        return MixtureHead(d, float(self.entropy_penalty), count), {"n_components": count}


@stored("KernelMixtureNetwork")
@dataclass(eq=False, repr=False)
class KernelMixtureNetwork(NetworkEstimator):
    """A network gives only weights, over `n_centers` fixed centres times `n_widths` trained widths.

    `center_method` is "k_means", "random", "farthest", "agglomerative" or "all" (every distinct
    target); `keep_extremes` adds the outermost targets. `entropy_penalty` favours few kernels.
    The other settings are those of `NetworkEstimator`.
    """

    n_centers: int | str = "auto"
    _: KW_ONLY
    center_method: str = "k_means"
    keep_extremes: bool = True
    n_widths: int = 2
    entropy_penalty: float = 0.0

    def _head(self, train: Examples) -> tuple[Head, dict[str, Any]]:
        d = train.lower.shape[1]
        if self.center_method == "all":
            count = len(distinct_rows(train.points)[0])
        else:
            count = (48 if d == 1 else 192) if is_auto(self.n_centers) else int(self.n_centers)
        if count > MAX_CENTERS:
            raise ValueError(f"{count:,} centres are above the limit of {MAX_CENTERS:,}.")
        head = KernelHead(
            d,
            float(self.entropy_penalty),
            count,
            int(self.n_widths),
            self.center_method,
            bool(self.keep_extremes),
        )
        return head, {"n_centers": count}
