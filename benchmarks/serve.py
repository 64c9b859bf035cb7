"""Time `raycxr serve` over HTTP, beside LitServe with eager PyTorch and its best batching.

    python benchmarks/serve.py BUNDLE [--requests 96]

The ratio is the smaller of two: in requests a second at 8 clients, and in median latency at one.
For each of them, LitServe gets whichever of its configurations did best.
"""

import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
from common import arguments, save, seconds

CLIENTS = 8
START_SECONDS = 600


@contextmanager
def running(command: list[str], health: str) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, *command, f"--port={port}"], stdout=subprocess.DEVNULL
    )
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False
        ) as http:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(http, health):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{' '.join(command)} did not start.")
                time.sleep(0.5)
            yield http
    finally:
        with suppress(psutil.NoSuchProcess):
            workers = psutil.Process(server.pid).children(recursive=True)
            server.send_signal(signal.SIGTERM)
            server.wait()
            for left in psutil.wait_procs(workers, timeout=3)[1]:
                left.kill()


def is_ready(http: httpx.Client, health: str) -> bool:
    try:
        return http.get(health).status_code == 200
    except httpx.TransportError:
        return False


def measure(http: httpx.Client, path: str, images: list[bytes]) -> dict[str, float]:
    def send(image: bytes) -> float:
        return seconds(lambda: http.post(path, files={"file": image}).raise_for_status())

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(send, images[:CLIENTS]))  # to warm up
        busy = seconds(lambda: list(clients.map(send, images)))
    return {"requests_a_second": len(images) / busy, "median_ms": latency(http, path, images)}


def latency(http: httpx.Client, path: str, images: list[bytes]) -> float:
    calls = [partial(http.post, path, files={"file": it}) for it in images[: len(images) // 3]]
    return 1000 * statistics.median(seconds(lambda it=it: it().raise_for_status()) for it in calls)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--requests", type=int, default=96)
    parser.add_argument(
        "--litserve", nargs="*", default=["1x1", "1x8", "2x1", "2x4"], help="WORKERSxBATCH"
    )
    given = parser.parse_args()
    files = sorted((given.data / "nih-originals" / "images").iterdir())
    images = [files[number % len(files)].read_bytes() for number in range(given.requests)]

    ours, theirs = {}, {}
    for asked in ("auto", "float32"):
        if asked in ours:
            continue
        command = ["-m", "raycxr", "serve", given.bundle, f"--precision={asked}"]
        with running(command, "/healthz") as http:
            figures = measure(http, "/v1/predict", images)
            figures["median_ms_with_heat_map"] = latency(http, "/v1/predict?heat_map=all", images)
            ours[http.get("/v1/model").json()["precision"]] = figures
            print(ours, file=sys.stderr)
    for shape in given.litserve:
        workers, batch = shape.split("x")
        script = str(Path(__file__).with_name("litserve_baseline.py"))
        command = [script, given.bundle, f"--workers={workers}", f"--batch-size={batch}"]
        with running(command, "/health") as http:
            theirs[shape] = measure(http, "/predict", images)

    rate = max(it["requests_a_second"] for it in theirs.values())
    wait = min(it["median_ms"] for it in theirs.values())
    ratios = {
        precision: {"throughput": it["requests_a_second"] / rate, "latency": wait / it["median_ms"]}
        for precision, it in ours.items()
    }
    own = next(iter(ours))
    save(
        "serve",
        min(ratios[own].values()),
        precision=own,
        float32_ratio=round(min(ratios["float32"].values()), 2),
        ratios=ratios,
        raycxr=ours,
        litserve=theirs,
    )


if __name__ == "__main__":
    main()
