"""Which attempts make up each row of each table."""

from collections.abc import Callable
from dataclasses import dataclass

from braket_evqkan.errors import require_choice, require_count
from braket_evqkan.paper import published
from braket_evqkan.paper.attempts import CLASSIFICATION, Attempt
from braket_evqkan.paper.methods import LABELS, REFERENCES, TRAINED_BY_COBYLA
from braket_evqkan.paper.tasks import TABLE_5

DEPTHS = range(1, 7)
SIZES = (10, 30, 50, 100, 200, 1000)
BOTH_TASKS = ("equation8", CLASSIFICATION)

MAX_ATTEMPTS = 1000
MAX_TRAIN_SIZE = 5000  # A Gaussian process takes the cube of this in time.
MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Settings:
    """Attempt `k` has seed `k`. Without `attempts` there are 10, as in the paper.

    The training-size study then gives 50 to all but the slow `paper` preset.
    """

    attempts: int | None = None
    train_size: int = published.TRAIN_SIZE
    max_iter: int = 1000
    boundary: str = "random"
    growing_grid: bool = False

    def __post_init__(self) -> None:
        if self.attempts is not None:
            require_count("The number of attempts", self.attempts, 1, MAX_ATTEMPTS)
        require_count("The training size", self.train_size, 2, MAX_TRAIN_SIZE)
        require_count("The number of trials", self.max_iter, 1, MAX_TRIALS)
        require_choice("The boundary", self.boundary, ("random", *TABLE_5))


@dataclass(frozen=True)
class Row:
    """Attempts that differ only in their seed, and what the paper reports for them."""

    attempts: tuple[Attempt, ...]
    paper: published.Figures | None = None
    paper_seconds: int | None = None


@dataclass(frozen=True)
class Study:
    title: str
    rows: Callable[[Settings], list[Row]]


def _attempts(
    settings: Settings,
    method: str,
    task: str,
    *,
    n_layers: int = 3,
    train_size: int | None = None,
    usual_count: int = 10,
) -> tuple[Attempt, ...]:
    return tuple(
        Attempt(
            method,
            task,
            seed,
            train_size or settings.train_size,
            n_layers,
            settings.max_iter,
            settings.boundary,
            settings.growing_grid,
        )
        for seed in range(settings.attempts or usual_count)
    )


def _all_methods(settings: Settings, task: str, paper: dict[str, published.Figures]) -> list[Row]:
    return [Row(_attempts(settings, method, task), paper.get(method)) for method in LABELS]


def _references(settings: Settings, task: str) -> list[Row]:
    return [Row(_attempts(settings, method, task)) for method in REFERENCES]


def _table3(settings: Settings) -> list[Row]:
    rows = []
    for task, paper in published.TABLE_3.items():
        for method, n_layers in (("transposed", 1), ("qnn", 3)):
            rows.append(Row(_attempts(settings, method, task, n_layers=n_layers), paper[method]))
        rows += _references(settings, task)
    return rows


def _table4(settings: Settings) -> list[Row]:
    rows = [
        Row(
            _attempts(settings, method, CLASSIFICATION, n_layers=1),
            paper,
            published.TABLE_4_SECONDS[method],
        )
        for method, paper in published.TABLE_4.items()
    ]
    return rows + _references(settings, CLASSIFICATION)


def _layers(settings: Settings) -> list[Row]:
    rows = []
    for task in BOTH_TASKS:
        rows += [Row(_attempts(settings, "evqkan", task, n_layers=depth)) for depth in DEPTHS]
        rows += _references(settings, task)
    return rows


def _sizes(settings: Settings) -> list[Row]:
    rows = []
    for task in BOTH_TASKS:
        for method in ("evqkan", *REFERENCES):
            count = 10 if method in TRAINED_BY_COBYLA else 50
            rows += [
                Row(_attempts(settings, method, task, train_size=size, usual_count=count))
                for size in SIZES
            ]
    return rows


STUDIES = {
    "table1": Study(
        "Table 1: equation 8",
        lambda settings: _all_methods(settings, "equation8", published.TABLE_1),
    ),
    "table2": Study(
        "Table 2: classification",
        lambda settings: _all_methods(settings, CLASSIFICATION, published.TABLE_2),
    ),
    "table3": Study("Table 3: five functions", _table3),
    "table4": Study("Table 4: classification with one layer", _table4),
    "layers": Study("Error and time against depth", _layers),
    "sizes": Study("Error against training size", _sizes),
}
