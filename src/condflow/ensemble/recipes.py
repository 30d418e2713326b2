"""Ways to regularise a network, and how much work each effort spends on them."""

from dataclasses import dataclass

from condflow.persistence.registry import stored

COLUMNS = ("numbers", "codes")
SCREENED = "screened"  # those of the numbers that a member's own rows show to matter


@stored("Recipe")
@dataclass(frozen=True)
class Recipe:
    """What a network reads, and how it is trained."""

    name: str
    reads: tuple[str, ...]
    learning_rate: float
    weight_decay: float
    x_noise: float = 0.0
    y_noise: float = 0.0
    dropout: float = 0.0
    l1: float = 0.0


SCOUTED = Recipe("scouted", (*COLUMNS, "scouts"), 5e-3, 0.1, x_noise=0.1)
SHARP = Recipe("sharp", (*COLUMNS, "contrasts", "ramps"), 1e-2, 0.1)
SMOOTH = Recipe("smooth", (*COLUMNS, "contrasts"), 1.5e-2, 0.03)
# It joins the others on a table with many idle columns.
SPARSE = Recipe("sparse", (SCREENED, "codes"), 1e-2, 0.05)


@dataclass(frozen=True)
class Effort:
    recipes: tuple[Recipe, ...]
    members: tuple[int, int, int]  # of each recipe, on a small, a large and a huge table
    n_trees: int  # for each fold of the scouts; their final forest has twice as many
    work: float  # multiplies the number of steps
    depth: int


EFFORTS = {
    "fast": Effort((SCOUTED, SHARP), members=(2, 2, 1), n_trees=12, work=0.6, depth=2),
    "balanced": Effort((SCOUTED, SHARP, SMOOTH), members=(4, 2, 2), n_trees=24, work=1.0, depth=2),
    "best": Effort((SCOUTED, SHARP, SMOOTH), members=(8, 4, 3), n_trees=48, work=2.5, depth=3),
}


@dataclass(frozen=True)
class Schedule:
    """What all networks of one fit have in common, so that they share a compiled program."""

    batch_size: int
    n_steps: int
    with_dropout: bool
    bayesian: bool
    learned_prior: bool
