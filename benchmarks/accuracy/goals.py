"""What the defaults are meant to reach, each with the figure that the results give."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean

from benchmarks.accuracy.methods import BASELINES, PEERS, PLAN
from benchmarks.accuracy.results import Ratio, Results, geometric_mean
from benchmarks.accuracy.run import TIMING
from benchmarks.accuracy.scenarios import TABLES

UCI_NLL = {
    "boston": 2.28,
    "concrete": 2.65,
    "energy": 0.10,
    "kin8nm": -1.35,
    "naval": -6.50,
    "power": 2.42,
    "protein": 1.80,
    "yacht": -0.50,
}
# What release 0.1.0 scored when it was told `groups`, or `cv=TimeSeriesSplit(5)`.
TOLD_CRPS = {
    "unseen_groups": {
        "airfoil": 1.0427,
        "bike_sharing": 18.25,
        "california_housing": 25870.0,
        "concrete": 2.7798,
        "munich_rent": 71.279,
    },
    "future": {"bike_sharing": 31.038, "fama_french": 0.52753, "seoul_temperature": 0.71999},
}
TITLES = {
    "suite": "Suite",
    "held_out": "Held-out tables",
    "few_rows": "30 rows",
    "noise_only": "Pure-noise features",
    "wide": "500 features",
    "unseen_groups": "Unseen groups",
    "future": "The future",
}


class Goal(NamedTuple):
    name: str
    target: str
    measured: str = ""
    met: bool | None = None
    complete: bool = False  # every split of every table that it speaks of has been run

    @property
    def verdict(self) -> str:
        if self.met is None:
            return "not run"
        return ("met" if self.met else "**missed**") + ("" if self.complete else " so far")


def listed(items: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in items.items()) or "none"


def complete(results: Results, group: str, *methods: str, key: str = "crps") -> bool:
    return all(results.has_all_splits(group, t, m, key) for t in TABLES[group] for m in methods)


def peers_ran(results: Results, group: str) -> bool:
    return all(results.values(group, t, peer, "crps") for t in TABLES[group] for peer in PEERS)


def ratios(results: Results, group: str, method: str, *others: str) -> dict[str, Ratio]:
    """For each table that has results, CRPS over that of the best of the others."""
    found = {t: results.over_best(group, t, method, list(others)) for t in TABLES[group]}
    return {table: ratio for table, ratio in found.items() if ratio}


def crps_goals(name: str, found: dict[str, Ratio], limits: tuple, done: bool) -> Iterator[Goal]:
    mean_limit, table_limit = limits
    mean = Goal(f"{name}, geometric mean", f"≤ {mean_limit}")
    each = Goal(f"{name}, tables above {table_limit} by over 2 standard errors", "none")
    if found:
        average = geometric_mean(list(found.values()))
        above = {t: r for t, r in found.items() if r.value - 2 * np.nan_to_num(r.se) > table_limit}
        mean = Goal(*mean[:2], str(average), average.value <= mean_limit, done)
        each = Goal(*each[:2], listed(above), not above, done)
    yield from (mean, each)


def nll_goal(results: Results, group: str) -> Goal:
    tables, worst = TABLES[group], {}
    for table in tables:
        if gaps := results.nll_gaps(group, [table], "continuous", PEERS):
            worst[table] = np.max(gaps)
    goal = Goal(
        f"{TITLES[group]}: tables with the best NLL", f"≥ {len(tables) - 1} of {len(tables)}"
    )
    if not worst:
        return goal
    lost = {table: f"{gap:+.3f}" for table, gap in worst.items() if not gap < 0}
    measured = f"{len(worst) - len(lost)} of {len(worst)}; behind: {listed(lost)}"
    done = complete(results, group, "continuous") and peers_ran(results, group)
    return Goal(*goal[:2], measured, len(lost) <= 1, done)


def coverage_goal(results: Results, group: str, method: str, min_rows: int = 0) -> Goal:
    covered = {
        table: share
        for table in TABLES[group]
        if (share := results.mean(group, table, method, "coverage")) is not None
        and max(results.values(group, table, method, "test_rows").values()) >= min_rows
    }
    scope = f", tables with {min_rows} test rows or more" if min_rows else ""
    goal = Goal(f"{TITLES[group]}: coverage of 90% intervals{scope}", "87% to 93%")
    if not covered:
        return goal
    outside = {table: f"{c:.1%}" for table, c in covered.items() if not 0.87 <= c <= 0.93}
    span = f"{min(covered.values()):.1%} to {max(covered.values()):.1%}"
    done = complete(results, group, method)
    return Goal(*goal[:2], f"{span}; outside: {listed(outside)}", not outside, done)


def lead_goals(results: Results, group: str) -> Iterator[Goal]:
    done = complete(results, group, "balanced") and peers_ran(results, group)
    found = ratios(results, group, "balanced", *PEERS)
    yield from crps_goals(
        f"{TITLES[group]}: CRPS over the best peer's",
        found,
        (0.89 if group == "suite" else 0.91, 1.02),
        done,
    )
    yield nll_goal(results, group)
    yield coverage_goal(results, group, "balanced", min_rows=500)


def likelihood_goal(results: Results, group: str, table: str, limit: float) -> Goal:
    goal = Goal(f"{'UCI ' if group == 'uci' else ''}{table}: NLL", f"≤ {limit:.2f}")
    nll = results.mean(group, table, "continuous", "nll")
    if nll is None:
        return goal
    off_bound = results.mean(group, table, "continuous", "nll_off_bound")
    note = "" if off_bound is None else f" ({off_bound:.3f} without rows on the bound)"
    done = results.has_all_splits(group, table, "continuous")
    return Goal(*goal[:2], f"{nll:.3f}{note}", nll <= limit, done)


def joint_goal(results: Results, table: str) -> Goal:
    goal = Goal(f"{table}: joint NLL minus NGBoost's, and minus separate models'", "both < 0")
    others = ("ngboost", "separate")
    gaps = results.nll_gaps("joint", [table], "continuous", others)
    if len(gaps) < len(others):
        return goal
    done = all(results.has_all_splits("joint", table, m) for m in ("continuous", *others))
    return Goal(*goal[:2], ", ".join(f"{gap:+.3f}" for gap in gaps), np.max(gaps) < 0, done)


def time_goal(results: Results, method: str, limit: float) -> Goal:
    goal = Goal(f"`{method}`: time over NGBoost's, geometric mean", f"≤ {limit}")
    pairs = [results.common(TIMING, t, (method, "ngboost"), "seconds") for t in TABLES["suite"]]
    found = [ours / theirs for pair in pairs for ours, theirs in pair.values()]
    if not found:
        return goal
    return Goal(*goal[:2], f"{gmean(found):.2f}", gmean(found) <= limit, all(pairs))


def effort_goals(results: Results) -> Iterator[Goal]:
    yield time_goal(results, "balanced", 1.0)
    yield time_goal(results, "fast", 0.5)

    goal = Goal("`fast`: CRPS over that of the peer nearest to it, geometric mean", "< 1")
    by_peer = {peer: list(ratios(results, "suite", "fast", peer).values()) for peer in PEERS}
    if means := [(geometric_mean(found), peer) for peer, found in by_peer.items() if found]:
        ratio, peer = max(means)
        done = complete(results, "suite", "fast") and peers_ran(results, "suite")
        goal = Goal(*goal[:2], f"{ratio} ({peer})", ratio.value < 1, done)
    yield goal

    goal = Goal("`best`: CRPS over `balanced`, geometric mean", "< 1 by 2 standard errors")
    if found := ratios(results, "suite", "best", "balanced"):
        ratio = geometric_mean(list(found.values()))
        done = complete(results, "suite", "best", "balanced")
        goal = Goal(*goal[:2], str(ratio), bool(ratio.value + 2 * ratio.se < 1), done)
    yield goal


def baseline_goal(results: Results, group: str) -> Goal:
    goal = Goal(f"{TITLES[group]}: CRPS over the better baseline's, worst table", "≤ 1.10")
    found = ratios(results, group, "balanced", *BASELINES)
    if not found:
        return goal
    ratio, table = max((ratio, table) for table, ratio in found.items())
    done = complete(results, group, "balanced", *BASELINES)
    return Goal(*goal[:2], f"{ratio} ({table})", ratio.value <= 1.10, done)


def untold_goal(results: Results) -> Goal:
    """Against `TOLD_CRPS`, since a fit that is told may itself get better or worse."""
    name = "The future and unseen groups, told nothing: CRPS over the first release's when told"
    goal, untold = Goal(f"{name}, geometric mean", "≤ 1.02"), {g: PLAN[g][0] for g in TOLD_CRPS}
    found = [
        crps / told
        for group, tables in TOLD_CRPS.items()
        for table, told in tables.items()
        if (crps := results.mean(group, table, untold[group], "crps")) is not None
    ]
    if not found:
        return goal
    done = all(complete(results, group, method) for group, method in untold.items())
    return Goal(*goal[:2], f"{gmean(found):.3f}", gmean(found) <= 1.02, done)


def goals(results: Results) -> Iterator[Goal]:
    yield from lead_goals(results, "suite")
    yield from (likelihood_goal(results, "uci", *item) for item in UCI_NLL.items())
    yield likelihood_goal(results, "joint", "nyc_taxi", -5.40)
    yield from (joint_goal(results, table) for table in TABLES["joint"] if table != "nyc_taxi")
    yield from effort_goals(results)
    yield from lead_goals(results, "held_out")
    yield from (baseline_goal(results, group) for group in ("few_rows", "noise_only", "wide"))
    yield coverage_goal(results, "unseen_groups", "balanced")
    yield coverage_goal(results, "future", "time-cv")
    yield untold_goal(results)
    found = ratios(results, "suite", "balanced", "continuous")
    done = complete(results, "suite", "balanced", "continuous")
    yield from crps_goals(
        'Suite: CRPS of `"auto"` over `"continuous"` targets', found, (1, 1), done
    )
