import os

import pytest

from blemish.errors import BlemishError, ModelError
from blemish.io import files
from blemish.io.archive import Archive, open_archive


def fail_replace(monkeypatch, failure_count, winerror):
    """Make the first `failure_count` calls of `os.replace` fail, and return the list of calls."""
    calls = []
    replace = os.replace

    def replace_or_fail(source, target):
        calls.append(target)
        if len(calls) <= failure_count:
            error = PermissionError(13, "The file is in use")
            error.winerror = winerror
            raise error
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    monkeypatch.setattr(files, "REPLACE_RETRY_DELAYS", (0,) * 4)
    return calls


@pytest.mark.parametrize("winerror", [5, 32, 33])
def test_sharing_violation_is_retried(tmp_path, monkeypatch, winerror):
    fail_replace(monkeypatch, 4, winerror)
    with files.atomic_write(tmp_path / "model") as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@pytest.mark.parametrize(("winerror", "expected_call_count"), [(32, 5), (None, 1)])
def test_failed_replace_keeps_existing_file(tmp_path, monkeypatch, winerror, expected_call_count):
    (tmp_path / "model").write_bytes(b"old")
    calls = fail_replace(monkeypatch, 100, winerror)
    with pytest.raises(BlemishError, match="in use"), files.atomic_write(tmp_path / "model") as file:
        file.write(b"new")
    assert len(calls) == expected_call_count
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_memory_error_is_not_reported_as_damaged_archive(tmp_path):
    path = tmp_path / "parts.blemish"
    Archive("model", {}, {}).save(path)
    with pytest.raises(ModelError, match="not enough memory"), open_archive(path, "model"):
        raise MemoryError
