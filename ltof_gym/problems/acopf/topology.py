"""Which parts of a grid are energized, and which generator balances each island."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ltof_gym._core.compiled import lean_compiled, lean_kernel
from ltof_gym.problems.acopf.grid import Grid


class Switching(NamedTuple):
    """Masks with a row for each scenario."""

    energized: np.ndarray  #: (rows, nodes)
    closed: np.ndarray  #: (rows, branches): in service and energized
    running: np.ndarray  #: (rows, generators): the same
    is_slack: np.ndarray  #: (rows, generators): it balances its island, and sets the angle


class Topology:
    """The islands of a case as it stands, and under outages.

    Attributes
    ----------
    live : ndarray of bool
        The nodes that are in service.
    nominal : Switching
        In the case itself, every island that has a generator is energized.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        buses, branches, generators = grid.buses, grid.branches, grid.generators
        size = len(grid.nodes)
        self.live = np.ones(size, bool)
        self.live[buses.node[~buses.in_service]] = False
        # The case's reference, or else the generator with the widest range.
        width = np.diff(generators.limits[:, 0])[:, 0]
        ranked = np.lexsort((-width, ~generators.regulates, ~generators.is_reference))
        self._ranked = ranked[~np.isin(ranked, [grid.ties.leader // 2, grid.ties.follower // 2])]

        ends = branches.ends[branches.in_service & self.live[branches.ends].all(1)]
        links = sparse.coo_array((np.ones(len(ends)), ends.T), (size, size))
        island = connected_components(links, directed=False)[1]
        able = self._ranked[(generators.in_service & self.live[generators.node])[self._ranked]]
        if not len(able):
            raise ValueError("The grid has no generator in service.")
        supplied, first = np.unique(island[generators.node[able]], return_index=True)
        energized = np.isin(island, supplied)
        is_slack = np.isin(np.arange(len(generators)), able[first])
        masks = energized, branches.in_service, generators.in_service, is_slack
        self.nominal = self._switching(*(mask[None] for mask in masks))
        self._share = energized / np.bincount(island)[island]
        self._is_source = np.isin(range(size), generators.node[is_slack | generators.is_reference])
        self._can_close, self._can_run = self.live[branches.ends].all(1), self.live[generators.node]

    def under(
        self, closed: np.ndarray, available: np.ndarray, loaded: np.ndarray, regulating: np.ndarray
    ) -> Switching:
        """The switching of each row of branch statuses, generator statuses and loaded nodes.

        An island stays energized if it has a `regulating` generator, and is either the larger
        part of one of the case's own or holds both a load and a reference generator's node.
        """
        ends, node = self.grid.branches.ends, self.grid.generators.node
        closed, available = closed & self._can_close, available & self._can_run
        energized, is_slack = np.empty_like(loaded), np.zeros_like(available)
        ranked = self._ranked[regulating[self._ranked]]
        statics = ends.astype(np.int64), ranked, node[ranked].astype(np.int64), self._share
        scratch = np.empty(len(self.live), np.int64), np.empty((len(self.live), 4))
        _energize(
            *statics, self._is_source, closed, available, loaded, energized, is_slack, *scratch
        )
        return self._switching(energized, closed, available, is_slack)

    def _switching(
        self, energized: np.ndarray, closed: np.ndarray, available: np.ndarray, is_slack: np.ndarray
    ) -> Switching:
        grid = self.grid
        closed = closed & energized[:, grid.branches.ends[:, 0]]
        closed &= energized[:, grid.branches.ends[:, 1]]
        running = available & energized[:, grid.generators.node]
        # A DC line needs both of its ends.
        if len(grid.ties):
            leader, follower = grid.ties.leader // 2, grid.ties.follower // 2
            running[:, leader] = running[:, follower] = running[:, leader] & running[:, follower]
        return Switching(energized, closed, running, is_slack)


@lean_kernel
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@lean_compiled
def _energize(
    ends: np.ndarray,
    ranked: np.ndarray,
    ranked_node: np.ndarray,
    share: np.ndarray,
    is_source: np.ndarray,
    closed: np.ndarray,
    available: np.ndarray,
    loaded: np.ndarray,
    energized: np.ndarray,
    is_slack: np.ndarray,
    parent: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Find each row's islands by union-find, and fill in `energized` and `is_slack`."""
    size, sources, loads, slacks = 0, 1, 2, 3
    for row in range(len(closed)):
        for node in range(len(parent)):
            parent[node] = node
            for column in range(4):
                totals[node, column] = 0.0
        for branch in range(len(ends)):
            if closed[row, branch]:
                near, far = _root(parent, ends[branch, 0]), _root(parent, ends[branch, 1])
                parent[min(near, far)] = max(near, far)
        for node in range(len(parent)):
            parent[node] = island = _root(parent, node)
            totals[island, size] += share[node]
            totals[island, sources] += is_source[node]
            totals[island, loads] += loaded[row, node]
        for k in range(len(ranked)):
            total = totals[parent[ranked_node[k]]]
            is_kept = total[size] > 0.501 or total[sources] * total[loads] > 0
            if is_kept and available[row, ranked[k]] and not total[slacks]:
                is_slack[row, ranked[k]], total[slacks] = True, 1.0
        for node in range(len(parent)):
            energized[row, node] = totals[parent[node], slacks] > 0
