"""The training loop of a practised PyTorch user.

The images are resized, grey and on the device already, and a batch is augmented in one warp. The
network is channels-last, in bfloat16 where the hardware has it, with fused Adam.
"""

import timm
import torch
from torch import Tensor
from torch.nn import functional

# The same changes, in raycxr's terms.
AUGMENTATION = {"flip": True, "rescale": 0.125, "crop": 0.125, "intensity": 0.1, "contrast": 0.15}


def mixed_precision(device: torch.device) -> torch.autocast:
    """A CPU without bfloat16 would emulate it, which is far slower than float32."""
    is_native = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def augmented(pixels: Tensor) -> Tensor:
    images = pixels[:, None].float() / 255
    mirror, scale, across, down, light, contrast = 2 * torch.rand(6, len(images)).to(images) - 1
    warps = images.new_zeros(len(images), 2, 3)
    warps[:, 0, 0], warps[:, 1, 1] = (1 + scale / 8) * mirror.sign(), 1 + scale / 8
    warps[:, 0, 2], warps[:, 1, 2] = across / 8, down / 8
    grid = functional.affine_grid(warps, list(images.shape), align_corners=False)
    images = functional.grid_sample(images, grid, align_corners=False)
    return (images - 0.5) * (4 + 0.6 * contrast.view(-1, 1, 1, 1)) + 0.4 * light.view(-1, 1, 1, 1)


class TunedLoop:
    def __init__(self, pixels: Tensor, labels: Tensor, batch_size: int, compiles: bool) -> None:
        torch.backends.cudnn.benchmark = True
        self.pixels, self.labels, self.batch_size = pixels, labels, batch_size
        self.model = timm.create_model("resnet50", in_chans=1, num_classes=1)
        self.model.to(pixels.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4, fused=True)
        self.forward = torch.compile(self.model, mode="reduce-overhead") if compiles else self.model

    def epoch(self, validation: Tensor) -> None:
        device = self.pixels.device
        self.model.train()
        for rows in torch.randperm(len(self.pixels), device=device).split(self.batch_size):
            images = augmented(self.pixels[rows]).contiguous(memory_format=torch.channels_last)
            with mixed_precision(device):
                logits = self.forward(images)
            functional.binary_cross_entropy_with_logits(
                logits.float(), self.labels[rows]
            ).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.model.eval()
        with torch.no_grad(), mixed_precision(device):
            for batch in validation.split(self.batch_size):
                self.model(batch[:, None] / 63.75 - 2).cpu()
