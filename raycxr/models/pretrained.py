"""Fetching a trunk's first weights. Only the driver does this; workers are handed the result."""

import difflib
import hashlib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from raycxr.errors import InputError
from raycxr.models.settings import PLAIN_CNN, ModelSettings
from raycxr.models.trunks import Backbone


@dataclass(frozen=True)
class TrunkWeights:
    safetensors: bytes
    checksum: str
    licence: str | None


def to_safetensors(state: dict[str, torch.Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in state.items()})


def first_weights(settings: ModelSettings, size: int) -> TrunkWeights | None:
    """Return a backbone's weights before training, or None for the plain CNN."""
    if settings.is_plain:
        return None
    weights = _fetch(settings.architecture, settings.weights, size)
    _check_stages(settings.architecture, settings.dropped_stages, settings.feature_stages, size)
    return weights


@cache
def _check_stages(architecture: str, dropped: int, read: int, size: int) -> None:
    if dropped + read == 1:
        return
    settings = ModelSettings(architecture=architecture, dropped_stages=dropped, feature_stages=read)
    try:
        with torch.device("meta"):
            Backbone(settings, size).eval()(torch.zeros(1, size, size))
    except (AssertionError, AttributeError):  # timm's answers to a stage that is not there
        raise InputError(
            f"{architecture} does not offer so many stages; lower model.dropped_stages "
            "or model.feature_stages."
        ) from None


@lru_cache(maxsize=8)
def _fetch(architecture: str, weights: str, size: int) -> TrunkWeights:
    _check_architecture(architecture)
    loading: dict[str, Any] = {"pretrained": weights != "random"}
    if weights not in ("pretrained", "random"):
        file = Path(weights).expanduser()
        file = file / f"{architecture}.safetensors" if file.is_dir() else file
        if not file.is_file():
            raise InputError(f"model.weights needs the file {file}, which does not exist.")
        loading["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    settings = ModelSettings(architecture=architecture, weights=weights)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            trunk = Backbone(settings, size, **loading)
    except Exception as error:  # the hub, safetensors and each of timm's models raise their own
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"Cannot load the weights '{weights}' into {architecture} at {size} px ({reason}); "
            "check the network, or set model.weights to a file of this architecture."
        ) from error
    data = to_safetensors(trunk.state_dict())
    return TrunkWeights(data, hashlib.sha256(data).hexdigest(), trunk.licence)


def _check_architecture(name: str) -> None:
    import timm

    tagged = timm.list_models(pretrained=True, include_tags=True)
    if name in tagged or name in timm.list_models():
        return
    nearest = difflib.get_close_matches(name.lower(), [PLAIN_CNN, *tagged], n=1, cutoff=0.4)
    hint = f"did you mean '{nearest[0]}'?" if nearest else "use 'cnn' or one of timm's names."
    raise InputError(f"There is no architecture '{name}'; {hint}")
