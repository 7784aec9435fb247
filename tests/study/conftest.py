import pytest

from jaxdpr.study._execute import dispatch, workers


@pytest.fixture
def store(tmp_path):
    return tmp_path / "study.zarr"


@pytest.fixture
def computed(monkeypatch):
    """A list that gains the paths of each chunk that runs in this process."""
    paths, run_chunks = [], workers.run_chunks

    def watched(program, x64, chunks, is_stopped):
        paths.extend(path for chunk in chunks for path in set(chunk.paths.tolist()))
        return run_chunks(program, x64, chunks, is_stopped)

    monkeypatch.setattr(workers, "run_chunks", watched)
    return paths


@pytest.fixture
def small_writes(monkeypatch):
    """Toy chunks are so quick that a whole study would otherwise be written at once."""
    monkeypatch.setattr(dispatch, "tasks_ahead", lambda *_: 2)
