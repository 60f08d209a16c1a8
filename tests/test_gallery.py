import shutil
import sqlite3

import numpy as np
import pytest
from toy import clusters, rescanned, stored_bytes, vector_model

import nearkin
from nearkin import Gallery, NearkinError
from nearkin.workflows.signatures import sign

MODEL = vector_model()
VECTORS, LABELS = clusters(12, 4, noise=0.2)

in_a_folder = pytest.mark.parametrize("places", ["folder"], indirect=True)


@pytest.fixture
def gallery(place):
    with Gallery(place, MODEL) as gallery:
        gallery.enroll_many(["ann", "bo", "cy"], VECTORS[[0, 4, 8]])
        yield gallery


def test_three_are_enrolled_and_a_fourth_is_unknown(gallery):
    assert gallery.verify("ann", VECTORS[1])
    assert not gallery.verify("ann", VECTORS[5])
    assert gallery.identify(VECTORS[5]).identity == "bo"
    stranger = gallery.identify(VECTORS[12])
    assert (bool(stranger), stranger.identity, stranger.fpir, len(stranger.candidates)) == (
        False,
        None,
        0.01,
        3,
    )


def test_an_identity_is_as_far_as_its_templates_on_average(gallery):
    gallery.enroll("ann", VECTORS[1:3])
    expected = np.linalg.norm(VECTORS[:3] - VECTORS[3], axis=1).mean()
    assert gallery.verify("ann", VECTORS[3]).distance == pytest.approx(expected)
    assert gallery.identify(VECTORS[3]).distance == pytest.approx(expected)


def test_labels_and_metadata_come_back_as_they_went_in(gallery):
    names = ["Åsa", "007", "7", str(10**12), "a/b c", "'; DROP TABLE templates; --"]
    gallery.enroll_many(names, VECTORS[12:36:4], metadata={"branch": "Pune", "floor": 2})
    found = gallery.search(VECTORS[12:36:4], k=1)
    assert found.identities[:, 0].tolist() == names
    assert found.metadata[0, 0] == {"branch": "Pune", "floor": 2}


def test_enrolling_twice_adds_nothing_and_replace_starts_over(gallery):
    assert gallery.enroll("ann", VECTORS[:2]).added == 1
    gallery.enroll("ann", VECTORS[3], replace=True)
    assert gallery.list("ann")[0].templates == 1


@in_a_folder
def test_forgetting_is_all_or_none_and_leaves_no_trace(gallery):
    gallery.enroll("Quentin", VECTORS[20], metadata={"seat": "row-seventeen"})
    with pytest.raises(NearkinError, match="'nobody' is not enrolled"):
        gallery.forget("Quentin", "nobody")
    assert gallery.forget("Quentin") == 1
    stored = stored_bytes(gallery.path)
    assert MODEL.embed(VECTORS[0]).tobytes() in stored
    assert not any(trace in stored for trace in (b"Quentin", b"row-seventeen", MODEL.embed(VECTORS[20]).tobytes()))


def test_a_gallery_outlives_its_model_and_its_files(model_folder, new_writers, tmp_path):
    model, data = shutil.copytree(model_folder, tmp_path / "m"), shutil.copytree(new_writers, tmp_path / "d")
    with Gallery(tmp_path / "g", model) as gallery:
        gallery.enroll_from(data)
    shutil.rmtree(model)
    shutil.rmtree(data)
    with Gallery(tmp_path / "g") as gallery:
        assert gallery.verify("writer500", rescanned(500))
        assert gallery.search(sign(500, 2), k=1).names[0, 0] == "2.png"


def test_bulk_enrolment_lists_bad_files_and_one_identity_takes_all_or_none(model, tmp_path):
    with Gallery(tmp_path / "g", model) as gallery:
        result = gallery.enroll_many(["a", "b", "c"], [sign(1, 0), b"junk", sign(2, 0)])
        assert (result.added, [each.name for each in result.skipped]) == (2, ["item 1"])
        with pytest.raises(NearkinError, match="not an image"):
            gallery.enroll("a", [sign(1, 1), b"junk"], replace=True)
        assert [(entry.identity, entry.templates) for entry in gallery.list()] == [("a", 1), ("c", 1)]


def test_another_model_or_calibration_names_the_fix(gallery, place):
    with pytest.raises(NearkinError, match="rebuild"):
        Gallery(place, nearkin.Model.for_vectors(8))
    with pytest.raises(NearkinError, match="calibrate"):
        Gallery(place, vector_model(50))


def test_a_new_calibration_reaches_every_user_of_the_gallery(gallery, place):
    with Gallery(place) as other:
        other.calibrate(clusters(60, 3, seed=5), far=0.05)
    assert gallery.verify("ann", VECTORS[1]).far == 0.05
    with Gallery(place, MODEL) as with_the_first_model:
        assert with_the_first_model.verify("ann", VECTORS[1]).far == 0.05


def test_rebuilding_moves_every_identity_or_none(gallery):
    wider, (vectors, _) = vector_model(dim=32), clusters(4, 1, dim=32)
    gallery.enroll("ann", VECTORS[0], metadata={"seat": 1})
    with pytest.raises(NearkinError, match="missing: cy"):
        gallery.rebuild(wider, (vectors[:2], ["ann", "bo"]))
    assert gallery.verify("ann", VECTORS[1])
    assert gallery.rebuild(wider, (vectors, ["ann", "bo", "cy", "forgotten"])) == 3
    assert gallery.identify(vectors[2]).identity == "cy"
    assert gallery.list("ann")[0].metadata == [{"seat": 1}]


def test_rebuilding_refuses_a_file_that_is_now_somebody_elses(model, tmp_path):
    with Gallery(tmp_path / "g", model) as gallery:
        for writer in (1, 2):
            sign(writer, 0).save(tmp_path / "upload.png")
            gallery.enroll(str(writer), tmp_path / "upload.png")
        with pytest.raises(NearkinError, match="no longer what was enrolled"):
            gallery.rebuild(model)
        assert gallery.verify("1", sign(1, 0)).distance < 1e-3


def test_a_forgery_is_not_enrolled_by_its_path(model, tmp_path):
    (tmp_path / "Forged").mkdir()
    sign(1, 0).save(tmp_path / "Forged/1.png")
    with Gallery(tmp_path / "g", model) as gallery, pytest.raises(NearkinError, match="forgeries"):
        gallery.enroll("ann", tmp_path / "Forged/1.png")


def test_calibrating_again_neither_loosens_nor_loses_the_default(gallery, caplog):
    gallery.calibrate(clusters(100, 2), far=0.001)
    assert gallery.calibrate(clusters(120, 2)).far == 0.001
    with pytest.raises(NearkinError, match="present calibration was kept"):
        gallery.calibrate(clusters(5, 2))
    assert gallery.verify("ann", VECTORS[1]).far == 0.001
    assert gallery.calibrate(clusters(50, 2), force=True).far == pytest.approx(7.4 / 50 / 49)
    assert "The default far rises" in caplog.text


def test_another_programs_database_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "gallery.db").execute("CREATE TABLE paintings (title)").connection.close()
    before = (tmp_path / "gallery.db").read_bytes()
    with pytest.raises(NearkinError, match="another program"):
        Gallery(tmp_path)
    assert (tmp_path / "gallery.db").read_bytes() == before


@in_a_folder
def test_only_a_gallery_is_opened_as_one(gallery, tmp_path):
    with pytest.raises(NearkinError, match="no gallery"):
        Gallery(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    with pytest.raises(NearkinError, match="is not a gallery"):
        Gallery(tmp_path, MODEL)
    sqlite3.connect(gallery.path / "gallery.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(NearkinError, match="newer nearkin"):
        Gallery(gallery.path)
