"""From the `flows` setting to a chain."""

from collections.abc import Sequence

from condflow.flows.affine import Affine
from condflow.flows.autoregressive import Autoregressive
from condflow.flows.base import Flow
from condflow.flows.chain import Chain
from condflow.flows.planar import Planar
from condflow.flows.radial import Radial
from condflow.flows.spline import Spline
from condflow.flows.tail import Tail
from condflow.flows.triangular import Triangular

BY_NAME: dict[str, Flow] = {
    type(flow).__name__.lower(): flow
    for flow in (Affine(), Planar(), Radial(), Spline(), Tail(), Triangular(), Autoregressive())
}


def chain_of(flows: Sequence[str | Flow], n_targets: int) -> Chain:
    """The chain of these flows, each given by its name or as an object."""
    if isinstance(flows, str) or not isinstance(flows, Sequence) or not flows:
        raise ValueError(f"flows must be a list such as ['affine', 'radial'], got {flows!r}.")
    for flow in flows:
        if not isinstance(flow, Flow) and flow not in list(BY_NAME):
            raise ValueError(f"Unknown flow {flow!r}. Choose from {', '.join(BY_NAME)}.")
    return Chain(
        tuple(BY_NAME[flow] if isinstance(flow, str) else flow for flow in flows), n_targets
    )
