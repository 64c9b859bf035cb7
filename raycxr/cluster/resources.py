"""Dividing a cluster's CPUs and GPUs among trials, members and workers."""

import math
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field, model_validator

from raycxr.errors import InputError
from raycxr.settings import Settings

CPUS_BESIDE_A_GPU = 4
CPUS_FOR_A_BACKBONE = 4  # fewer, side by side, would gain little and multiply the memory
SMALLEST_WORKER_BATCH = 16  # by default; BatchNorm suffers below it
PIECES_THAT_REPAY_A_MACHINE = 500  # of scoring; a new machine takes minutes to start


class ResourceSettings(Settings):
    """What is left unset is taken from the cluster."""

    workers: int | None = Field(default=None, ge=1)
    trial_workers: int = Field(default=1, ge=1)
    concurrent_trials: int | None = Field(default=None, ge=1)
    gpus_per_worker: float | None = Field(default=None, ge=0, le=1)
    cpus_per_worker: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _workers_do_not_share_a_gpu(self) -> Self:
        if 0 < (self.gpus_per_worker or 0) < 1 and max(self.workers or 1, self.trial_workers) > 1:
            raise ValueError("several workers cannot share a GPU, so set gpus_per_worker to 1")
        return self


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    is_running: bool = True  # else an autoscaler may start it

    def slots(self, cpus: float, gpus: float) -> int:
        by_gpus = self.gpus * math.floor(1 / gpus) if gpus else math.inf
        return math.floor(min(self.cpus / cpus + 1e-9, by_gpus))


@dataclass(frozen=True)
class Placement:
    workers: int  # of each job
    cpus: float  # of each worker
    gpus: float
    at_once: int  # jobs
    is_elastic: bool = False  # a job's workers span nodes, and go on without those that are lost

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus:g} CPU"
        return f"{self.at_once} at a time, each on {self.workers} × {device}"


@dataclass(frozen=True)
class Capacity:
    """The nodes that a cluster has, or may start."""

    nodes: tuple[Node, ...]
    object_store_bytes: int  # of the smallest running node
    can_grow: bool = False  # an autoscaler runs, though its node types may be unknown

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.nodes)

    def __str__(self) -> str:
        running = _described([node for node in self.nodes if node.is_running])
        if startable := [node for node in self.nodes if not node.is_running]:
            return f"{running}, whose autoscaler may add {_described(startable)}"
        return running

    def without_new_gpu_nodes(self) -> Capacity:
        """Return the nodes for CPU work, which is no reason to start a machine with a GPU."""
        nodes = tuple(node for node in self.nodes if node.is_running or not node.gpus)
        return replace(self, nodes=nodes)

    def place(
        self,
        settings: ResourceSettings,
        jobs: int,
        workers: int | None,
        batch_size: int = SMALLEST_WORKER_BATCH,
        is_heavy: bool = True,
    ) -> Placement:
        """Place up to `jobs` side by side, or say why not even one could ever start."""
        gpus = settings.gpus_per_worker
        if gpus is None:
            gpus = 1 if self.gpus else 0
        if workers is None:
            workers = self._default_workers(gpus, jobs, batch_size)
        choices = [self.nodes] if gpus else [self.without_new_gpu_nodes().nodes, self.nodes]
        for nodes in choices:
            usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
            cpus = settings.cpus_per_worker or _cpus_each(usable, gpus, jobs, workers, is_heavy)
            slots = [node.slots(cpus, gpus) for node in usable]
            if on_one_node := sum(count // workers for count in slots):
                return Placement(workers, cpus, gpus, at_once=min(jobs, on_one_node))
            if sum(slots) >= workers:
                return Placement(workers, cpus, gpus, min(jobs, sum(slots) // workers), True)
        if self.can_grow:  # it may know node types that raycxr does not
            return Placement(workers, cpus, gpus, at_once=jobs, is_elastic=workers > 1)
        raise InputError(
            f"{workers} worker(s) with {cpus:g} CPUs and {gpus:g} GPUs each can never fit on "
            f"{self}; lower the recipe's resources, or use a larger cluster."
        )

    def _default_workers(self, gpus: float, jobs: int, batch_size: int) -> int:
        """Keep a job on one node: between machines, each step would wait for the gradients."""
        if gpus != 1:
            return 1
        per_node = [int(node.gpus) for node in self.nodes if node.cpus]
        widths = range(batch_size // SMALLEST_WORKER_BATCH, 1, -1)
        return next((w for w in widths if sum(count // w for count in per_node) >= jobs), 1)

    def place_scoring(self, settings: ResourceSettings, pieces: int) -> Placement:
        """Place single workers that run finished networks, on new machines only for much work."""
        placement = self.place(settings, pieces, workers=1, is_heavy=False)
        running = sum(
            it.slots(placement.cpus, placement.gpus) for it in self.nodes if it.is_running
        )
        wanted = max(running, math.ceil(pieces / PIECES_THAT_REPAY_A_MACHINE))
        return replace(placement, at_once=min(placement.at_once, wanted))


def _described(nodes: list[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{len(nodes)} node(s) with {cpus:g} CPUs and {gpus:g} GPUs"


def _cpus_each(nodes: list[Node], gpus: float, jobs: int, workers: int, is_heavy: bool) -> float:
    if not nodes:
        return 1
    if gpus:
        fair = min(node.cpus / (node.gpus * math.floor(1 / gpus)) for node in nodes)
        return min(CPUS_BESIDE_A_GPU, math.floor(fair * 100) / 100)

    def widest(count: int) -> int:
        """Return the most CPUs that each of `count` workers can have, and at least 1."""
        widths = range(int(max(node.cpus for node in nodes)), 0, -1)
        return next((w for w in widths if sum(node.slots(w, 0) for node in nodes) >= count), 1)

    return max(widest(jobs * workers), min(CPUS_FOR_A_BACKBONE, widest(workers)) * is_heavy)
