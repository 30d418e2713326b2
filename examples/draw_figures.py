"""Draws the pictures of the docs, from simulated data.

    python examples/draw_figures.py docs/images

The picture of the report needs Playwright, and Chromium on the PATH.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from condflow import NormalizingFlowNetwork, plots, simulators
from condflow.report import render_report

# Raw parameters. Those of planar and radial flows add to offsets that differ by position.
STACKS = {
    "affine": (["affine"], [[1.0, 0.0, 0.2, -0.7]]),
    "planar": (["planar"], [[-1.2, 0.0, 0.6, 0.8, -0.6]]),
    "radial": (["radial"], [[0.3, -2.0, -0.1, 0.3]]),
    "planar, twice": (
        ["planar", "planar"],
        [[0.0, -1.2, -0.9, 2.3, -0.6], [-1.2, 0.0, 2.2, -0.9, -0.2]],
    ),
}


def fitted(simulator, rows: int, effort: str):
    """A model, and the table that it learned from, under the simulator's names."""
    X, y = simulator.sample(rows, random_state=0)
    X = pd.DataFrame(X, columns=simulator.feature_names)
    y = pd.DataFrame(y, columns=simulator.target_names)
    return NormalizingFlowNetwork(effort=effort, random_state=0).fit(X, y), X, y


def panels(rows: int, columns: int, height: float):
    figure = Figure(figsize=(10, height), dpi=110, layout="constrained")
    return figure, figure.subplots(rows, columns).ravel()


def flows(rows: int, effort: str) -> Figure:
    figure, axes = panels(1, len(STACKS), 2.7)
    for ax, (title, (stack, raw)) in zip(axes, STACKS.items(), strict=True):
        unseen = Figure().subplots(len(stack), squeeze=False).ravel()
        plots.flow_stack(stack, raw, axes=[*unseen, ax])
        ax.set_title(title)
    return figure


def heteroscedastic(rows: int, effort: str) -> Figure:
    truth = simulators.HeteroscedasticSine()
    model, X, y = fitted(truth, rows, effort)
    figure, (left, right) = panels(1, 2, 3.6)
    plots.fan(model, X, y, ax=left)
    at = [[-1.5], [1.5]]
    labels = [f"x = {x}" for [x] in at]
    plots.against_truth(model.predict_dist(at), truth.predict_dist(at), labels=labels, ax=right)
    return figure


def moons(rows: int, effort: str) -> Figure:
    truth = simulators.RotatingMoons()
    model = fitted(truth, rows, effort)[0]
    figure, axes = panels(1, 3, 3.5)
    for ax, angle in zip(axes, (0.1, 0.75, 1.4), strict=True):
        draws = truth.predict_dist([[angle]]).sample(150, random_state=0)[:, 0]
        plots.contours(model.predict_dist([[angle]]), draws, limits=((-1.4, 2.3),) * 2, ax=ax)
        ax.set(title=f"angle {angle}", aspect="equal")
        if ax is not axes[0]:
            ax.get_legend().remove()
    return figure


def steps(rows: int, effort: str) -> Figure:
    model = fitted(simulators.Salaries(), rows, effort)[0]
    figure, axes = panels(1, len(model.settings_["flows"]) + 2, 2.3)
    plots.flow_steps(model, [["lawyer"]], axes=axes)
    for ax in axes:
        ax.set(yticks=[], ylabel="density" if ax is axes[0] else "")
    return figure


def gallery(rows: int, effort: str) -> Figure:
    truth = simulators.Salaries()
    model, X, y = fitted(truth, rows, effort)
    X_new, y_new = truth.sample(1000, random_state=1)
    jobs = ["teacher", "lawyer", "doctor"]
    few, new = model.predict_dist([[job] for job in jobs]), model.predict_dist(X_new)
    figure, axes = panels(3, 2, 9)
    plots.density(few, labels=jobs, ax=axes[0])
    plots.cdf(few, labels=jobs, ax=axes[1])
    plots.fan(model, X[:400], y[:400], ax=axes[2])
    plots.heatmap(model, X, ax=axes[3])
    plots.pit(new, y_new, ax=axes[4])
    plots.training(model, ax=axes[5])
    for ax, title in zip(
        axes, ["density", "cdf", "fan", "heatmap", "pit", "training"], strict=True
    ):
        ax.set_title(title)
    return figure


def invented_flats(rows: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(0)
    area, built = rng.gamma(6, 10, rows).round() + 15, rng.integers(1900, 2025, rows)
    district = rng.choice(["centre", "harbour", "suburb"], rows)
    rate = np.select([district == "centre", district == "harbour"], [21, 17], 13)
    spread = 0.08 + 0.002 * (2025 - built)
    rent = rate * area * (1 + ((built - 1965) / 110) ** 2) * rng.lognormal(0, spread)
    X = pd.DataFrame({"area": area, "district": district, "built": built})
    return X, pd.Series(rent, name="rent")


def report(rows: int, effort: str) -> bytes:
    """The verdict, and the section on features."""
    from playwright.sync_api import sync_playwright

    X, y = invented_flats(2 * rows)
    model = NormalizingFlowNetwork(effort=effort, random_state=0).fit(X[:rows], y[:rows])
    html = render_report(model, X[rows:], y[rows:], title="Predicting rent (simulated data)")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 600}, offline=True)
        page.set_content(html)
        hidden = "section:not(#verdict, #features), table, footer { display: none }"
        return page.screenshot(full_page=True, style=hidden)


FIGURES = {draw.__name__: draw for draw in (flows, heteroscedastic, moons, steps, gallery, report)}


def draw_figures(folder: Path, only: list[str], rows: int = 4000, effort: str = "balanced") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in only:
        picture, path = FIGURES[name](rows, effort), folder / f"{name}.png"
        if isinstance(picture, Figure):
            picture.savefig(path)
        else:
            path.write_bytes(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the pictures go")
    parser.add_argument("--only", nargs="+", default=list(FIGURES), choices=list(FIGURES))
    parser.add_argument("--rows", type=int, default=4000, help="rows to learn from")
    parser.add_argument("--effort", default="balanced", choices=["fast", "balanced", "best"])
    draw_figures(**vars(parser.parse_args()))
