"""What users wait for besides training: each command from start to end, small and ten times that.

    python benchmarks/commands.py BUNDLE [--images 40]

There is no baseline. The ratio is that of the slowest growth: ten times the small time over the
large one, so that below 1 a command grows faster than its input.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from common import TABLE, alternating, arguments, repeated_originals, save, seconds
from radiograph_files import write_dicoms
from servers import running

GROWTH = 10
INSPECTED_PER_IMAGE = 15  # `inspect` runs no network, and meets whole datasets
IN_PYTHON = "import sys, raycxr; raycxr.load(sys.argv[1]).predict(sys.argv[2])"


def unseen_patients(data: Path, count: int, folder: Path) -> Path:
    """Make a source of nih-128's images, without the patients of nih-sample."""
    table, seen = (pd.read_csv(data / it / TABLE) for it in ("nih-128", "nih-sample"))
    table = table[~table["Patient ID"].isin(seen["Patient ID"])].sample(count, random_state=0)
    (folder / "images").mkdir(parents=True)
    table.to_csv(folder / TABLE, index=False)
    for name in table["Image Index"]:
        file = data / "nih-128" / "images" / Path(name).with_suffix(".jpg")
        (folder / "images" / file.name).write_bytes(file.read_bytes())
    return folder


def timed(*command: object) -> float:
    """Run Python with these arguments. `OUT` in them is a new place each time."""
    with tempfile.TemporaryDirectory() as scratch:
        words = [
            it.replace("OUT", f"{scratch}/out") if isinstance(it, str) else it for it in command
        ]
        quietly = {"stdout": subprocess.DEVNULL, "check": True}
        return seconds(lambda: subprocess.run([sys.executable, *words], **quietly))


def time_to_answer(bundle: Path) -> float:
    started = time.perf_counter()
    with running(["-m", "raycxr", "serve", str(bundle)], "/healthz"):
        return time.perf_counter() - started


def at_size(bundle: Path, data: Path, count: int, folder: Path, repeats: int) -> dict[str, float]:
    repeated_originals(data, count, folder / "png")
    write_dicoms(data, count // 4, folder / "dicom")
    labelled = unseen_patients(data, count, folder / "labelled")
    dataset = unseen_patients(data, count * INSPECTED_PER_IMAGE, folder / "dataset")
    command = partial(partial, timed, "-m", "raycxr")
    return alternating(
        repeats,
        predict=command("predict", bundle, folder / "png"),
        python=partial(timed, "-c", IN_PYTHON, bundle, folder / "png"),
        embed=command("embed", bundle, folder / "png", "--out", "OUT.parquet"),
        dicom=command("predict", bundle, folder / "dicom", "--dicom-out", "OUT"),
        evaluate=command("evaluate", bundle, labelled, "--out", "OUT"),
        calibrate=command("calibrate", bundle, labelled, "--out", "OUT"),
        inspect=command("inspect", dataset, "--out", "OUT"),
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--images", type=int, default=40)
    given = parser.parse_args()
    image = min((given.data / "nih-originals" / "images").iterdir())
    one_image = partial(timed, "-m", "raycxr", "predict", given.bundle, image)
    one_image()  # the first call converts any trunks that are not in int8
    starts = alternating(
        given.repeats, one_image=one_image, serve=partial(time_to_answer, given.bundle)
    )
    print(starts, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (
            at_size(given.bundle, given.data, it, Path(scratch, str(it)), given.repeats)
            for it in (given.images, GROWTH * given.images)
        )
    ratio = min(GROWTH * small[it] / large[it] for it in small)
    save("commands", ratio, images=given.images, starts=starts, small=small, large=large)


if __name__ == "__main__":
    main()
