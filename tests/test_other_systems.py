"""What Windows, macOS and an OpenTelemetry set-up do differently, imitated here."""

import fcntl
import mimetypes
import os
import sys
from pathlib import Path

import pytest
from serving import served
from toy import clusters, python, stored_bytes, vector_model

from nearkin import Gallery

MODEL = vector_model()
VECTORS = MODEL.embed(clusters(200, 1)[0])


@pytest.fixture
def mapped_files_stay(monkeypatch):
    """Windows neither deletes nor shortens a file that a process has mapped."""

    def refusing(call):
        def wrapped(path, *arguments, **options):
            if os.path.realpath(path) in Path("/proc/self/maps").read_text():
                raise PermissionError(13, "The process cannot access the file")
            return call(path, *arguments, **options)

        return wrapped

    for name in ("unlink", "truncate"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


@pytest.mark.usefixtures("early_index", "mapped_files_stay")
@pytest.mark.parametrize("then", ["the index is built anew", "the index is dropped", "a crash has left a longer file"])
def test_forget_leaves_nothing_in_index_files_that_cannot_be_deleted(tmp_path, then):
    with Gallery(tmp_path, MODEL) as writer, Gallery(tmp_path) as reader:
        writer.enroll_many(["Quentin", *range(1, 50)], VECTORS[:50])
        assert reader.search(VECTORS[0], 1).identities[0, 0] == "Quentin"
        if then == "the index is built anew":
            writer.enroll_many(range(50, 200), VECTORS[50:])
        elif then == "the index is dropped":
            writer.forget(*map(str, range(4, 50)))
        else:
            with next(tmp_path.glob("index/*.text")).open("ab") as file:
                file.write(b"Quentin\n")
        writer.forget("Quentin")
        stored = stored_bytes(tmp_path)
        assert (b"Quentin" in stored, VECTORS[0].tobytes() in stored) == (False, False)
        writer.enroll_many(range(300, 309), -VECTORS[:9])
        for gallery in (reader, writer):
            assert gallery.search([VECTORS[2], -VECTORS[8]], 1).identities.tolist() == [["2"], ["308"]]
            assert gallery.identify(VECTORS[2]).identity == "2"


def test_the_page_does_not_take_its_media_types_from_the_system(tmp_path, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".html"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("app.js")[0] == "text/plain"
    with Gallery(tmp_path, MODEL) as gallery, served(gallery) as client:
        types = [client.get(path).headers["content-type"] for path in ("/page/app.js", "/page/style.css", "/")]
    assert [each.partition(";")[0] for each in types] == ["text/javascript", "text/css", "text/html"]


def test_on_macos_writes_pass_the_drives_cache(tmp_path, monkeypatch):
    with Gallery(tmp_path / "g", MODEL) as gallery, gallery._store.transaction(write=True):
        assert gallery._store._run("PRAGMA fullfsync").fetchone() == (1,)
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    MODEL.save(tmp_path / "model")
    assert asked == [51]


def test_opentelemetry_is_told_no_name(tmp_path):
    pytest.importorskip("fastapi.telemetry")
    said = python(f"""
import fastapi, nearkin
from fastapi.testclient import TestClient
from nearkin.server import Keys, create_app
from opentelemetry import trace

class Tracer(trace.NoOpTracer):
    def start_span(self, *arguments, **options):
        print(arguments, options)
        return super().start_span("span")

class Provider(trace.TracerProvider):
    def get_tracer(self, *_, **__):
        return Tracer()

trace.set_tracer_provider(Provider())
TestClient(fastapi.FastAPI()).get("/elsewhere")
with nearkin.Gallery({str(tmp_path)!r}, nearkin.Model.for_vectors(2)) as gallery:
    TestClient(create_app(gallery, Keys("k"))).get("/v1/identities/Quentin", headers={{"Authorization": "Bearer k"}})
""")
    assert ("elsewhere" in said, "Quentin" in said) == (True, False)
