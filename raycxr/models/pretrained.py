"""Fetching a trunk's first weights. Only the driver does this; workers are handed the result."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import torch
from safetensors.torch import load, save

from raycxr.errors import InputError, reason_of
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import Trunk, build_trunk, trunk_class


@dataclass(frozen=True)
class TrunkWeights:
    safetensors: bytes
    checksum: str
    licence: str | None

    @classmethod
    def of(cls, trunk: Trunk, licence: str | None) -> TrunkWeights:
        data = to_safetensors(trunk.state_dict())
        return cls(data, hashlib.sha256(data).hexdigest(), licence)


def to_safetensors(state: dict[str, torch.Tensor]) -> bytes:
    # Cloning parts the weights that two layers share, which safetensors would refuse.
    return save({name: it.detach().cpu().contiguous().clone() for name, it in state.items()})


def with_definition(settings: ModelSettings) -> ModelSettings:
    """Add to a recipe's settings all that a worker needs to build the trunk with no network."""
    definition = _defined(settings.architecture, settings.weights).definition
    return settings.model_copy(update={"definition": definition}).with_own_code()


def first_weights(settings: ModelSettings, size: int) -> TrunkWeights | None:
    """Return a backbone's weights before training, or None for the plain CNN."""
    if settings.is_plain:
        return None
    fetch = _fetch.__wrapped__ if settings.is_own_code else _fetch  # a notebook may redefine it
    weights = fetch(settings.architecture, settings.weights, size)
    if settings.dropped_stages + settings.feature_stages > 1:
        defined = with_definition(settings)
        with _explained(settings, size), torch.device("meta"):
            build_trunk(defined, size).eval()(torch.zeros(1, size, size))
    return weights


def resized_weights(settings: ModelSettings, size: int, weights: TrunkWeights) -> TrunkWeights:
    """Return the weights, which were trained at another size, in the form for this one."""
    with _explained(settings, size), torch.random.fork_rng(devices=[]):
        trunk = trunk_class(settings).resized(settings, size, load(weights.safetensors))
    return TrunkWeights.of(trunk, weights.licence)


@lru_cache(maxsize=32)
def _defined(architecture: str, weights: str) -> ModelSettings:
    settings = ModelSettings(architecture=architecture, weights=weights)
    with _explained(settings, None):
        definition = trunk_class(settings).definition(settings)
    return settings.model_copy(update={"definition": definition})


@lru_cache(maxsize=8)
def _fetch(architecture: str, weights: str, size: int) -> TrunkWeights:
    settings = _defined(architecture, weights).with_own_code()
    with _explained(settings, size), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        trunk = trunk_class(settings).pretrained(settings, size)
        if settings.prefix:  # timm's own models are known to work
            _try_out(trunk, settings, size)
    return TrunkWeights.of(trunk, trunk.licence)


@torch.no_grad()
def _try_out(trunk: Trunk, settings: ModelSettings, size: int) -> None:
    pixels = torch.rand(1, size, size) * 255
    maps = trunk.eval()(pixels)
    if maps.shape[2] != maps.shape[3] or not torch.allclose(maps, trunk(pixels), atol=1e-5):
        raise InputError(
            f"{settings.architecture} does not give the same square feature maps each time that it "
            "sees an image; use another architecture."
        )


@contextmanager
def _explained(settings: ModelSettings, size: int | None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors and each library's models raise their own
        at = f" at {size} px" if size else ""
        mend = "check the network, or set model.weights to a local copy for this architecture"
        raise InputError(
            f"Cannot load the weights '{settings.weights}' into {settings.architecture}{at} "
            f"({reason_of(error)}); {'check that code' if settings.is_own_code else mend}."
        ) from error
