"""A bundle's networks as a practised user would run them: OpenCV, and OpenVINO's defaults.

Those use bfloat16 where the CPU has it. The networks are converted before any clock starts.
"""

import os
from pathlib import Path

import cv2
import numpy as np

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino as ov


def convert(bundle: str, folder: Path) -> None:
    import torch

    import raycxr
    from raycxr.inference.bundle import Bundle

    members = raycxr.load(bundle, precision="float32").to_torch().members
    for number, member in enumerate(members):
        size = Bundle.open(bundle).members[number].size
        example = torch.zeros(1, size, size, dtype=torch.uint8), torch.zeros(1, 3)
        program = torch.export.export(member, example).run_decompositions({})
        graph = ov.convert_model(program, input=[tuple(it.shape) for it in example])
        ov.save_model(graph, folder / f"{number}.xml")


class Ensemble:
    def __init__(self, folder: Path, threads: int) -> None:
        options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        members = [ov.compile_model(str(it), "CPU", options) for it in folder.glob("*.xml")]
        self.members = [(member.input(0).shape[1], member) for member in members]
        self.size = max(size for size, _ in self.members)

    def __call__(self, data: bytes) -> np.ndarray:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
        image = cv2.resize(image, (self.size, self.size), interpolation=cv2.INTER_AREA)
        logits = []
        for size, member in self.members:
            square = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
            inputs = [square[None], np.zeros((1, 3), np.float32)]
            logits.append(member(inputs[: len(member.inputs)])[0][0])
        return (1 / (1 + np.exp(-np.array(logits)))).mean(axis=0)
