"""Rewriting a graph's convolutions and linear layers to work on 8-bit levels.

The usual method gives each tensor one scale, so a few large channels leave the rest with almost no
levels. Here each channel has its own range, folded into the weights that read it.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raycxr.runtimes.openvino_graph import compile_graph, ov

ops = ov.opset13
# How far the channels' ranges are evened out: at 1 the weights bear all of the difference.
BALANCE = 0.7
HEADROOM = 1.15  # beyond the values in the samples
FLOOR = 0.05  # of the largest channel, for those that the samples hardly woke
# Up to this stride, maps are too large for a cache, so shortcuts read the 8-bit levels too. Later
# ones lead straight to the features, and stay exact.
SHORTCUT_STRIDE = 8


@dataclass(frozen=True)
class Layer:
    """A convolution, or a linear layer seen as one."""

    node: Any

    @classmethod
    def of(cls, node: Any) -> Layer | None:
        kind = node.get_type_name()
        if kind not in ("Convolution", "MatMul") or not hasattr(cls(node).constant, "data"):
            return None
        if kind == "MatMul":
            return cls(node) if cls(node).constant.data.ndim == 2 else None
        return cls(node) if cls(node).constant.data.shape[1] > 3 else None  # not the image's own

    @property
    def constant(self) -> Any:
        return self.node.input_value(1).get_node()

    @property
    def is_linear(self) -> bool:
        return bool(self.node.get_type_name() == "MatMul")

    @property
    def is_padded(self) -> bool:
        return not self.is_linear and any(self.node.get_attributes()["pads_end"])

    @property
    def kernel(self) -> np.ndarray:
        """The weights as (outputs, inputs, rows, columns)."""
        weights = self.constant.data
        if not self.is_linear:
            return np.asarray(weights)
        return np.asarray(weights if self._has_outputs_first else weights.T)[..., None, None]

    @property
    def _has_outputs_first(self) -> bool:
        return bool(self.node.get_attributes()["transpose_b"])

    def as_stored(self, kernel: np.ndarray) -> Any:
        if self.is_linear:
            kernel = kernel[..., 0, 0] if self._has_outputs_first else kernel[..., 0, 0].T
        return ops.constant(np.ascontiguousarray(kernel))

    @property
    def channel_axis(self) -> int:
        return len(self.node.get_output_shape(0)) - 1 if self.is_linear else 1

    def levels(self, source: Any, bottoms: np.ndarray, spans: np.ndarray) -> Any:
        """Round the layer's input to whole numbers from 0 to 255."""
        if self.is_linear:  # OpenVINO's own rounding takes ranges only for channels that come first
            factors = self.per_channel(255 / spans), self.per_channel(-255 * bottoms / spans)
            source = ops.add(ops.multiply(source, factors[0]), factors[1])
            bounds: list[Any] = [0, 255, 0, 255]
        else:
            bounds = [bottoms, bottoms + spans, 0, 255]
        return ops.fake_quantize(source, *map(self.per_channel, bounds), 256)

    def per_channel(self, values: Any) -> Any:
        shape = [1] * len(self.node.get_output_shape(0))
        shape[self.channel_axis] = -1
        return ops.constant(np.asarray(values, np.float32).reshape(shape))


def quantise_layers(graph: ov.Model, samples: np.ndarray) -> bool:
    """Quantise each layer that can be. Say whether they hold most of the weights."""
    _normalise_as_rows(graph)
    readers = defaultdict(list)
    everything = quantised = 0
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Constant":
            everything += np.prod(list(node.get_output_shape(0)))
        elif layer := Layer.of(node):
            readers[node.input_value(0), layer.channel_axis].append(layer)
    ranges = _ranges(graph, list(readers), samples)
    for layers, (low, high, mean) in zip(readers.values(), ranges, strict=True):
        first, bottoms = layers[0], HEADROOM * low.clip(max=0)
        # Padding is level 0, which must then stand for the value 0.
        if (bottoms.any() and any(it.is_padded for it in layers)) or not high.any():
            continue
        spans = _spans(high.clip(min=0) - low.clip(max=0), [it.kernel for it in layers])
        source = first.node.input_value(0)  # which an earlier rewrite may have replaced
        levels = first.levels(source, bottoms, spans)
        is_large = source.get_shape()[-1] * SHORTCUT_STRIDE >= samples.shape[-1]
        if is_large and not first.is_linear and not bottoms.any():
            for reader in source.get_target_inputs():
                if reader.get_node().get_type_name() == "Add":
                    values = ops.multiply(levels, first.per_channel(spans / 255))
                    reader.replace_source_output(values.output(0))
        for layer in layers:
            quantised += layer.kernel.size
            _read_levels(layer, levels, bottoms, spans / 255, mean)
    return bool(quantised > everything / 2)


def _normalise_as_rows(graph: ov.Model) -> None:
    """OpenVINO would take ConvNeXt's channels-last maps for images, and reorder them slowly."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "MVN" or len(shape := list(node.get_output_shape(0))) != 4:
            continue
        if (node.input_value(1).get_node().data % 4).tolist() == [3]:
            rows = ops.reshape(node.input_value(0), [1, -1, shape[3]], False)
            normalised = ops.mvn(rows, [2], **node.get_attributes())
            node.output(0).replace(ops.reshape(normalised, shape, False).output(0))


def _ranges(
    graph: ov.Model, sources: list[tuple[Any, int]], samples: np.ndarray
) -> list[list[np.ndarray]]:
    """Return the least, greatest and mean value of each channel of each source."""
    if not sources:
        return []
    probes = [
        reduce(source, ops.constant([it for it in range(len(source.get_shape())) if it != axis]))
        for source, axis in sources
        for reduce in (ops.reduce_min, ops.reduce_max, ops.reduce_mean)
    ]
    measure = compile_graph(ov.Model(probes, graph.get_parameters()), torch.get_num_threads())
    seen = list(zip(*(measure(it[np.newaxis]).to_tuple() for it in samples), strict=True))
    return [
        [np.min(low, axis=0), np.max(high, axis=0), np.mean(mean, axis=0)]
        for low, high, mean in zip(seen[::3], seen[1::3], seen[2::3], strict=True)
    ]


def _spans(seen: np.ndarray, kernels: list[np.ndarray]) -> np.ndarray:
    """Return how far the 255 steps reach in each channel."""
    seen = HEADROOM * np.maximum(seen, FLOOR * seen.max())
    reach = np.mean([np.sqrt(np.square(it).mean(axis=(0, 2, 3))) for it in kernels], axis=0)
    scales = seen**BALANCE / np.maximum(reach, FLOOR * reach.mean()) ** (1 - BALANCE)
    return scales * (seen / scales).max()


def _read_levels(
    layer: Layer, levels: Any, bottoms: np.ndarray, steps: np.ndarray, mean: np.ndarray
) -> None:
    """Give a layer 8-bit weights for `levels`, and take out the mean error of rounding."""
    node, offset = layer.node, layer.kernel.sum(axis=(2, 3)) @ bottoms
    weights = layer.kernel * steps[:, None, None]
    unit = (np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127).clip(1e-20).astype(np.float32)
    whole = np.round(weights / unit)
    stored = ops.multiply(
        ops.convert(layer.as_stored(whole.astype(np.int8)), "f32"), layer.as_stored(unit)
    )
    node.input(0).replace_source_output(levels.output(0))
    node.input(1).replace_source_output(stored.output(0))
    drift = (weights - whole * unit).sum(axis=(2, 3)) @ ((mean - bottoms) / steps)
    consumers = node.output(0).get_target_inputs()
    corrected = ops.add(node, layer.per_channel(offset + drift))
    for consumer in consumers:
        consumer.replace_source_output(corrected.output(0))
