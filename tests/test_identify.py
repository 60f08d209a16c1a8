import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import betaincinv
from toy import clusters, vector_model

from nearkin import Gallery, NearkinError
from nearkin.metrics.openset import fpir_cutoff

MODEL = vector_model(60, dim=32, noise=0.35)


def people(count, seed, each=1):
    return clusters(count, each, dim=32, noise=0.35, seed=seed)


@pytest.mark.parametrize("size", [3, 100, 1500])
def test_fpir_holds_as_the_gallery_grows(tmp_path, size):
    named, stated, right = [], [], []
    for seed in range(6):
        vectors, labels = people(size, seed, each=2)
        with Gallery(tmp_path / str(seed), MODEL) as gallery:
            gallery.enroll_many(labels[::2], vectors[::2])
            results = [gallery.identify(stranger) for stranger in people(400, 100 + seed)[0]]
            named += map(bool, results)
            stated.append(results[0].fpir)
            right += [
                gallery.identify(vectors[row]).identity == str(labels[row]) for row in range(1, min(2 * size, 60), 2)
            ]
            assert results[0].threshold <= gallery.verify(results[0].candidates[0].identity, vectors[0]).threshold
    assert stated == pytest.approx([max(0.01, min(size * MODEL.calibration.floor, 6 / size))] * 6)
    assert np.mean(named) <= stated[0]
    assert np.mean(right) > 0.9


def test_strangers_lower_the_floor(tmp_path, caplog):
    with Gallery(tmp_path, MODEL) as gallery:
        vectors, labels = people(100, 0)
        gallery.enroll_many([f"enrolled {label}" for label in labels], vectors)
        with pytest.raises(NearkinError, match="no fpir below 0.06.*300 identities"):
            gallery.identify(vectors[0], fpir=0.01)
        gallery.calibrate(people(600, 1, each=2))
        assert "600 strangers" in caplog.text
        results = [gallery.identify(stranger) for stranger in people(1500, 2)[0]]
        assert results[0].fpir == 0.01
        assert np.mean([bool(each) for each in results]) <= 0.01
        assert gallery.identify(vectors[0]).identity == "enrolled 0"


def test_the_threshold_tightens_when_the_gallery_grows_behind_a_cache(tmp_path):
    vectors, labels = people(4000, 0)
    with Gallery(tmp_path, MODEL) as gallery, Gallery(tmp_path) as other:
        gallery.enroll_many(labels[:200], vectors[:200])
        before = gallery.identify(vectors[0], fpir=0.05).threshold
        other.enroll_many(labels[200:], vectors[200:])
        assert gallery.identify(vectors[0], fpir=0.05).threshold < before - 0.03


def test_one_person_under_two_names_is_pointed_out(tmp_path):
    vectors, labels = people(30, 0)
    with Gallery(tmp_path, MODEL) as gallery:
        assert gallery.enroll_many(labels, vectors).doubles == []
        result = gallery.enroll_many(["alias"], vectors[7:8] + 0.01)
        assert [(each.a, each.b) for each in result.doubles] == [("7", "alias")]
        assert [each.b for each in gallery.info()["doubles"]] == ["alias"]


def test_an_empty_gallery_knows_nobody(tmp_path):
    with Gallery(tmp_path, MODEL) as gallery:
        assert not gallery.identify(np.ones(32))
        assert gallery.search(np.ones(32)).identities.shape == (1, 0)


def test_a_stranger_who_enrols_is_a_stranger_no_more(tmp_path):
    vectors, labels = people(400, 0, each=2)
    with Gallery(tmp_path, MODEL) as gallery:
        gallery.calibrate((vectors, labels))
        gallery.enroll_many(labels[1:40:2], vectors[1:40:2])
        assert gallery.info()["strangers"] == 380
        assert np.mean([gallery.identify(vectors[row]).identity == str(labels[row]) for row in range(0, 40, 2)]) > 0.9
        stored = (tmp_path / "gallery.db").read_bytes()
        assert [MODEL.embed(vectors[row]).tobytes() in stored for row in (0, 40)] == [False, True]


@given(st.integers(30, 6_000), st.floats(0, 1))
def test_the_cutoff_is_that_of_the_beta_bound(count, share):
    fpir, ranks = (3 / count) ** share * 0.999 ** (1 - share), np.arange(1, count + 1)
    rank = max(1, np.sum(betaincinv(ranks, count + 1 - ranks, 0.95) <= fpir))
    assert fpir_cutoff(ranks, fpir, mutual=False) == rank
