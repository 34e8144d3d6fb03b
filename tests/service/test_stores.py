"""The data folder's promises that no kill can show: syncing, locking, and the running count."""

import fcntl
import os

import pytest

from primd.schemas.errors import NotFound, StoreFull
from primd.service.stores.folder import DataFolder
from primd.service.stores.specs import open_folder
from primd.service.stores.tensors import TensorStore
from tests.service.wire import RELU, X


@pytest.fixture
def folder(tmp_path):
    return DataFolder(tmp_path, 1 << 20)


def test_a_file_is_synced_whole_before_it_is_named_and_its_folder_after(folder, monkeypatch):
    path, synced = folder.root / "file", []

    def record(descriptor):
        synced.append((os.fstat(descriptor), path.exists()))

    monkeypatch.setattr(os, "fsync", record)
    folder.write(path, [b"ab", b"c"])
    assert [(status.st_ino, is_named) for status, is_named in synced] == [
        (path.stat().st_ino, False),
        (folder.root.stat().st_ino, True),
    ]
    assert synced[0][0].st_size == 3


def test_the_lock_admits_nobody_else(folder):
    with (folder.root / "lock").open("w") as other:
        with folder.locked(), pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_tensor_deleted_during_a_creation_is_not_bound(folder):
    tensors, specs, _ = open_folder(folder.root, 1 << 20)
    constants = tensors.put({"src": X})
    specs.delete_tensor(constants["src"])
    with pytest.raises(NotFound, match=constants["src"]):
        specs.put({**RELU, "constants": constants})
    assert specs.ids() == []


def test_a_start_clears_abandoned_files_but_not_those_being_written(folder):
    abandoned, fresh = (folder.root / "partial" / name for name in ("abandoned", "fresh"))
    abandoned.touch()
    fresh.touch()
    os.utime(abandoned, (0, 0))
    DataFolder(folder.root, 1 << 20)
    assert list(fresh.parent.iterdir()) == [fresh]


def test_uploads_that_fit_alone_do_not_pass_the_budget_together(folder):
    tensors, x = TensorStore(folder), X.repeat(20_000)  # 480 kB
    kept = [tensors.put({"x": x + n})["x"] for n in range(2)]
    with pytest.raises(StoreFull):
        tensors.put({"x": x + 2})
    assert tensors.ids() == sorted(kept)
