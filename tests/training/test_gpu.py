"""These need CUDA, and neither Ray nor a download."""

import io

import numpy as np
import pytest
import torch
from torch import distributed, multiprocessing

from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import build_trunk
from raycxr.runtimes.pytorch import PyTorchTrunk
from raycxr.training import setup
from raycxr.training.loop import Training
from raycxr.training.transfer import on_device
from tests import toys

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
BUSY = {"augmentation": {"flip": True, "crop": 0.05, "intensity": 0.05}, "mixup": 0.1}
# Any path counts as pretrained weights, which is what gives a head-first phase.
TWO_PHASES = {**toys.SMALL_BACKBONE, "weights": "given"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns(dtype, monkeypatch):
    monkeypatch.setattr(setup, "mixed_dtype", lambda device: dtype)
    job = toys.job(TWO_PHASES, (200, 60), head_epochs=1, precision="auto", **BUSY)
    training = toys.trained(job, "cuda")
    assert training.learner.scaler.is_enabled() == (dtype == torch.float16)
    assert max(epoch.validation_auc for epoch in training.history) > 0.95


def test_batches_reach_the_device_whole_and_in_order():
    batches = [[np.full((64, 512, 512), number, np.uint8)] for number in range(30)]
    means = [it.float().mean() for (it,) in on_device(iter(batches), torch.device("cuda"))]
    assert torch.stack(means).tolist() == list(range(30))


def test_compiled_training_follows_the_eager_one():
    settings = {"head_epochs": 1, "epochs": 2, "average_weights": 0.5}
    eager, compiled = (
        toys.trained(toys.job(TWO_PHASES, compile=it, **settings), "cuda") for it in (False, True)
    )
    assert compiled.network.compiled
    losses = [[epoch.train_loss for epoch in it.history] for it in (eager, compiled)]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_a_checkpoint_resumes():
    job, device = toys.job(average_weights=1), torch.device("cuda")
    first, saved = Training(job, device), io.BytesIO()
    next(first.epochs())
    torch.save(first.state(), saved)
    second = Training(job, device)
    second.restore(torch.load(io.BytesIO(saved.getvalue()), map_location=device))
    list(second.epochs())
    whole = toys.trained(job, "cuda")
    assert toys.largest_difference(second.best_weights, whole.best_weights) < 1e-3


def test_a_trunk_gives_the_numbers_of_the_cpu():
    trunk = build_trunk(ModelSettings(architecture="resnet50"), 256).eval()
    pixels = np.random.default_rng(0).integers(0, 256, (3, 256, 256), dtype=np.uint8)
    with torch.no_grad():
        expected = trunk(torch.from_numpy(pixels))
    maps = PyTorchTrunk(trunk)(pixels)
    assert maps.is_cuda
    assert (maps.cpu() - expected).abs().max() < 1e-4 * expected.abs().max()


def _shared_job():
    return toys.job(TWO_PHASES, head_epochs=1, epochs=2, freeze_batchnorm=True, monitor="loss")


def _worker(rank, backend, count, folder):
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.backends.cudnn.allow_tf32 = False
    distributed.init_process_group(backend, f"file://{folder}/group", world_size=count, rank=rank)
    torch.save(toys.trained(_shared_job(), device).best_weights, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_workers_reach_the_weights_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"  # NCCL needs a GPU each
    multiprocessing.spawn(_worker, (backend, 2, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert toys.largest_difference(first, second) == 0
    assert toys.largest_difference(first, toys.trained(_shared_job(), "cuda").best_weights) < 1e-3
