"""How much of a cluster each deployment gets, and how far it may grow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raycxr.cluster.resources import Capacity, Node
from raycxr.errors import InputError
from raycxr.serving.settings import ServiceSettings

CPUS_FOR_AN_ENSEMBLE = 16  # further threads gain little, so further cores get further replicas
GPU_BATCH = 16
FEWEST_HOSTS, MOST_HOSTS = 3, 6
# Replicas reserve only this share of the cores that they use, so that on a small machine all of
# them fit, and so do their replacements during a rolling update.
RESERVED_SHARE = 0.3
LIGHT_CPUS = 0.05
# An answer waits for the largest member, so where threads compete for a core the others give way.
YIELDING = 5
# What to plan for where the workers are not known yet. Limits that are too high do no harm.
ASSUMED_WORKERS = 8
ASSUMED_CPUS = 4


@dataclass(frozen=True)
class MemberSize:
    threads: int
    niceness: int
    cpus: float
    gpus: float
    batch_size: int
    most_replicas: int


def host_count(members: int, capacity: Capacity) -> int:
    """Say how many deployments share the members. Each costs a process, and seconds to start."""
    cores = int(max(node.cpus for node in _expected(capacity).nodes))
    return min(members, MOST_HOSTS, max(FEWEST_HOSTS, cores))


def member_sizes(
    sizes: Sequence[float], settings: ServiceSettings, capacity: Capacity
) -> list[MemberSize]:
    """Share the cores in proportion to the members' work, so that all finish together."""
    gpus = settings.member_gpus
    if gpus is None:
        gpus = math.floor(100 / (2 * len(sizes))) / 100 if capacity.gpus else 0
    capacity = _expected(capacity, gpus, len(sizes))
    if gpus and _slots(capacity, gpus) < len(sizes):
        raise InputError(
            f"{len(sizes)} members with {gpus:g} GPUs each can never fit on {capacity}; lower "
            "member_gpus, or use a larger cluster."
        )
    cores = min(CPUS_FOR_AN_ENSEMBLE, max(node.cpus for node in capacity.nodes))
    if gpus:  # one replica of each member for each GPU, as far as they fit
        ensembles = max(1, min(int(capacity.gpus), _slots(capacity, gpus) // len(sizes)))
    else:
        ensembles = max(1, int(capacity.cpus // cores))
    shares = [cores * size**2 / sum(it**2 for it in sizes) for size in sizes]
    return [
        MemberSize(
            threads=settings.member_threads or (1 if gpus else max(1, round(share))),
            niceness=0 if share == max(shares) else YIELDING,
            cpus=LIGHT_CPUS if gpus else max(0.01, round(share * RESERVED_SHARE, 2)),
            gpus=gpus,
            # A CPU is quickest with one image at a time, which stays within its cache.
            batch_size=settings.batch_size or (GPU_BATCH if gpus else 1),
            most_replicas=ensembles,
        )
        for share in shares
    ]


def most_light_replicas(capacity: Capacity) -> int:
    """Return the limit for gateways and for decoders. Each works on one core."""
    return max(1, int(_expected(capacity).cpus // 4))


def _slots(capacity: Capacity, gpus: float) -> int:
    return sum(node.slots(LIGHT_CPUS, gpus) for node in capacity.nodes)


def _expected(capacity: Capacity, gpus: float = 0, members: int = 1) -> Capacity:
    """Add typical workers where the members have no room yet, and workers may still come."""
    may_grow = capacity.can_grow or not capacity.cpus
    if _slots(capacity, gpus) >= members or not may_grow:
        return capacity
    workers = (Node(ASSUMED_CPUS, math.ceil(gpus)),) * max(ASSUMED_WORKERS, members)
    return replace(capacity, nodes=(*capacity.nodes, *workers))
