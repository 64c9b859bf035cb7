"""Studies a second from a PACS and back, beside the same files over HTTP, on one service.

    python benchmarks/dicom.py BUNDLE [--studies 96]

It needs DCMTK, whose `storescu` sends on four associations, and whose `storescp` takes the results.
The time runs from the first byte to the last result, without the second that ends a study.
"""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from common import alternating, arguments, free_port, save, seconds
from pydicom.uid import ExplicitVRLittleEndian
from radiograph_files import write_dicoms
from servers import CLIENTS, running

ASSOCIATIONS, STUDY_WAIT_SECONDS = 4, 1
DCMTK = {"env": {**os.environ, "TCP_NODELAY": "1", "PATH": os.defpath}}  # not pynetdicom's programs


def by_dicom(files: list[Path], port: int, results: Path) -> float:
    def work() -> None:
        store = ["storescu", "--call", "RAYCXR", "--required", "127.0.0.1", str(port)]
        shares = [files[first::ASSOCIATIONS] for first in range(ASSOCIATIONS)]
        sending = [subprocess.Popen([*store, *share], **DCMTK) for share in shares]
        assert not any([it.wait() for it in sending])  # noqa: C419 - wait for all
        while len(list(results.iterdir())) < 2 * len(files):
            time.sleep(0.05)

    for file in results.iterdir():
        file.unlink()
    return seconds(work) - STUDY_WAIT_SECONDS


def by_http(files: list[Path], http: httpx.Client, query: str) -> float:
    def send(file: Path) -> None:
        http.post(f"/v1/predict{query}", content=file.read_bytes()).raise_for_status()

    with ThreadPoolExecutor(CLIENTS) as clients:
        return seconds(lambda: list(clients.map(send, files)))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--studies", type=int, default=96)
    given, ours, pacs = parser.parse_args(), free_port(), free_port()
    with tempfile.TemporaryDirectory() as scratch:
        source, spool, results = (Path(scratch, it) for it in ("source", "spool", "results"))
        files = write_dicoms(given.data, given.studies, source, (ExplicitVRLittleEndian,))
        results.mkdir()
        command = ["-m", "raycxr", "serve", given.bundle, f"--dicom-port={ours}"]
        command += [f"--spool={spool}", f"--send-to=PACS@127.0.0.1:{pacs}"]
        command += [f"--set=study_wait_seconds={STUDY_WAIT_SECONDS}"]
        archive = ["storescp", "--bit-preserving", "--output-directory", results, str(pacs)]
        with subprocess.Popen(archive, **DCMTK) as archiving:
            try:
                with running(command, "/healthz") as http:
                    by_dicom(files[:CLIENTS], ours, results)  # to warm up
                    times = alternating(
                        given.repeats,
                        dicom=lambda: by_dicom(files, ours, results),
                        http=lambda: by_http(files, http, ""),
                        http_with_pictures=lambda: by_http(
                            files, http, "?heat_map=all&picture=true"
                        ),
                    )
            finally:
                archiving.terminate()
    rates = {name: given.studies / it for name, it in times.items()}
    save("dicom", rates["dicom"] / rates["http"], studies_a_second=rates)


if __name__ == "__main__":
    main()
