#!/usr/bin/env python3
"""Estimate the efficiency of 8 GPUs and of 4 nodes of 8, from counted bytes and assumed speeds. Nothing is timed.

Usage: scripts/estimate_scaling.py [--step-ms FAMILY=MS ...]    with your own times for a step on one GPU
"""

import argparse
from dataclasses import dataclass

from count_step import CASES
from counting.objectives import meta_objective

USABLE = 0.7  # of a link's rated speed
LAST_BACKWARD = 0.4  # of a step: the time in which the other groups' sums can hide
AGREEMENT_MS = 2.0  # in each pass, for latencies and the two exchanges between the hosts


@dataclass(frozen=True)
class Cluster:
    name: str
    nodes: int
    step_ms: dict[str, float]  # of one shard on one GPU, at 40% of its peak arithmetic
    within: float  # GB/s each way, for each GPU
    between: float = 0.0  # GB/s each way, for each node

    def sum_ms(self, size: int) -> float:
        """A ring sends 2 (n - 1) / n of the bytes over each link, and its slowest link rules."""
        speed, gpus = min(self.within, self.between) if self.nodes > 1 else self.within, 8 * self.nodes
        return 2 * (gpus - 1) / gpus * size / (USABLE * speed * 1e6)


H100, RTX_4090 = {"vits": 70.0, "styletts2": 160.0}, {"vits": 170.0, "styletts2": 400.0}
CLUSTERS = [
    Cluster("8 H100, NVLink at 450 GB/s", 1, H100, 450),
    Cluster("8 RTX 4090, PCIe at 16 GB/s each", 1, RTX_4090, 16),
    Cluster("4 nodes of 8 H100, 8 x 400 Gbit/s a node", 4, H100, 450, 400),
    Cluster("4 nodes of 8 H100, 100 Gbit/s a node", 4, H100, 450, 12.5),
]


def gradient_bytes(family: str) -> list[list[int]]:
    """For each pass of a usual step, the bytes of each group."""
    _, objective = meta_objective(CASES[family].recipe, [])
    parts = {name: part for group in objective.parameter_groups().values() for name, part in group.items()}
    return [
        [sum(item.nbytes for name in names for item in parts[name].parameters()) for names in current.updates.values()]
        for current in objective.passes(CASES[family].phase, 1)
    ]


def efficiency(cluster: Cluster, passes: list[list[int]], step_ms: float, overlap: bool) -> float:
    """The share of the time that a GPU computes, with one shard each."""
    waiting, hidden = 0.0, LAST_BACKWARD * step_ms if overlap else 0.0
    for last, *early in passes:
        waiting += AGREEMENT_MS + cluster.sum_ms(last) + max(0.0, cluster.sum_ms(sum(early)) - hidden)
    return step_ms / (step_ms + waiting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--step-ms", nargs="*", default=[], metavar="FAMILY=MS")
    own = {family: float(ms) for family, _, ms in (item.partition("=") for item in parser.parse_args().step_ms)}
    if unknown := own.keys() - CASES.keys():
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(CASES)}")
    sizes = {family: gradient_bytes(family) for family in CASES}
    for family, passes in sizes.items():
        print(f"{family}: MB of gradients by pass and group, {[[size // 10**6 for size in item] for item in passes]}")
    print("\nEstimated efficiency, with the overlap and (without):")
    print(f"| Cluster | {' | '.join(CASES)} |\n| --- |{' --: |' * len(CASES)}")
    for cluster in CLUSTERS:
        cells = [
            "{:.0%} ({:.0%})".format(*(efficiency(cluster, sizes[family], ms, overlap) for overlap in (True, False)))
            for family, ms in (cluster.step_ms | own).items()
        ]
        print(f"| {cluster.name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
