"""What a training works out before its first step: the targets, and the network to start from."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from raycxr.data.feeds import Feed
from raycxr.models.devices import mixed_dtype
from raycxr.models.head import Head, pool
from raycxr.models.network import Network, feature_count
from raycxr.models.trunks import Trunk, build_trunk
from raycxr.training.augmentation import oversampling_copies
from raycxr.training.job import TrainingJob
from raycxr.training.loss import best_constant_logits, positive_weights

# Compiling takes about a minute, which a GPU wins back over this many steps.
STEPS_THAT_REPAY_COMPILING = 6000
IMAGES_TO_STANDARDISE, FEATURES_TO_STANDARDISE = 128, 4096


@dataclass(frozen=True)
class Targets:
    copies: np.ndarray  # of each example in an epoch
    positive_weights: Tensor
    first_logits: Tensor

    @classmethod
    def of(cls, job: TrainingJob, is_shown: np.ndarray, device: torch.device) -> Targets:
        settings, labels = job.training, job.train.labels
        copies = np.zeros(len(labels), np.int64)
        copies[is_shown] = oversampling_copies(labels[is_shown], settings.oversample)
        shown = torch.from_numpy(labels.repeat(copies, axis=0)).to(device)
        weights = positive_weights(shown, settings.class_weight_scale)
        return cls(copies, weights, best_constant_logits(shown, weights).cpu())


def first_network(job: TrainingJob, targets: Targets, feed: Feed, device: torch.device) -> Network:
    torch.manual_seed(job.training.seed)
    shown = np.flatnonzero(targets.copies)
    if job.on_cached_features:
        trunk, features = None, next(feed.in_order(shown, 1)).inputs.shape[1]
    else:
        trunk = build_trunk(job.model, job.size)
        features = feature_count(trunk, job.model, job.size)
        if job.first_weights:
            trunk.load_state_dict(load(job.first_weights()))
    network = Network(job.model, trunk, Head(job.model, features, job.train.labels.shape[1]))
    network.head.start_at(targets.first_logits)
    network.freeze_batchnorm = job.training.freeze_batchnorm
    if job.training.precision == "auto":
        network.trunk_dtype = mixed_dtype(device)
    network.to(device, memory_format=(trunk or Trunk).memory_format)  # type: ignore[call-overload]
    if job.smaller_member:
        _go_on_from(job.smaller_member(), network)
    elif job.first_head:
        _go_on_from(job.first_head, network.head)
    elif job.on_cached_features:
        first = next(feed.in_order(shown, FEATURES_TO_STANDARDISE))
        network.head.standardise_on(torch.from_numpy(first.inputs).float())
    elif trunk and job.model.standardise and job.model.is_pretrained:  # or its scale will not last
        batches = feed.in_order(shown[:IMAGES_TO_STANDARDISE], 8)
        maps = (trunk.eval().one_view(torch.tensor(it.inputs).to(device)) for it in batches)
        with torch.no_grad():
            network.head.standardise_on(torch.cat([pool(it, job.model.pooling) for it in maps]))
    return network


def _go_on_from(weights: bytes, module: nn.Module) -> None:
    """Take the weights that fit. NaNs, and those whose shape follows the size, start afresh."""
    state = module.state_dict()
    for name, tensor in load(weights).items():
        if (own := state[name]).shape == tensor.shape:
            own.copy_(torch.where(tensor.isnan(), own.cpu(), tensor))


def should_compile(job: TrainingJob, steps: int, device: torch.device) -> bool:
    if job.training.compile != "auto":
        return job.training.compile
    return device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
