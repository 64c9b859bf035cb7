"""The baselines' parts, written as PyTorch's and torchvision's tutorials write them."""

from collections.abc import Iterable, Sequence

import torch
import torchvision
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

# The same changes, in raycxr's terms.
AUGMENTATION = {"flip": True, "rescale": 0.125, "crop": 0.125, "intensity": 0.1, "contrast": 0.15}


class Files(Dataset):
    def __init__(self, paths: Sequence[str], labels: Sequence[float], size: int, train: bool):
        self.paths, self.labels = list(paths), torch.tensor(list(labels))[:, None]
        changes = [
            v2.RandomHorizontalFlip(),
            v2.RandomAffine(0, (0.0625, 0.0625), (0.875, 1.125), interpolation=2),
            v2.ColorJitter(brightness=0.1, contrast=0.15),
        ]
        self.transform = v2.Compose(
            [
                v2.Resize((size, size)),
                *(changes if train else []),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[number]).convert("RGB")), self.labels[number]


def loader(files: Dataset, batch_size: int, workers: int, shuffle: bool = True) -> DataLoader:
    return DataLoader(
        files,
        batch_size,
        shuffle,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
    )


def cnn(size: int, layers: int = 3, dense: int = 128, channels: int = 3) -> nn.Module:
    parts: list[nn.Module] = []
    for depth in range(layers):
        parts += [
            nn.Conv2d(32 if depth else channels, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    features = 32 * (size // 2**layers) ** 2
    head = [nn.Flatten(), nn.Linear(features, dense), nn.ReLU(), nn.Linear(dense, 1)]
    return nn.Sequential(*parts, *head)


def resnet50() -> nn.Module:
    return torchvision.models.resnet50(num_classes=1)


def epoch(
    model: nn.Module,
    batches: Iterable[tuple[torch.Tensor, torch.Tensor]],
    optimizer: torch.optim.Optimizer,
    device: str = "cpu",
    positive_weight: float = 1.0,
) -> float:
    """Train for one epoch, in mixed precision on a GPU."""
    model.train()
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([positive_weight], device=device))
    total = torch.zeros((), device=device)
    for images, labels in batches:
        images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = criterion(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.detach()
    return total.item()


@torch.no_grad()
def predictions(
    model: nn.Module, batches: Iterable[tuple[torch.Tensor, torch.Tensor]]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the labels and the logits."""
    model.eval()
    labels, logits = zip(*((labels, model(images)) for images, labels in batches), strict=True)
    return torch.cat(labels), torch.cat(logits)
