"""What a network reads, and how it is regularised and trained."""

from dataclasses import dataclass

from condflow.persistence.registry import stored

COLUMNS = ("numbers", "codes")  # the encoded columns, with no expansion
SCREENED = "screened"  # those of the numbers that a member's own rows show to matter


@stored("Recipe")
@dataclass(frozen=True)
class Recipe:
    name: str
    reads: tuple[str, ...]  # kinds of input
    learning_rate: float
    weight_decay: float
    x_noise: float = 0.0
    y_noise: float = 0.0
    dropout: float = 0.0
    l1: float = 0.0


SCOUTED = Recipe("scouted", (*COLUMNS, "base_learners"), 5e-3, 0.1, x_noise=0.1)
SHARP = Recipe("sharp", (*COLUMNS, "minor_components", "piecewise_linear"), 1e-2, 0.1)
SMOOTH = Recipe("smooth", (*COLUMNS, "minor_components"), 1.5e-2, 0.03)
# With the most effort, these two add variety.
STACKED = Recipe("stacked", (*SHARP.reads, "base_learners"), 5e-3, 0.1, dropout=0.15)
NOISY = Recipe("noisy", SHARP.reads, 1e-2, 0.5, x_noise=0.2, dropout=0.2)
# It joins the others on a table with many irrelevant columns.
SPARSE = Recipe("sparse", (SCREENED, "codes"), 1e-2, 0.05)


@dataclass(frozen=True)
class Schedule:
    """What all networks of one fit have in common, so that they share a compiled program."""

    batch_size: int
    n_steps: int
    with_dropout: bool
    bayesian: bool | str
