"""The Ray Serve graph: a gateway, a decoder, and one deployment for each member."""

import asyncio
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from raycxr.cluster import ray_compat
from raycxr.cluster.capacity import capacity
from raycxr.cluster.environment import ENVIRONMENT
from raycxr.cluster.gpus import check_assigned_gpu
from raycxr.imaging.errors import MAX_BYTES
from raycxr.inference.bundle import Bundle
from raycxr.serving.api import build_api
from raycxr.serving.decoder import Decoder
from raycxr.serving.messages import Question, Unable
from raycxr.serving.monitoring import Monitor
from raycxr.serving.proxy import PROXY_ENVIRONMENT, check_uploads_stay_in_memory
from raycxr.serving.schema import Model, Outcome
from raycxr.serving.service import Remote, Service
from raycxr.serving.settings import ServiceSettings, check_exposure, load_settings
from raycxr.serving.sizing import (
    LIGHT_CPUS,
    MemberSize,
    host_count,
    member_sizes,
    most_light_replicas,
)

# Access logs would hold whatever a client puts in a path, such as a file's name.
_LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
_ENVIRONMENT = {
    **ENVIRONMENT,
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2 * MAX_BYTES),
    # Our event loops never block, so a request need not hop between Serve's three threads.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
    "OPENBLAS_NUM_THREADS": "1",
}
_NEVER_THE_LIMIT = 10_000  # the gateway's queue is the one bound, since it answers in JSON
_CALL_SECONDS = 120
_RAY_ERRORS = ray.exceptions.RayError, serve.exceptions.RayServeException


def build(args: Mapping[str, Any]) -> serve.Application:
    """Return the application for a Serve config, whose `args` are `ServiceSettings`."""
    return application(load_settings(args))


def application(settings: ServiceSettings, owner: str | None = None) -> serve.Application:
    """Return the graph. A command that names itself as `owner` can recognise it later."""
    cluster, bundle = capacity(), Bundle.open(settings.bundle).ready_to_run(settings.trust_code)
    hosts = host_count(len(bundle.members), cluster)
    sizes = [math.hypot(*(it.size for it in bundle.members[n::hosts])) for n in range(hosts)]
    members = [
        _deployment(
            _Member, f"member-{position + 1}", it.most_replicas, 2 * it.batch_size, it.cpus, it.gpus
        ).bind(settings, position, hosts, it)
        for position, it in enumerate(member_sizes(sizes, settings, cluster))
    ]
    most = most_light_replicas(cluster)
    decoder = _deployment(_Decoder, "decoder", most, 2, LIGHT_CPUS).bind()
    gateway = _deployment(_Gateway, "gateway", most, max(1, settings.queue // 2), LIGHT_CPUS)
    if settings.audit:  # the file is on this machine, which may have no CPUs to reserve
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        options = {**(gateway.ray_actor_options or {}), "num_cpus": 0, "label_selector": here}
        gateway = gateway.options(ray_actor_options=options)
    return gateway.bind(settings, decoder, members, owner)


def _deployment(
    kind: type, name: str, most_replicas: int, busy_at: int, cpus: float, gpus: float = 0
) -> serve.Deployment:
    return serve.deployment(
        kind,
        name=name,
        ray_actor_options={
            "num_cpus": cpus,
            "num_gpus": gpus,
            "runtime_env": {"env_vars": _ENVIRONMENT},
        },
        autoscaling_config={
            "min_replicas": 1,
            "max_replicas": most_replicas,
            "target_ongoing_requests": busy_at,
        },
        max_ongoing_requests=_NEVER_THE_LIMIT,
        max_surge_percent=100,  # a replacement is ready before the old replica stops
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.5,
        logging_config=_LOGGING,
    )


def _remote(handle: DeploymentHandle) -> Remote:
    # By value, over gRPC: pixels then never enter the object store, which may spill to a disk.
    return partial(_call, ray_compat.by_value(handle))


async def _call(handle: DeploymentHandle, method: str, *arguments: Any) -> Any:
    response = getattr(handle, method).remote(*arguments)
    try:
        return await response
    except asyncio.CancelledError:
        response.cancel()  # nobody waits for it any more
        raise
    except _RAY_ERRORS as error:
        return Unable(f"{handle.deployment_name} failed with {type(error).__name__}.")


class _Decoder(Decoder):
    def __init__(self) -> None:
        ray_compat.keep_replica_on_node_address()
        super().__init__()


class _Member:
    def __init__(
        self, settings: ServiceSettings, position: int, hosts: int, size: MemberSize
    ) -> None:
        from raycxr.serving.member_host import MemberHost  # only the members pay for torch

        ray_compat.keep_replica_on_node_address()
        check_assigned_gpu()
        self.host = MemberHost(settings, position, hosts, size)
        self._in_a_batch.set_max_batch_size(size.batch_size)  # type: ignore[attr-defined]

    async def ready(self, *arguments: Any) -> Any:
        return await self.host.ready(*arguments)

    async def read(self, question: Question) -> Any:
        return await self.host.read(question, self._in_a_batch)

    # A batch is what has arrived during the last one. No image waits for others to arrive.
    @serve.batch(batch_wait_timeout_s=0)
    async def _in_a_batch(self, tasks: list[Any]) -> list[Any]:
        return await self.host.read_batch(tasks)


@serve.ingress()
class _Gateway:
    async def __init__(  # type: ignore[misc]
        self,
        settings: ServiceSettings,
        decoder: DeploymentHandle,
        members: list[DeploymentHandle],
        owner: str | None,
    ) -> None:
        ray_compat.keep_replica_on_node_address()
        # A Serve config sets the host, out of the application's sight, and its default is public.
        check_exposure(ray_compat.serve_proxy_address()[0], settings)
        check_uploads_stay_in_memory(settings)
        self._owner = owner
        monitor = Monitor(serve.get_replica_context().replica_id.unique_id)
        self.service = Service(settings, _remote(decoder), list(map(_remote, members)), monitor)
        await self.service.start()
        self._following = asyncio.create_task(self.service.follow())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self.service)

    async def owner(self) -> str | None:
        return self._owner

    async def model(self) -> Model:
        return self.service.in_use.model

    async def read_for_pacs(self, data: bytes | Path) -> Outcome | Unable:
        return await self.service.read_for_pacs(data)


def caller_of(gateway: DeploymentHandle) -> Callable[..., Any]:
    """Return a function that calls a method of the gateway, for threads outside Serve."""
    handle = ray_compat.by_value(gateway)

    def call(method: str, *arguments: Any) -> Any:
        response = getattr(handle, method).remote(*arguments)
        try:
            return response.result(timeout_s=_CALL_SECONDS)
        except (TimeoutError, *_RAY_ERRORS) as error:
            response.cancel()
            return Unable(f"The gateway failed with {type(error).__name__}.")

    return call


def start_proxy(host: str, port: int) -> None:
    """Start Serve, unless the cluster already runs it."""
    calm = {"RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3"}  # each round takes time from the members
    serve.start(
        http_options={"host": host, "port": port},
        logging_config=_LOGGING,
        controller_options={"runtime_env": {"env_vars": {**PROXY_ENVIRONMENT, **calm}}},
    )
