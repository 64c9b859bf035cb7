"""The small network that tells a whole, upright, frontal chest from any other image.

Its weights ship with the package. `benchmarks/frontal_check/train.py` makes them.
"""

from importlib.resources import files

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from raycxr.imaging.resize import resize
from raycxr.inference.out_of_distribution import Impression

SIDE = 64
CLASSES = ("frontal", "sideways", "upside down", "inverted", "incomplete", "lateral", "other")
WEIGHTS_FILE = "frontal_network.safetensors"


class FrontalNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_block(2, 16, stride=2, kernel=5),
            *_block(16, 32, stride=2),
            *_block(32, 48, stride=2),
            *_block(48, 48, stride=1),
            *_block(48, 48, stride=2),
            *_block(48, 48, stride=1),
            nn.Flatten(),  # no pooling: where a lung lies matters as much as that it is there
            nn.Linear(48 * (SIDE // 16) ** 2, len(CLASSES)),
        )

    def forward(self, thumbnails: Tensor) -> Tensor:
        """Return logits for (images, SIDE, SIDE) grey levels, whatever their window."""
        return self.layers[-2:](self.maps(thumbnails))

    def maps(self, thumbnails: Tensor) -> Tensor:
        images = thumbnails.float().unsqueeze(1)
        spread, mean = torch.std_mean(images, dim=(2, 3), keepdim=True)
        images = (images - mean) / (spread + 1)
        # With the mirror image beside it, the first layer already sees left-right symmetry.
        return self.layers[:-2](torch.cat([images, images.flip(3)], dim=1))

    @classmethod
    def of(cls, weights: bytes) -> FrontalNetwork:
        # The meta device would spare the random state too, but takes half a second to import.
        with torch.random.fork_rng(devices=[]):
            network = cls()
        network.load_state_dict(load(weights), assign=True)
        return network.float().eval().requires_grad_(False)

    def look_at(self, images: np.ndarray) -> Impression:
        maps = self.maps(torch.tensor(np.stack([resize(it, [SIDE])[SIDE] for it in images])))
        logits = self.layers[-2:](maps)
        frontal, others = logits[:, 0], logits[:, 1:]
        likeliest = [CLASSES[1 + it] for it in others.argmax(dim=1).tolist()]
        log_odds = frontal - others.logsumexp(dim=1)
        return Impression(log_odds.numpy(), likeliest, maps.mean(dim=(2, 3)).numpy())


def shipped_weights() -> bytes:
    return files("raycxr.inference").joinpath(WEIGHTS_FILE).read_bytes()


def _block(inputs: int, outputs: int, stride: int, kernel: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
