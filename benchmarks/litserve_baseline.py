"""The baseline server of serve.py: a bundle's networks in eager PyTorch, behind LitServe."""

import argparse
import os

import litserve
import torch
from eager import EagerEnsemble, transformed
from fastapi import Request
from torch import Tensor


class EnsembleApi(litserve.LitAPI):
    def __init__(self, bundle: str, workers: int, batch_size: int) -> None:
        super().__init__(max_batch_size=batch_size, batch_timeout=0.01 * (batch_size > 1))
        self.bundle, self.workers = bundle, workers

    def setup(self, device: str) -> None:
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // self.workers))
        self.ensemble = EagerEnsemble(self.bundle)

    def decode_request(self, request: Request) -> list[Tensor]:
        return [it[None] for it in transformed(request["file"].file.read(), self.ensemble.sizes)]

    def batch(self, inputs: list[list[Tensor]]) -> list[Tensor]:
        return [torch.cat(of_one_size) for of_one_size in zip(*inputs, strict=True)]

    def predict(self, batches: list[Tensor]) -> list[list[float]]:
        return self.ensemble(batches).tolist()

    def encode_response(self, probabilities: list) -> dict[str, list]:
        return {"probabilities": probabilities}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    for name in ("--workers", "--batch-size", "--port"):
        parser.add_argument(name, type=int, required=True)
    given = parser.parse_args()
    api = EnsembleApi(given.bundle, given.workers, given.batch_size)
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=given.workers, timeout=False
    )
    server.run("127.0.0.1", given.port, log_level="warning", generate_client_file=False)
