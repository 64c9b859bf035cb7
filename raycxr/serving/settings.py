"""How a service runs. These are the `args` of a Serve config, and the keys of `serve --set`."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, ValidationError

from raycxr.errors import InputError
from raycxr.imaging.errors import MAX_BYTES
from raycxr.settings import Settings

KEY_VARIABLE = "RAYCXR_API_KEY"
SHORTEST_KEY = 16


class ServiceSettings(Settings):
    bundle: str  # the path is followed: a new bundle there takes over
    precision: Literal["auto", "float32"] = "auto"
    queue: int = Field(32, ge=1, le=1000)  # whole uploads in one gateway; more get a 503
    timeout_seconds: float = Field(30, gt=0)
    upload_megabytes: float = Field(MAX_BYTES / 2**20, gt=0, le=MAX_BYTES / 2**20)
    follow_seconds: float = Field(2, gt=0)  # between looks at the path
    audit: str | None = None  # a SQLite file, on the machine that starts the service
    allow_spilling: bool = False  # start even where Ray may write uploads to the disk
    trust_code: bool = False  # run the code that a bundle names to build its trunks
    # What is left unset is taken from the cluster.
    member_gpus: float | None = Field(None, ge=0, le=1)
    member_threads: int | None = Field(None, ge=1)
    batch_size: int | None = Field(None, ge=1, le=256)
    # Ray stores and shows a deployment's arguments, so it is given the key's digest only.
    api_key_sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")

    @property
    def upload_bytes(self) -> int:
        return int(self.upload_megabytes * 2**20)


def load_settings(values: Mapping[str, Any]) -> ServiceSettings:
    """Validate the settings, and add the API key from the environment."""
    values = dict(values)
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        if len(key) < SHORTEST_KEY or not key.isascii():
            raise InputError(
                f"{KEY_VARIABLE} needs at least {SHORTEST_KEY} ASCII characters; make one with "
                "`openssl rand -hex 24`."
            )
        values.setdefault("api_key_sha256", digest(key))
    return validated(ServiceSettings, values)


def validated[AnySettings: Settings](
    kind: type[AnySettings], values: Mapping[str, Any]
) -> AnySettings:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            known = ", ".join(kind.model_fields)
            raise InputError(
                f"There is no setting {first['loc'][0]}; use one of {known}, or see docs/pacs.md."
            ) from None
        raise InputError(f"The setting {first['loc'][0]} is wrong: {first['msg']}.") from None


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    parts = [pair.partition("=") for pair in pairs]
    if not all(equals for _, equals, _ in parts):
        raise InputError("--set needs KEY=VALUE, such as queue=64.")
    if taken := {key for key, _, _ in parts} & {"bundle", "host", "port", "address"}:
        raise InputError(f"The {taken.pop()} has its own argument; see `raycxr serve --help`.")
    return {key: value for key, _, value in parts}


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def is_right_key(given: str | None, expected_digest: str | None) -> bool:
    """Any caller is right where the service has no key."""
    return not expected_digest or hmac.compare_digest(digest(given or ""), expected_digest)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(host: str, settings: ServiceSettings) -> None:
    if not is_loopback(host) and not settings.api_key_sha256:
        raise InputError(
            f"Listening on '{host}' would let others in; put an API key in {KEY_VARIABLE}, or "
            "listen on 127.0.0.1."
        )
