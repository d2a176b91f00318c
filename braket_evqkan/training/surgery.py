"""Carrying parameters and their penalty over to a finer grid, or to fewer features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network import Network, splines
from braket_evqkan.training.objective import Penalty

Changed = tuple[tuple[Network, ...], Array, Penalty | None]


def refined(
    networks: Sequence[Network], params: Array, penalty: Penalty | None, factor: int
) -> Changed:
    """The new knots include the old ones, so every spline is the same function as before."""
    old = networks[0].n_splines
    new = (old - splines.ORDER + 1) * factor + splines.ORDER - 1
    finer = tuple(replace(network, n_splines=new) for network in networks)
    grid = np.linspace(0, 1, 4 * new)
    embed = splines.fitted_to(new, len(grid)) @ splines.basis(grid, old)
    params = (embed @ params.reshape(-1, old, networks[0].n_slots)).ravel()
    if penalty:
        # Old curves cost what they did. New detail costs by its bending, and the gentlest as much
        # as a middling old curve of the same size.
        project = np.linalg.pinv(embed)
        detail = np.diff(np.eye(new) - embed @ project, 2, axis=0)
        bending = detail.T @ detail / np.linalg.eigvalsh(detail.T @ detail)[old]
        middling = np.linalg.eigvalsh(penalty.smoothness)[:, old // 2, None, None] * old / new
        smoothness = project.T @ penalty.smoothness @ project + middling * bending
        penalty = replace(penalty, smoothness=smoothness)
    return finer, params, penalty


def pruned(
    networks: Sequence[Network], params: Array, penalty: Penalty | None, x: Array, kept: Array
) -> Changed:
    """Dense networks that read only the `kept` features; the others' mean over `x` stays."""
    network = networks[0]
    groups = params.reshape(len(networks), -1, network.n_splines, network.n_slots).copy()
    for feature in np.setdiff1d(np.arange(network.n_features), kept):
        mean = splines.basis(x[:, feature], network.n_splines).mean(axis=0) @ groups[:, feature]
        groups[:, kept[0]] += mean[:, None]  # B-splines sum to one, so this adds a constant.
    stays = np.r_[kept, network.n_features : groups.shape[1]]
    if penalty:
        matrices = penalty.smoothness.reshape(*groups.shape[:3], -1)[:, stays]
        penalty = replace(penalty, smoothness=np.concatenate(matrices))
    smaller = tuple(replace(each, n_features=len(kept)) for each in networks)
    return smaller, groups[:, stays].ravel(), penalty
