"""Any of timm's models, by its name. timm is imported late, since that takes over a second."""

import difflib
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from raycxr.errors import InputError
from raycxr.models.settings import PLAIN_CNN, ModelSettings
from raycxr.models.trunks.base import Stages, Trunk, joined_maps, tokens_as_maps, too_few_stages


class TimmTrunk(Trunk):
    """Its first layer is folded to one channel."""

    def __init__(self, settings: ModelSettings, size: int, **loading: Any) -> None:
        super().__init__(settings, size)
        self.architecture = settings.architecture
        self.build(settings, loading)

    def build(self, settings: ModelSettings, loading: dict[str, Any]) -> None:
        self.create(settings.architecture, {"in_chans": 1}, loading)
        trained_with = self.model.pretrained_cfg
        self.mean, self.std = fmean(trained_with["mean"]), fmean(trained_with["std"])
        if settings.weights == "pretrained":
            self.licence = trained_with.get("license")

    def create(self, name: str, options: dict[str, Any], loading: dict[str, Any]) -> None:
        import timm

        _check_name(name)
        options = {**options, "num_classes": 0, "pretrained": False, "checkpoint_path": None}
        config = timm.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            with torch.device("meta"):
                embedding = getattr(timm.create_model(name, **options), "patch_embed", None)
            patch = getattr(embedding, "patch_size", (1,))[0]
            self.input_size = options["img_size"] = patch * round(self.input_size / patch)
        self.model: Any = timm.create_model(name, **options | loading)

    @classmethod
    def pretrained(cls, settings: ModelSettings, size: int) -> Self:
        if settings.weights in ("pretrained", "random"):
            return cls(settings, size, pretrained=settings.weights == "pretrained")
        file = Path(settings.weights).expanduser()
        file = file / f"{settings.architecture}.safetensors" if file.is_dir() else file
        if not file.is_file():
            raise InputError(f"model.weights needs the file {file}, which does not exist.")
        return cls.loaded(settings, size, file=str(file))

    @classmethod
    def resized(cls, settings: ModelSettings, size: int, weights: dict[str, Tensor]) -> Self:
        trunk = cls(settings, size)
        if all(it.shape == weights[name].shape for name, it in trunk.state_dict().items()):
            trunk.load_state_dict(weights)
            return trunk
        own = {name.removeprefix("model."): it for name, it in weights.items()}
        return cls.loaded(settings, size, state_dict=own)

    @classmethod
    def loaded(cls, settings: ModelSettings, size: int, **source: Any) -> Self:
        """Let timm load the weights, which resamples a transformer's positions to the size."""
        overlay = {**source, "custom_load": False}
        return cls(settings, size, pretrained=True, pretrained_cfg_overlay=overlay)

    def maps(self, images: Tensor) -> Tensor:
        if self.read_stages == [-1]:
            return self._as_maps(self.model.forward_features(images))
        try:
            if self.dropped_stages:
                stages = self.model.forward_intermediates(
                    images, self.read_stages, stop_early=True, intermediates_only=True
                )
            else:
                features, stages = self.model.forward_intermediates(images, self.read_stages)
                stages[-1] = self._as_maps(features)
        except AssertionError, AttributeError:  # timm's answers to a stage that is not there
            raise too_few_stages(self.architecture) from None
        return joined_maps(stages)

    def _as_maps(self, features: Tensor) -> Tensor:
        if features.ndim == 3:
            return tokens_as_maps(features[:, getattr(self.model, "num_prefix_tokens", 0) :])
        is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if is_channels_last else features

    def all_stages(self) -> Stages:
        from timm.models._manipulate import group_with_matcher

        # The last group holds what no pattern names, such as a closing normalisation. The marker
        # makes sure that there is one; it then joins the last stage.
        named = [*self.model.named_parameters(), ("?", None)]
        matcher = self.model.group_matcher(coarse=True)
        *groups, rest = group_with_matcher(iter(named), matcher, return_values=True).values()
        groups = groups or [[]]
        groups[-1] += rest[:-1]
        return groups


def _check_name(name: str) -> None:
    import timm

    is_tagged = "." in name
    if timm.is_model(name) and (not is_tagged or name in timm.list_pretrained()):
        return
    if name.count("/") == 1:
        hint = (
            f"for a model on the hub, write 'hf:{name}' (transformers) or 'hf-hub:{name}' (timm)."
        )
    elif name.startswith(("densenet121-res", "resnet50-res")):
        hint = f"did you mean 'xrv:{name}'?"
    else:
        names = [PLAIN_CNN, *timm.list_pretrained()]
        nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4)
        hint = f"did you mean '{nearest[0]}'?" if nearest else "use 'cnn' or one of timm's names."
    raise InputError(f"There is no architecture '{name}'; {hint}")
