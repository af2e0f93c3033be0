import pytest
from filelock import FileLock

from featstore import paths


@pytest.mark.parametrize("error", [FileNotFoundError, FileExistsError])
def test_a_scratch_folder_that_is_taken_for_abandoned_is_made_anew(error, monkeypatch, tmp_path):
    """filelock makes a lock's folder, which fails either way while another process removes it."""
    errors, acquire = [error], FileLock.acquire

    def raced(lock, **settings):
        if errors:
            raise errors.pop()
        return acquire(lock, **settings)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(FileLock, "acquire", raced)
    with paths.scratch_folder() as folder:
        assert folder.is_dir()
    assert not folder.exists()
    assert not errors
