"""What Python's users expect of any library: `len`, `in`, reprs and DataFrames."""

import sys

import pandas as pd
import pytest
from programs import program, write
from publishers import WORDS
from toy import clusters, vector_model

import nearkin
from nearkin import Gallery, NearkinError

MODEL = vector_model(noise=0.15)
VECTORS, _ = clusters(3, 2, noise=0.15)
LONG_ID = 2**60 + 1


@pytest.fixture
def gallery(place):
    with Gallery(place, MODEL) as gallery:
        metadata = [{"price": 9, "name": "Cup", "id": LONG_ID}, {"price": 12, "tags": ["a", "b"]}, None]
        gallery.enroll_many(["cup", "cup", "jug"], VECTORS[:3], metadata=metadata)
        yield gallery


def test_a_gallery_is_a_collection_of_its_living_identities(gallery, clock):
    gallery.enroll("mug", VECTORS[4], expires="1h")
    assert (len(gallery), [*gallery], "mug" in gallery, "pot" in gallery) == (3, ["cup", "jug", "mug"], True, False)
    clock.now += 4_000
    assert (len(gallery), "mug" in gallery) == (2, False)
    gallery.forget(*gallery)
    assert (len(gallery), bool(gallery)) == (0, True)


def test_reprs_say_what_matters_and_never_fail(gallery):
    found = gallery.search(VECTORS[2], 1)
    assert repr(gallery).endswith("kind='vector', templates=3)")
    assert "identities=[['jug']]" in repr(found)
    gallery.close()
    assert repr(gallery) == f"Gallery({str(gallery.path)!r})"


def test_hits_as_a_table(gallery):
    found = gallery.search(VECTORS[[0, 2]], 2)
    table = found.to_pandas()
    assert table[["probe", "rank"]].to_numpy().tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
    assert (table.identity.tolist(), table.distance.tolist()) == ([*found.identities.flat], [*found.distances.flat])
    assert table.loc[0, ["price", "metadata.name", "id"]].tolist() == [9, "Cup", LONG_ID]
    assert (table.tags[1], pd.isna(table.price[2])) == (["a", "b"], True)
    nothing = gallery.search(VECTORS[0], where={"price": 1}).to_pandas()
    assert (len(nothing), [*nothing]) == (0, ["probe", "rank", "identity", "distance", "name"])


def test_candidates_templates_and_pairs_as_tables(gallery, tmp_path):
    candidates = gallery.identify(VECTORS[3]).to_pandas()
    assert candidates[["identity", "named"]].to_numpy().tolist() == [["jug", True], ["cup", False]]
    assert gallery.list().to_pandas().groupby("identity").price.sum().to_dict() == {"cup": 21, "jug": 0}
    folder = write(tmp_path / "class", {"a.py": program(1), "b.py": program(2), "c.py": program(1)})
    assert nearkin.pairs(folder).to_pandas().loc[0, ["a", "b"]].tolist() == ["a.py", "c.py"]


def test_without_pandas_a_table_says_what_to_install(gallery, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(NearkinError, match="pip install pandas"):
        gallery.list().to_pandas()


def test_train_reads_data_with_the_commands_options(text_model, tmp_path):
    words = WORDS[:4]
    rows = [{"topic": word, "body": f"{word} " * (1 + row), "note": "none"} for word in words for row in range(12)]
    model = nearkin.train(
        pd.DataFrame(rows), tmp_path / "m", base=text_model, steps=1, label="topic", item="body", split="sample"
    )
    assert model.training["identities"] == 4
