"""`fit` and `compare`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

import condflow
from condflow import evaluation
from condflow.cli import incomplete, summary
from condflow.cli.options import ESTIMATORS, Roles, Settings, numbers
from condflow.cli.terminal import note, say, show_json, show_table
from condflow.data.exposures import check_exposures
from condflow.data.schema import Schema
from condflow.data.values import Matcher, count, listing
from condflow.estimators import exposure
from condflow.estimators.base import DensityEstimator
from condflow.estimators.latent_rows import Observed, on_latent_axes
from condflow.estimators.neural import NetworkEstimator
from condflow.evaluation.holdout import MIN_ROWS, fit_baselines, fit_on, hold_out
from condflow.evaluation.splitting import AutomaticFolds, time_splits, why_held_out
from condflow.evaluation.verdict import is_clear
from condflow.io.options import ReadOptions
from condflow.io.training_file import TrainingFile, read_training
from condflow.io.writers import check_output, write_parts
from condflow.targets.target import Target


def fit(
    file: Path,
    output: Path,
    roles: Roles,
    estimator: str,
    settings: Settings,
    holdout: float,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    check_output(output, file)
    if str(output) == "-" or output.suffix.lower() in (".csv", ".tsv", ".gz", ".xlsx", ".parquet"):
        raise ValueError(f"A model needs a file of its own, such as model.condflow, not {output}.")
    kind = _estimator_class(estimator)
    training = read_training(file, reading, roles, can_sample=hasattr(kind, "fit_parquet"))
    data = training.data
    model, schema = _build(kind, settings, training), Schema.infer(data.X)
    model._check_rows(len(data) if data.weights is None else np.count_nonzero(data.weights))
    record: dict[str, Any] = {
        "rows": len(data),
        "columns": summary.describe_columns(schema, data, training.others),
        "roles": data.roles,
        "spelling": training.reader.spelling,
        "holdout": holdout,
    }
    if not as_json:
        summary.show_data(record, data.y.columns, model.target)

    if holdout and (split := hold_out(data, holdout, settings.seed, model.target)):
        train, test, _ = split
        trial, baselines = fit_on(clone(model), train), fit_baselines(model.target, train)
        record["check"] = summary.score(trial, baselines, test, summary.describe_split(split))
        if not as_json:
            summary.show_scores(record["check"])
    elif holdout:
        note(f"Too few rows to hold any out (it takes {MIN_ROWS}), so the model is unchecked.")

    if training.sampled:
        model.set_params(target=_stated_targets(settings, data.y.columns))
        with TemporaryDirectory(prefix="condflow-") as folder:
            parts, weight = write_parts(training.all_rows(), Path(folder)), data.roles.get("weight")
            model.fit_parquet(parts, data.y.columns, features=data.X.columns, weight=weight)
        record |= {"rows": training.n_rows, "sampled": training.reader.source.n_rows}
    else:
        fit_on(model, data)
    record["fingerprint"] = data.fingerprint(model.schema_)
    model.fit_record_ = record | {"baselines": fit_baselines(model.target_, data)}
    model.save(output)
    if as_json:
        show_json(summary.describe(model))
    else:
        summary.show_scales(model)
        summary.show_constraints(model)
    note(f"Saved the model, fitted on all {count(training.n_rows, 'row')}, to {output}.")


def compare(
    file: Path,
    roles: Roles,
    estimators: list[str],
    folds: int,
    settings: Settings,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    kinds = {name.strip().lower(): _estimator_class(name) for name in estimators}
    training = read_training(file, reading, roles)
    data, others = training.data, training.others
    incomplete.refuse(data, "compare")
    models = {name: _build(kind, settings, training) for name, kind in kinds.items()}
    target = next(iter(models.values())).target
    record = {
        "rows": len(data),
        "columns": summary.describe_columns(Schema.infer(data.X), data, others),
    }
    if not as_json:
        summary.show_data(record, data.y.columns, target)

    units = len(np.unique(data.units))
    if units <= folds:
        raise ValueError(
            f"{folds} folds are too many for {count(units, data.unit)}. Lower --folds."
        )
    result = evaluation.compare(
        models,
        data.X,
        data.y,
        cv=AutomaticFolds(folds) if data.times is None else time_splits(data.times, folds),
        groups=data.groups,
        sample_weight=data.weights,
        random_state=settings.seed,
    )
    if as_json:
        show_json(record | result.to_dict())
        return
    if result.dependence:
        say(why_held_out(result.dependence))
    say(f"Scores over {folds} folds, best first:")
    show_table(result.cells())
    tied = [name for name, gap in result.gaps.items() if not is_clear(gap["nll"])]
    rivals = [name for name in tied if name != result.best]
    lead = f", but its lead over {listing(rivals)} may be chance" if rivals else ""
    say(summary.LEGEND)
    say()
    say(f"The best is {result.best!r}{lead}.")


def _estimator_class(name: str) -> type[DensityEstimator]:
    if (index := Matcher([*ESTIMATORS, *ESTIMATORS.values()])(name)) < 0:
        raise ValueError(f"There is no estimator {name!r}. Choose from {', '.join(ESTIMATORS)}.")
    return getattr(condflow, [*ESTIMATORS.values()][index % len(ESTIMATORS)])


def _settled(stated: list[Target], training: TrainingFile) -> Any:
    data = training.data
    if "exposure" in training.constraints:
        return exposure.settle(stated, data.observations())
    if data.limits is None:
        return Target.settle(target=stated, **data.targets)
    schema = Schema.infer(data.X)
    rows = Observed(schema.read(data.X), data.observations())
    space = on_latent_axes(stated, schema, rows, None, None, False)[0]
    return replace(space.targets[0], warp="auto")


def _build(kind: type[DensityEstimator], settings: Settings, training: TrainingFile) -> Any:
    """The target's kind is settled once, so that all scores are comparable."""
    data = training.data
    if (training.constraints or data.incomplete_by) and not issubclass(kind, NetworkEstimator):
        raise ValueError(
            "An exposure, monotone columns, censoring and truncation need a network (nfn, mdn or "
            f"kmn), not {kind.__name__}."
        )
    if (name := training.constraints.get("exposure")) and data.X[name].dtype.is_numeric():
        check_exposures(name, data.X[name].to_numpy(), data.observations().weights > 0, data.rows)
    with data.naming_file_rows():
        target = _settled(_stated_targets(settings, data.y.columns), training)
    model = kind().set_params(target=target, random_state=settings.seed, **training.constraints)
    if "effort" in model.get_params():
        model.set_params(effort=settings.effort)
        if data.times is not None:
            model.set_params(cv=TimeSeriesSplit())
    return model


def _stated_targets(settings: Settings, names: list[str]) -> list[Target]:
    unguessed = dict.fromkeys(("lower", "upper", "step", "masses")) if settings.continuous else {}
    stated: list[dict[str, Any]] = [dict(unguessed) for _ in names]
    for field in ("lower", "upper", "step"):
        for text in getattr(settings, field) or ():
            name, _, number = text.rpartition("=")
            values, index = numbers([number], f"--{field}"), Matcher(names)(name)
            if len(values) > 1 or (name and index < 0):
                raise ValueError(
                    f"--{field} takes one number, or COL=N for one of {listing(names)}, "
                    f"not {text!r}."
                )
            for fields in [stated[index]] if name else stated:
                fields[field] = values[0]
    return [Target(**fields) for fields in stated]
