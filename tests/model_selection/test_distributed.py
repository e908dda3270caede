"""Runs on a real Dask cluster on loopback, and stops when it is told to."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import StabilityCV

X, Y = make_classification(3000, 10, random_state=0)
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_port": 0,
}


class Counted:
    """Rows that count how often this process serialises them."""

    sent, shape = 0, X.shape

    def __len__(self):
        return len(X)

    def __getitem__(self, rows):
        return X[rows]

    def __sizeof__(self):
        return X.nbytes

    def __reduce__(self):
        Counted.sent += 1
        return np.array, (X,)


class Gated(DecisionTreeClassifier):
    """Says that it has begun, then waits until a file lets it go on."""

    def __init__(self, folder=None):
        super().__init__(**TREE.get_params())
        self.folder = folder

    def fit(self, X, y, check_input=True):
        (Path(self.folder) / f"began-{os.getpid()}").touch()
        wait_for(lambda: (Path(self.folder) / "go").exists())
        return super().fit(X, y)


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, **LOOPBACK
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def serial():
    return StabilityCV(TREE, n_repeats=4).fit(X, Y).summary_


def test_dask_equals_serial_and_gets_the_rows_once(client, serial):
    Counted.sent = 0
    with joblib.parallel_config(backend="dask"):
        fitted = StabilityCV(TREE, n_repeats=4, n_jobs=-1, verbose=1).fit(Counted(), Y)
    np.testing.assert_equal(fitted.summary_, serial)
    assert Counted.sent == 1


def test_dask_finishes_after_a_worker_stops(client, serial, tmp_path):
    addresses = {pid: address for address, pid in client.run(os.getpid).items()}
    stopped = []

    def stop_a_busy_worker():
        try:
            wait_for(lambda: list(tmp_path.glob("began-*")))
            busy = int(next(tmp_path.glob("began-*")).name.removeprefix("began-"))
            stopped.extend(client.retire_workers([addresses[busy]]))
        finally:
            (tmp_path / "go").touch()

    stopper = threading.Thread(target=stop_a_busy_worker)
    stopper.start()
    with joblib.parallel_config(backend="dask"):
        fitted = StabilityCV(Gated(str(tmp_path)), n_repeats=4, n_jobs=-1).fit(X, Y)
    stopper.join()
    assert len(stopped) == 1
    np.testing.assert_equal(fitted.summary_, serial)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_run_whose_fits_would_not_end(n_jobs, tmp_path):
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"from {__name__} import *;"
        f"StabilityCV(Gated({str(tmp_path)!r}), n_jobs={n_jobs}, verbose=1).fit(X, Y)"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=root, stderr=subprocess.PIPE
    ) as run:
        wait_for(lambda: list(tmp_path.glob("began-*")))
        run.send_signal(signal.SIGINT)
        errors = run.communicate()[1]
    assert b"KeyboardInterrupt" in errors
    assert b"TimeoutError" not in errors


class Fatal(DecisionTreeClassifier):
    """Leaves a file for each finished fit. After five, some fits end their worker."""

    def __init__(self, folder=None, n_deaths=1):
        super().__init__(**TREE.get_params())
        self.folder, self.n_deaths = folder, n_deaths

    def fit(self, X, y, check_input=True):
        folder = Path(self.folder)
        time.sleep(0.5)  # joblib would put quicker fits into one task
        is_worker = "dask_worker" in sys.argv[0]
        if is_worker and len(list(folder.glob("done-*"))) >= 5:
            for death in range(self.n_deaths):
                with suppress(FileExistsError):
                    (folder / f"died-{death}").touch(exist_ok=False)
                    os._exit(1)
        super().fit(X, y)
        (folder / f"done-{uuid.uuid4()}").touch()
        return self


@contextmanager
def mortal_workers(count):
    """Start a scheduler on loopback, and workers that nothing restarts."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.amm.stop()  # as the guide says
        command = [sys.executable, "-m", "distributed.cli.dask_worker"]
        command += [cluster.scheduler_address, "--host=127.0.0.1", "--nthreads=1"]
        command += ["--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        root = Path(__file__).parents[2]
        workers = [subprocess.Popen(command, cwd=root) for _ in range(count)]
        try:
            client.wait_for_workers(count, timeout=120)
            yield
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_a_dead_worker_loses_no_finished_fit(serial, tmp_path):
    with mortal_workers(2), joblib.parallel_config(backend="dask", scatter=[X, Y]):
        fitted = StabilityCV(Fatal(str(tmp_path)), n_repeats=4, n_jobs=-1).fit(X, Y)
    assert (tmp_path / "died-0").exists()
    # Of nine fits, only one that the worker had yet to hand over can be done twice.
    assert len(list(tmp_path.glob("done-*"))) in (9, 10)
    np.testing.assert_equal(fitted.summary_, serial)


@pytest.mark.slow
def test_a_run_fails_once_no_worker_has_the_rows(tmp_path):
    evaluation = StabilityCV(Fatal(str(tmp_path), 2), n_repeats=4, n_jobs=-1)
    with (
        mortal_workers(2),
        joblib.parallel_config(backend="dask"),
        pytest.raises(CancelledError),
    ):
        evaluation.fit(X, Y)
