"""A server as a command of its own, on a free port of loopback."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import psutil
from common import free_port

CLIENTS = 8
START_SECONDS = 600


@contextmanager
def running(command: list[str], health: str) -> Iterator[httpx.Client]:
    port = free_port()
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
                time.sleep(0.2)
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
