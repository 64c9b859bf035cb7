"""Runs that log to a real MLflow server on loopback."""

from pathlib import Path

import pandas as pd
import pytest

import raycxr
from raycxr.tracking.mlflow_log import import_mlflow
from tests.serving.servers import free_port
from tests.tracking.mlflow_server import mlflow_server

SMALL = {
    "sizes": [32],
    "model.conv_layers": 3,
    "training.epochs": 2,
    "search.trials": 2,
    "resources.concurrent_trials": 1,
    "report.resamples": 20,
}


@pytest.mark.slow
@pytest.mark.usefixtures("capacity")
def test_a_run_is_logged_once_whenever_the_server_is_there(phantoms, tmp_path, capfd, monkeypatch):
    port, out = free_port(), tmp_path / "run"
    address = f"http://user:secret@127.0.0.1:{port}"
    raycxr.run_search(phantoms, out, "demo", {**SMALL, "tracking.mlflow": address})
    messages = capfd.readouterr().err
    assert "Cannot log to MLflow at 127.0.0.1" in messages
    assert "secret" not in messages

    with mlflow_server(tmp_path, port):
        raycxr.run_search(phantoms, out)
        report = raycxr.run(phantoms, out, overrides={"search.trials": 3})
        raycxr.run(phantoms, out)
        assert "Cannot log" not in capfd.readouterr().err
        mlflow = import_mlflow()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        client = mlflow.MlflowClient()
        experiment = client.get_experiment_by_name("raycxr").experiment_id
        runs = {it.info.run_name: it for it in client.search_runs([experiment])}
        assert len(client.search_runs([experiment])) == 4
        assert set(runs) == {"run", "trial 1", "trial 2", "trial 3"}
        run = runs.pop("run")
        for trial in raycxr.run_search(phantoms, out):
            child = runs[f"trial {trial.number}"].data
            assert child.tags["mlflow.parentRunId"] == run.info.run_id
            assert child.metrics["best_validation_auc"] == pytest.approx(trial.auc)
            assert child.params == {key: str(it) for key, it in trial.settings.items()}
        assert (run.info.status, run.data.params["training.epochs"]) == ("FINISHED", "2")
        assert run.data.metrics["test/Pneumothorax/auc"] == pytest.approx(report.mean_auc)
        assert "test/Pneumothorax/sensitivity" in run.data.metrics
        (curve,) = (it for it in run.data.metrics if it.endswith("32px/train_loss"))
        assert [it.step for it in client.get_metric_history(run.info.run_id, curve)] == [1, 2]

        assert len(client.search_logged_models([experiment])) == 1
        model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
        files = sorted(map(str, phantoms.glob("images/*")))[:4]
        answers = model.predict(pd.DataFrame({"image": files}))
        pd.testing.assert_frame_equal(answers, raycxr.predict(out, files))

        raycxr.run(phantoms, out, overrides={"report.with_images": True})
        raycxr.run_search(phantoms, out, overrides={"report.with_images": False})

    sent = [it for it in (tmp_path / "mlartifacts").rglob("*") if it.is_file()]
    assert "report.html" in {it.name for it in sent}
    private = [Path(it).stem for it in pd.read_csv(out / "predictions.csv")["image"]]
    for file in [*sent, tmp_path / "mlflow.db"]:
        content = file.read_bytes()
        assert not any(it.encode() in content for it in (*private, str(phantoms), "secret@")), file
