"""What a release stored must open, whole, in every later one. Never write these folders again."""

import json
import shutil
from pathlib import Path

import psycopg
import pytest
from PIL import Image

import nearkin

STORED = Path(__file__).parent / "formats"


@pytest.fixture
def folder():
    """The models of format 1."""
    return STORED / "1"


@pytest.fixture(params=["1/gallery", "2/gallery", "2/postgres-1.sql"])
def stored_gallery(request, tmp_path):
    """All hold the same templates."""
    if not request.param.endswith(".sql"):
        return shutil.copytree(STORED / request.param, tmp_path / "stored")
    url = request.getfixturevalue("database").url
    with psycopg.connect(url) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        connection.execute((STORED / request.param).read_text("utf-8"))
    return f"{url}?gallery=stored"


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_a_table_model_gives_the_same_vectors(folder):
    stored = expected(folder)["table"]
    model = nearkin.load(folder / "table-model")
    assert model.embed(stored["row"])[0] == pytest.approx(stored["vector"], abs=1e-4)
    assert model.calibration.threshold() == stored["threshold"]


def test_a_gallery_and_its_model_give_the_same_answers(folder, stored_gallery):
    stored, probe = expected(folder)["drawing"], Image.open(folder / "probe.png")
    with nearkin.Gallery(stored_gallery, folder / "drawing-model") as gallery:
        assert gallery.model.embed(probe)[0] == pytest.approx(stored["vector"], abs=1e-3)
        assert [[each.identity, each.metadata] for each in gallery.list()] == stored["entries"]
        assert gallery.search(probe, where={"branch": "Pune"}).identities.tolist() == [["Åsa", "Åsa"]]
        assert vars(gallery.verify("Åsa", probe)) == pytest.approx(stored["decision"], abs=1e-3)
        assert gallery.identify(probe).threshold == pytest.approx(stored["identify"], abs=1e-3)


def test_a_text_model_keeps_its_tokenizer_and_its_head(folder):
    stored, model = expected(folder)["text"], nearkin.load(folder / "text-model")
    assert model.embed(stored["text"])[0] @ stored["vector"] > 0.99  # 8 bits round differently on other processors
    assert model.calibration.threshold() == stored["threshold"]
