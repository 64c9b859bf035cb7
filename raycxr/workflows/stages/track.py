"""Logging a run to MLflow while it works. Nothing here can fail the run."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from urllib.parse import urlsplit

from raycxr.cluster.environment import environment
from raycxr.evaluation.report import Report, is_whole
from raycxr.inference.bundle import Bundle
from raycxr.progress import say
from raycxr.runs.workspace import TrainingRun
from raycxr.tracking.mlflow_log import MlflowLog, client_environment

UPDATE_EVERY_SECONDS = 15


@contextmanager
def tracked(run: TrainingRun) -> Iterator[None]:
    address, folder = run.recipe.tracking.mlflow, run.folder
    if not address:
        yield
        return
    if "tracking_key" not in folder.facts():
        folder.note(tracking_key=uuid.uuid4().hex)
    with environment(client_environment()):
        key = folder.facts()["tracking_key"]
        log = MlflowLog(run.recipe, key, folder.root.name, folder.search, folder.members)
        finished, status = Event(), "FAILED"
        watcher = Thread(target=_keep_up, args=(log, finished), daemon=True)
        watcher.start()
        try:
            yield
            status = "FINISHED"
        except KeyboardInterrupt, SystemExit:
            status = "KILLED"
            raise
        finally:
            finished.set()
            watcher.join()
            _finish(log, run, status)


def _keep_up(log: MlflowLog, finished: Event) -> None:
    has_warned = False
    while not finished.is_set():
        try:
            log.update()
        except Exception as error:  # the client and its HTTP library raise many kinds
            if not has_warned:
                say(f"{_failure(log, error)}; the run goes on, and tries again.")
            has_warned = True
        finished.wait(UPDATE_EVERY_SECONDS)


def _finish(log: MlflowLog, run: TrainingRun, status: str) -> None:
    try:
        log.update()
        if status == "FINISHED" and is_whole(run.folder.root):
            log.add_results(Report.load(run.folder.root), Bundle.open(run.folder.bundle))
        say(f"MLflow: run {log.end(status)} in the experiment {run.recipe.tracking.experiment}")
    except Exception as error:  # as above
        say(f"{_failure(log, error)}; repeat this command later, and it sends what is missing.")


def _failure(log: MlflowLog, error: Exception) -> str:
    """The library's own message may repeat the address, with its password."""
    kind = getattr(error, "error_code", type(error).__name__)
    return f"Cannot log to MLflow at {urlsplit(log.address).hostname} ({kind})"
