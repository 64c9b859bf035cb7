"""The audit record: a SQLite file with a row for each image. It holds no pixels and no names."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from raycxr.errors import InputError
from raycxr.evaluation.drift import Reference
from raycxr.serving.messages import Identity
from raycxr.serving.schema import Answer, Model

_APPLICATION_ID = int.from_bytes(b"rcxr")  # tells our files from other databases
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS models (
    model TEXT, precision TEXT, reference TEXT NOT NULL, PRIMARY KEY (model, precision)
);
CREATE TABLE IF NOT EXISTS answers (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, model TEXT NOT NULL, precision TEXT NOT NULL,
    image TEXT NOT NULL, study TEXT, error TEXT, abstained TEXT, findings TEXT, novelty REAL
);
"""
_RECORDED = {"findings": {"__all__": {"probability", "positive"}}}


class AuditRecord:
    """Several processes of one machine may write one record, each from one thread at a time."""

    def __init__(self, path: str) -> None:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).touch(0o600)
            self._database = sqlite3.connect(path, timeout=10, check_same_thread=False)
            if self._database.execute("SELECT 1 FROM sqlite_master").fetchone():
                _check_is_ours(self._database, path)
            self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot keep the audit record in {path} ({error}); give --audit a new file on a "
                "local disk."
            ) from None

    def add(
        self, model: Model, reference: Reference, identity: Identity, outcome: Answer | str
    ) -> None:
        """Record an answer, or the name of the error for which an image was refused."""
        key, time = (model.model, model.precision), datetime.now(UTC).isoformat("T", "milliseconds")
        result: tuple[str | float | None, ...]
        if isinstance(outcome, str):
            result = outcome, None, None, None
        else:
            findings = outcome.model_dump(include=_RECORDED)["findings"]
            result = None, outcome.abstained, json.dumps(findings), outcome.novelty
        with self._database as database:
            database.execute(
                "INSERT OR IGNORE INTO models VALUES (?, ?, ?)", (*key, reference.model_dump_json())
            )
            database.execute(
                "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (time, *key, identity.image, identity.study, *result),
            )

    def close(self) -> None:
        self._database.close()


@dataclass(frozen=True)
class History:
    """One model's answers in the order of their arrival. An image that came again counts once."""

    model: str
    precision: str
    reference: Reference
    rows: pd.DataFrame  # time, image, study, abstained, novelty
    probabilities: np.ndarray  # (rows, findings)
    refused: dict[str, int]  # images, by the error's name


def read_histories(path: Path) -> list[History]:
    """Return the history of each model, the most recently used first."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            _check_is_ours(database, str(path))
            return list(_histories(database))
    except (sqlite3.Error, pd.errors.DatabaseError) as error:
        raise InputError(
            f"Cannot read the audit record {path} ({error}); give the --audit file of a service."
        ) from None


def _histories(database: sqlite3.Connection) -> Iterator[History]:
    models = database.execute(
        "SELECT model, precision, reference FROM models JOIN answers USING (model, precision) "
        "GROUP BY model, precision ORDER BY max(id) DESC"
    )
    for model, precision, stored in models.fetchall():
        reference = Reference.model_validate_json(stored)
        rows = pd.read_sql(
            "SELECT time, image, study, error, abstained, findings, novelty FROM answers "
            "WHERE model = ? AND precision = ? ORDER BY id",
            database,
            params=(model, precision),
        ).drop_duplicates(["image", "error"])
        refused = rows["error"].value_counts().to_dict()
        rows = rows[rows.pop("error").isna()].reset_index(drop=True)
        probabilities = np.empty((len(rows), len(reference.findings)))
        for number, findings in enumerate(map(json.loads, rows.pop("findings"))):
            probabilities[number] = [findings[name]["probability"] for name in reference.findings]
        rows["time"] = pd.to_datetime(rows["time"], utc=True, format="ISO8601")
        yield History(model, precision, reference, rows, probabilities, refused)


def _check_is_ours(database: sqlite3.Connection, path: str) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is no audit record of raycxr; give another file.")
