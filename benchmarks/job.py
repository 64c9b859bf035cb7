"""From the files of nih-128 to three members, with a search, beside one tuned script.

Each side is a command of its own, timed from start to end. raycxr's also calibrates, scores the
test set and reports. The ratio counts only if raycxr reaches the script's validation AUC.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, alternating, arguments, save, seconds


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, help="take a subset, to try the benchmark out")
    given = parser.parse_args()
    source, aucs = given.data / "nih-128", {"raycxr": [], "tuned": []}
    subset = [f"--set=split.subset={given.images}"] if given.images else []
    with tempfile.TemporaryDirectory() as scratch:

        def own() -> None:
            run = Path(scratch, str(len(aucs["raycxr"])))
            command = ["-m", "raycxr", "run", source, "--recipe", HERE / "job.yaml", "--out", run]
            subprocess.run([sys.executable, *command, *subset], check=True)
            metrics = json.loads((run / "metrics.json").read_text())
            aucs["raycxr"].append(metrics["validation_auc"]["ensemble"])

        def tuned() -> None:
            command = [sys.executable, HERE / "tuned_job.py", source, Path(scratch, "0")]
            aucs["tuned"].append(float(subprocess.check_output(command)))

        times = alternating(
            given.repeats, raycxr=lambda: seconds(own), tuned=lambda: seconds(tuned)
        )
    reaches = min(aucs["raycxr"]) >= max(aucs["tuned"])
    save("job", times["tuned"] / times["raycxr"], reaches_its_auc=reaches, seconds=times, aucs=aucs)


if __name__ == "__main__":
    main()
