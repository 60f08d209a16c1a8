"""Backups that are killed, and backups that are put back under a gallery that is open."""

import shutil
import subprocess
import sys

import pytest
from serving import served
from toy import clusters, stored_bytes, vector_model

from nearkin import Gallery
from nearkin.errors import StoreError

MODEL = vector_model()
VECTORS, _ = clusters(80, 1)

KILLED_BACKUP = """
import os, pathlib, sys, nearkin
pathlib.Path.replace = lambda *_: os._exit(9)
nearkin.Gallery(sys.argv[1]).backup(sys.argv[2])
"""


@pytest.fixture
def gallery(tmp_path, early_index):
    with Gallery(tmp_path / "g", MODEL) as gallery:
        names = ["Quentin", *map(str, range(1, 60))]
        gallery.enroll_many(names, VECTORS[:60], metadata={"era": "old"})
        yield gallery


@pytest.mark.parametrize("killed_by", ["this version", "an earlier one, which repeated it"])
def test_a_killed_backup_leaves_nothing_that_outlasts_forget(gallery, tmp_path, killed_by):
    copy = tmp_path / "copy"
    assert subprocess.run([sys.executable, "-c", KILLED_BACKUP, gallery.path, copy]).returncode == 9
    (leftover,) = copy.iterdir()
    content = leftover.read_bytes()
    gallery.backup(copy)
    assert not leftover.exists()
    with Gallery(copy) as opened:
        if killed_by != "this version":
            leftover.write_bytes(content)
        opened.forget("Quentin")
        assert b"Quentin" not in stored_bytes(copy)


def by_moving(backup, folder):
    folder.rename(folder.with_name("aside"))
    backup.rename(folder)


def by_deleting_and_copying(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def by_overwriting(backup, folder):
    shutil.copyfile(backup / "gallery.db", folder / "gallery.db")


RESTORES = pytest.mark.parametrize("restore", [by_moving, by_deleting_and_copying, by_overwriting])


@RESTORES
def test_a_running_service_follows_a_restore(gallery, tmp_path, cli, restore):
    gallery.backup(tmp_path / "backup")
    with served(gallery) as client:

        def named(row):
            return client.post("/v1/identify", json={"item": VECTORS[row].tolist(), "threshold": 0.01}).json()[
                "identity"
            ]

        client.delete("/v1/identities/1")
        assert (named(0), named(1)) == ("Quentin", None)
        restore(tmp_path / "backup", gallery.path)
        cli("forget", gallery.path, "Quentin")
        verified = client.post("/v1/identities/Quentin/verify", json={"item": VECTORS[0].tolist()})
        assert (verified.status_code, named(0), named(1)) == (404, None, "1")
        client.delete("/v1/identities/2")
    assert cli("list", gallery.path, "2").status == 2
    assert b"Quentin" not in stored_bytes(gallery.path)


@RESTORES
@pytest.mark.parametrize("writes_after", [0, 1, 3])
def test_nothing_that_was_read_before_a_restore_is_trusted(gallery, tmp_path, restore, writes_after):
    gallery.backup(tmp_path / "backup")
    gallery.enroll("lost", VECTORS[60], metadata={"era": "lost"})
    gallery.calibrate(clusters(100, 2, seed=3), far=0.002)
    assert gallery.search(VECTORS[0], where={"era": "lost"}).identities.tolist() == [["lost"]]
    assert gallery.identities(after="a", limit=5) == ["lost"]
    restore(tmp_path / "backup", gallery.path)
    new = [f"new{number}" for number in range(writes_after)]
    with Gallery(gallery.path) as other:
        other.calibrate(clusters(100, 2, seed=3), far=0.003)
        for number, name in enumerate(new):
            other.enroll(name, VECTORS[61 + number], metadata={"era": "new"})
    assert gallery.search(VECTORS[0], where={"era": "lost"}).identities.size == 0
    assert sorted(gallery.search(VECTORS[0], where={"era": "new"}).identities[0]) == new
    assert (gallery.identities(after="a", limit=5), gallery.default_rates()[0]) == (new, 0.003)


def test_a_gallery_that_is_gone_for_a_moment_answers_nothing_and_creates_nothing(gallery, tmp_path):
    (gallery.path / "gallery.db").rename(tmp_path / "aside.db")
    with pytest.raises(StoreError):
        gallery.verify("Quentin", VECTORS[0])
    assert not (gallery.path / "gallery.db").exists()
    (tmp_path / "aside.db").rename(gallery.path / "gallery.db")
    assert gallery.verify("Quentin", VECTORS[0])
