"""The default preset's training: `variational.py` on all rows, then for numbers `sharpening.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.model import HistoryEntry, Model, Penalty
from braket_evqkan.model.related import TrainingRows
from braket_evqkan.network import splines
from braket_evqkan.training.lbfgs import thread_pools
from braket_evqkan.training.losses import default_loss
from braket_evqkan.training.prior import ROUGH, SMOOTH, Prior
from braket_evqkan.training.sharpening import NEGLIGIBLE, RegressionFit
from braket_evqkan.training.variational import VariationalFit

# A Gauss–Newton step costs the cube of its residuals: about 50 ms for this many.
MOST_RESIDUALS = 1000
_GRIDS = (6, 8, 12, 16, 24, 32, 48, 64, 96)


class Trained(NamedTuple):
    """A model, and for a regression what it would predict for the `held` rows without them."""

    model: Model
    held: Array
    held_out: Array


def train(
    model: Model,
    rows: TrainingRows,
    rng: np.random.Generator,
    max_iter: int | None = None,
    *,
    tied: bool = False,
) -> Trained:
    """Train about the parameters that `model` has. A regression's networks are trained apart.

    If `tied`, the angles within each row of a grid are made equal and stay so.
    """
    head, held = model.head, rows.sample(max(MOST_RESIDUALS // len(model.networks[0].outputs), 2))

    def prior_of(number: int | None, decay: float) -> Prior:
        prior = Prior.of(model, rows.x, number, decay)
        return prior.tied() if tied else prior

    def regression(number: int, head: RegressionHead, rows: TrainingRows) -> RegressionFit:
        fit = VariationalFit(prior_of(number, ROUGH), default_loss(head, rows.y), rows, held, rng)
        fit.run(max_iter and -(-max_iter // 2))
        ended = fit.prior, fit.amplitudes, head, fit.sample_noise, fit.sharing, fit.losses
        found = RegressionFit(*ended, rows, held)
        return found.sharpened(model, lambda: prior_of(number, SMOOTH), max_iter)

    # More BLAS threads slow these small products, and make the result depend on the cores. A trial
    # step may overflow, and is then refused.
    with thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        if isinstance(head, ClassificationHead):
            fit = VariationalFit(prior_of(None, ROUGH), default_loss(head, rows.y), rows, held, rng)
            fit.run(max_iter)
            trained = _assembled(model, [fit], [1.0], rows, held)
            return Trained(trained, held, np.zeros((len(held), 0)))
        y, parts = rows.y.reshape(len(rows.y), -1), list[RegressionFit]()
        ends = np.cumsum([0, *(len(network.outputs) for network in model.networks)])
        for number, own in enumerate(map(slice, ends, ends[1:])):
            parts.append(regression(number, head.select(own), rows._replace(y=y[:, own])))
        joined = replace(model, head=RegressionHead.join([part.head for part in parts], head.flat))
        trained = _assembled(joined, parts, [part.noise.mean() for part in parts], rows, held)
        return Trained(trained, held, y[held] - np.hstack([part.misses for part in parts]))


def _assembled(
    model: Model,
    parts: Sequence[VariationalFit | RegressionFit],
    noises: Sequence[float],
    rows: TrainingRows,
    held: Array,
) -> Model:
    longest = max(parts, key=lambda part: len(part.losses))
    steps = enumerate(longest.losses, len(model.history) + 1)
    history: list[HistoryEntry] = [{"step": step, "loss": float(loss)} for step, loss in steps]
    params = np.hstack([part.prior.params(part.amplitudes) for part in parts])
    trained = model.with_params(params, history=(*model.history, *history), penalty=None)
    if model.hyperparameters.n_splines == "auto":
        trained = _coarsest(trained, rows.take(held))
    size = trained.networks[0].n_splines
    smoothness = [part.prior.smoothness(size) * n for part, n in zip(parts, noises, strict=True)]
    # For `tune`. Acceptance is worth a tenth of the loss, and no less than a run's shot noise.
    acceptance = 0.1 * max(part.losses[-1] for part in parts) + 1e-3
    return replace(trained, penalty=Penalty(np.vstack(smoothness) / len(rows.x), acceptance))


def _coarsest(model: Model, rows: TrainingRows) -> Model:
    """On the fewest splines that move the predictions by next to nothing beside what they miss."""
    head, x, outputs = model.head, rows.x, model.evaluate(rows.x)[0]
    read = head.probabilities if isinstance(head, ClassificationHead) else lambda o: head.warp(o)[0]
    allowed = NEGLIGIBLE * np.mean((read(outputs) - head.encode(rows.y)) ** 2, axis=0)
    for size in (size for size in _GRIDS if size < model.networks[0].n_splines):
        coarse = regridded(model, size)
        if (np.mean((read(coarse.evaluate(x)[0]) - read(outputs)) ** 2, axis=0) <= allowed).all():
            return coarse
    return model


def regridded(model: Model, n_splines: int) -> Model:
    """With the nearest splines on another grid, and no penalty."""
    old = model.networks[0]
    groups = model.params.reshape(-1, old.n_splines, old.n_slots)
    params = (splines.regridding(old.n_splines, n_splines) @ groups).ravel()
    networks = tuple(replace(network, n_splines=n_splines) for network in model.networks)
    return replace(model, networks=networks, params=params, penalty=None)
