"""How Ray Train's workers find one another."""

import ipaddress
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import config as torch_backend


class Rendezvous(torch_backend.TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(torch_backend._TorchBackend):
    """On loopback they meet in a file: torch's TCP store listens on every address, with no key."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
            super().on_start(worker_group, backend_config)
            return
        node: Any = ray._private.worker._global_node
        session = node.get_session_dir_path()
        has_gpus = worker_group.get_resources_per_worker().get("GPU")
        group = {
            "backend": backend_config.backend or ("nccl" if has_gpus else "gloo"),
            "init_method": f"file://{Path(session, f'rendezvous-{uuid.uuid4().hex}')}",
            "world_size": len(worker_group),
            "timeout_s": backend_config.timeout_s,
        }
        worker_group.execute(torch_backend._set_torch_distributed_env_vars)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, torch_backend._setup_torch_process_group, world_rank=rank, **group
                )
                for rank in range(len(worker_group))
            ]
        )
