"""Reading what a cluster has now, and what its autoscaler may start."""

import json
import os
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from raycxr.cluster.resources import Capacity, Node
from raycxr.errors import InputError

HEAD = "node:__internal_head__"  # the resource that Ray gives the head alone
WORKER_TYPES_VARIABLE = "RAYCXR_WORKER_TYPES"
_MOST_NODES = 1000  # where an autoscaler has no limit
_CONFIG_OPTION = "--autoscaling-config="


def running_capacity() -> Capacity:
    return Capacity(tuple(map(_node, _running())), _smallest_object_store())


def capacity() -> Capacity:
    """Describe the running nodes and, where an autoscaler runs, those that it may add."""
    context = ray.get_runtime_context()
    on_head = ray.remote(num_cpus=0, resources={HEAD: 0.001})(_autoscaler_config)
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    port = context.gcs_address.rpartition(":")[2]
    if HEAD in alive.get(context.get_node_id(), {}):
        config = _autoscaler_config(port)
    else:
        config = ray.get(on_head.options(name="raycxr_read_node_types").remote(port))
    workers = [_node(resources) for resources in alive.values() if HEAD not in resources]
    nodes = (*map(_node, alive.values()), *startable_nodes(config or {}, workers))
    return Capacity(nodes, _smallest_object_store(), can_grow=config is not None)


def startable_nodes(config: dict[str, Any], running_workers: list[Node]) -> list[Node]:
    """List the nodes that an autoscaler with this config may start beside those that run."""
    most = min(config.get("max_workers", _MOST_NODES), _MOST_NODES)
    nodes, uncounted = [], [(node.cpus, node.gpus) for node in running_workers]
    for name, kind in config.get("available_node_types", {}).items():
        node = _node(kind.get("resources", {}), is_running=False)
        allowed = kind.get("max_workers", 0 if name == config.get("head_node_type") else most)
        for _ in range(min(allowed, most)):
            if (node.cpus, node.gpus) in uncounted:
                uncounted.remove((node.cpus, node.gpus))
            else:
                nodes.append(node)
    nodes.sort(key=lambda node: (node.gpus, node.cpus), reverse=True)
    return nodes[: max(0, most - len(running_workers))]


def _running() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _node(resources: dict[str, float], is_running: bool = True) -> Node:
    return Node(float(resources.get("CPU", 0)), float(resources.get("GPU", 0)), is_running)


def _smallest_object_store() -> int:
    return int(min(resources.get("object_store_memory", 0) for resources in _running()))


def _autoscaler_config(gcs_port: str) -> dict[str, Any] | None:
    """On the head, return its autoscaler's config, {} where that is unknown, or None for none.

    Ray has no call for this, so it is read from where the autoscaler itself was given it.
    """
    if text := os.environ.get(WORKER_TYPES_VARIABLE):
        return {"available_node_types": dict(enumerate(_worker_types(text)))}
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return {}  # KubeRay runs the autoscaler in a container of its own
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_ours = any(
            it.startswith("--gcs-address=") and it.endswith(f":{gcs_port}") for it in words
        )
        files = [it.removeprefix(_CONFIG_OPTION) for it in words if it.startswith(_CONFIG_OPTION)]
        if is_ours and files:
            file = Path(process.cwd(), Path(files[0]).expanduser())
            return dict(yaml.safe_load(file.read_text())) if file.is_file() else {}
    return None


def _worker_types(text: str) -> list[dict[str, Any]]:
    try:
        return [
            {
                "resources": {name: float(amount) for name, amount in kind["resources"].items()},
                "max_workers": int(kind["max_workers"]),
            }
            for kind in json.loads(text)
        ]
    except ValueError, TypeError, KeyError, AttributeError:
        raise InputError(
            f"{WORKER_TYPES_VARIABLE} on the head cannot be read; write it as "
            '[{"resources": {"CPU": 6, "GPU": 1}, "max_workers": 6}].'
        ) from None
