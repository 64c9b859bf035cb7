"""Time `raycxr serve` over HTTP, beside LitServe over the same networks in OpenVINO.

    python benchmarks/serve.py BUNDLE [--requests 96]

The ratio is the smaller of two: in requests a second at 8 clients, and in median latency at one.
For each of them, LitServe gets whichever of its configurations did best.
"""

import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import tuned_inference
from common import alternating, arguments, save, seconds
from servers import CLIENTS, running


def rate(http: httpx.Client, path: str, images: list[bytes]) -> float:
    def send(image: bytes) -> None:
        http.post(path, files={"file": image}).raise_for_status()

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(send, images[:CLIENTS]))  # to warm up
        return len(images) / seconds(lambda: list(clients.map(send, images)))


def latency(http: httpx.Client, path: str, images: list[bytes]) -> float:
    calls = [partial(http.post, path, files={"file": it}) for it in images[: len(images) // 3]]
    return 1000 * statistics.median(seconds(lambda it=it: it().raise_for_status()) for it in calls)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--requests", type=int, default=96)
    given = parser.parse_args()
    files = sorted((given.data / "nih-originals" / "images").iterdir())
    images = [files[number % len(files)].read_bytes() for number in range(given.requests)]

    with tempfile.TemporaryDirectory() as converted, ExitStack() as servers:
        tuned_inference.convert(given.bundle, Path(converted))
        ours = servers.enter_context(running(["-m", "raycxr", "serve", given.bundle], "/healthz"))
        precision = ours.get("/v1/model").json()["precision"]
        sides = {"raycxr": (ours, "/v1/predict")}
        script = str(Path(__file__).with_name("litserve_baseline.py"))
        for workers in {1, os.cpu_count()}:
            theirs = running([script, converted, f"--workers={workers}"], "/health")
            sides[f"litserve-{workers}"] = (servers.enter_context(theirs), "/predict")
        rates, waits = (
            alternating(
                given.repeats, **{name: partial(measure, *it, images) for name, it in sides.items()}
            )
            for measure in (rate, latency)
        )
    others = sides.keys() - {"raycxr"}
    ratios = {
        "throughput": rates["raycxr"] / max(rates[it] for it in others),
        "latency": min(waits[it] for it in others) / waits["raycxr"],
    }
    figures = {"ratios": ratios, "requests_a_second": rates, "median_ms": waits}
    save("serve", min(ratios.values()), precision=precision, **figures)


if __name__ == "__main__":
    main()
