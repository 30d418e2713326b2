"""A stack of flows, step by step from the standard normal to the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri

from condflow.flows import Chain, Flow, chain_of
from condflow.numerics.arrays import Floats, normal_logpdf
from condflow.numerics.quadrature import sobol_points
from condflow.plots.canvas import INK, label
from condflow.plots.curves import density
from condflow.plots.joint import contours

PANEL, PER_ROW = 2.7, 4
POINTS = 200


def flow_stack(
    flows: Sequence[str | Flow],
    raw: Sequence[ArrayLike],
    *,
    n_targets: int = 2,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """What flows with parameters of one's own make of a standard normal, one panel for each.

    `flows` go from the data to the base, as in an estimator, so the last one is undone first.
    `raw` holds each flow's unconstrained parameters; zeros leave the density as it is.
    """
    chain = chain_of(flows, n_targets)
    sizes = [flow.n_raw(n_targets) for flow in chain.flows]
    if (given := [np.size(each) for each in raw]) != sizes:
        raise ValueError(f"These flows take {sizes} raw parameters, not {given}.")
    shared = chain.initial_shared(np.random.default_rng(0))
    params = chain.constrain(np.hstack(raw).astype(float)[:, None, None], shared[:, None, None])
    panels = _panels(axes, len(sizes) + 1, n_targets)
    _draw_steps(chain, params, 0, panels)
    return panels


def flow_steps(
    model: Any, X: Any, *, row: int = 0, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """How a fitted `NormalizingFlowNetwork` builds the distribution of one row of X.

    The steps are those of its weightiest member, on the standard scale. The last panel is the
    whole model, in the target's units.
    """
    if "flows" not in getattr(model, "settings_", ()):
        raise ValueError("Only a fitted NormalizingFlowNetwork has flows to show.")
    if model.exposure is not None:
        raise ValueError("A model with exposure has two stages, so its flows cannot be shown.")
    dist = model.predict_dist(X)[row]
    latent = model.ensemble_.density(model.schema_.read(X)[[row]])
    latent = getattr(latent, "base", latent)  # without the shift of any monotone columns
    panels = _panels(axes, len(model.settings_["flows"]) + 2, dist.n_targets)
    _draw_steps(latent.chain, latent.params, int(latent.log_weights.argmax()), panels[:-1])
    (density if dist.n_targets == 1 else contours)(dist, ax=panels[-1]).set_title("the model")
    return panels


def _panels(axes: Any, count: int, n_targets: int) -> list[Axes]:
    if n_targets not in (1, 2):
        raise ValueError(f"Flows can be drawn for one or two targets, not {n_targets}.")
    if axes is not None:
        if np.size(axes) != count:
            raise ValueError(f"These flows need {count} axes, not {np.size(axes)}.")
        return list(np.ravel(axes))
    from matplotlib import pyplot

    rows = -(-count // PER_ROW)
    columns = -(-count // rows)
    figure = pyplot.figure(figsize=(PANEL * columns, PANEL * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def _draw_steps(chain: Chain, params: tuple[Any, ...], member: int, panels: list[Axes]) -> None:
    """One panel a flow. A fitted model's last flow, its temperature, is drawn as the base."""
    for undone, ax in enumerate(panels):
        start = len(panels) - 1 - undone
        part = Chain(chain.flows[start:], chain.n_targets)
        _draw_step(part, params[start:], member, ax)
        ax.set_title(f"{undone}: {type(part.flows[0]).__name__.lower()}" if undone else "normal")


def _draw_step(chain: Chain, params: tuple[Any, ...], member: int, ax: Axes) -> None:
    def of_member(values: Floats) -> Floats:
        return values[..., min(member, values.shape[-2] - 1), 0]

    def inverse(z: Floats) -> Floats:
        return of_member(chain.inverse(params, z.reshape(len(z), -1, 1, 1))).reshape(z.shape)

    def pdf(y: Floats) -> Floats:
        z, log_det = chain.forward(params, y.reshape(len(y), -1, 1, 1))
        return np.exp(of_member(normal_logpdf(z).sum(axis=0) + log_det)).reshape(y.shape[1:])

    if chain.n_targets == 1:
        y = inverse(np.linspace(-2.8, 2.8, 3 * POINTS)[None])  # the central 99.5%
        ax.plot(y[0], curve := pdf(y))
        ax.fill_between(y[0], curve, alpha=0.12)
        ax.set_ylim(bottom=0)
        label(ax.xaxis, "z")
        label(ax.yaxis, "density")
        return
    low, high = np.quantile(inverse(ndtri(sobol_points(2048, 2)).T), [0.002, 0.998], axis=1)
    half = 0.55 * (high - low).max()
    across, up = (np.linspace(mid - half, mid + half, POINTS) for mid in (low + high) / 2)
    mesh = pdf(np.array(np.meshgrid(across, up)))
    ax.pcolormesh(across, up, mesh, cmap="Blues", rasterized=True)
    # The base's square grid shows where the flows squeeze and stretch.
    lines = np.array(np.meshgrid(np.arange(-3, 3.1, 0.5), np.linspace(-3, 3, POINTS)))
    ax.plot(*inverse(np.concatenate([lines, lines[::-1]], axis=-1)), color=INK, lw=0.4, alpha=0.35)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]], aspect="equal")
    label(ax.xaxis, "z\N{SUBSCRIPT ONE}")
    label(ax.yaxis, "z\N{SUBSCRIPT TWO}")
