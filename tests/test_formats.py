"""What a release stored must open, whole, in every later one. Never write these folders again."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import nearkin

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_a_table_model_gives_the_same_vectors(folder):
    stored = expected(folder)["table"]
    model = nearkin.load(folder / "table-model")
    assert model.embed(stored["row"])[0] == pytest.approx(stored["vector"], abs=1e-4)
    assert model.calibration.threshold() == stored["threshold"]


def test_a_gallery_and_its_model_give_the_same_answers(folder):
    stored, probe = expected(folder)["drawing"], Image.open(folder / "probe.png")
    with nearkin.Gallery(folder / "gallery", folder / "drawing-model") as gallery:
        assert gallery.model.embed(probe)[0] == pytest.approx(stored["vector"], abs=1e-3)
        assert [[each.identity, each.metadata] for each in gallery.list()] == stored["entries"]
        assert vars(gallery.verify("Åsa", probe)) == pytest.approx(stored["decision"], abs=1e-3)
        assert gallery.identify(probe).threshold == pytest.approx(stored["identify"], abs=1e-3)


def test_a_text_model_keeps_its_tokenizer_and_its_head(folder):
    stored, model = expected(folder)["text"], nearkin.load(folder / "text-model")
    assert model.embed(stored["text"])[0] @ stored["vector"] > 0.99  # 8 bits round differently on other processors
    assert model.calibration.threshold() == stored["threshold"]
