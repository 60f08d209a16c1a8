"""Every job that the base install promises, as a user would do it. `.ci/install` runs this in a clean environment.

It imports only what the base install brings. To run some of the jobs, give their names.
"""

import contextlib
import csv
import importlib.util
import json
import os
import runpy
import secrets
import subprocess
import sys
import tempfile
import time
import zipfile
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import docx
import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.figure import Figure

import nearkin
from nearkin.workflows.signatures import sign, write_signatures

ROOT = Path(__file__).resolve().parents[1]
STORED = ROOT / "tests/formats/0bcb08e"
# How far an 8-bit vector may move on another processor. docs/pretrained.md has the measurements.
MAX_8_BIT_DRIFT = 0.1


def run(*arguments, status=0):
    """Run a command, check its exit status, and return the JSON that it prints."""
    done = subprocess.run(["nearkin", *map(str, arguments), "--json"], capture_output=True, text=True)
    assert done.returncode == status, f"{arguments} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return json.loads(done.stdout)


def stored_answers(kind):
    return json.loads((STORED / kind / "expected.json").read_text())["answers"]


def check_report(path, *contents):
    page = Path(path).read_text("utf-8")
    for content in contents:
        assert content in page, f"{path} lacks {content!r}"


def write_xlsx(path, rows):
    """The smallest workbook that can be read, since the base install has no library that writes one."""
    schemas = "http://schemas.openxmlformats.org"
    links = f"{schemas}/officeDocument/2006/relationships"
    main = f'xmlns="{schemas}/spreadsheetml/2006/main" xmlns:r="{links}"'

    def cell(value, place):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def link(sort, target):
        entry = f'<Relationship Id="first" Type="{links}/{sort}" Target="{target}"/>'
        return f'<Relationships xmlns="{schemas}/package/2006/relationships">{entry}</Relationships>'

    data = ""
    for number, row in enumerate(rows, 1):
        cells = "".join(cell(value, f"{chr(ord('A') + column)}{number}") for column, value in enumerate(row))
        data += f'<row r="{number}">{cells}</row>'
    sheet = '<sheet name="Parts" sheetId="1" r:id="first"/>'
    with zipfile.ZipFile(path, "w") as workbook:
        workbook.writestr("_rels/.rels", link("officeDocument", "xl/workbook.xml"))
        workbook.writestr("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/sheet1.xml"))
        workbook.writestr("xl/workbook.xml", f"<workbook {main}><sheets>{sheet}</sheets></workbook>")
        workbook.writestr("xl/worksheets/sheet1.xml", f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>")


def without_torch():
    assert importlib.util.find_spec("torch") is None, "the base install brought torch"
    assert "[train]" in subprocess.run(["nearkin", "demo"], capture_output=True, text=True).stderr


def tables():
    rng, header = np.random.default_rng(0), ["label", *"abcdef"]
    parts = enumerate(rng.normal(size=(160, 6)))
    rows = [[f"part{number}", *rng.normal(centre, 0.05).tolist()] for number, centre in parts for _ in range(4)]
    pq.write_table(pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows[:600]]), "train.parquet")
    write_xlsx("new.xlsx", [header, *rows[600:]])
    with open("probe.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, rows[600]])

    run("train", "train.parquet", "-o", "model", "--steps", 1)
    check_report("model.report.html", "<svg")
    assert run("enroll", "parts", "--from", "new.xlsx", "--model", "model")["added"] == 40
    assert run("verify", "parts", "part150", "probe.csv")["accepted"]
    assert not run("verify", "parts", "part151", "probe.csv", status=1)["accepted"]
    run("embed", "model", "new.xlsx", "-o", "vectors.parquet")
    assert pq.read_table("vectors.parquet")["identity"].to_pylist() == [row[0] for row in rows[600:]]


def texts():
    for name, test in runpy.run_path(str(ROOT / "tests/test_token_ids.py")).items():
        if name.startswith("test_"):
            test()
    model = nearkin.load(STORED / "text/model")
    for answer in stored_answers("text"):
        assert np.linalg.norm(model.embed(answer["probe"])[0] - answer["vector"]) < MAX_8_BIT_DRIFT


def text_preset():
    try:
        nearkin.load("text")
    except nearkin.NearkinError as error:
        if "from the Hugging Face hub" not in str(error):
            raise
        print(f"The text preset is skipped. {error}")
        return
    Path("faq.csv").write_text("label,text\ncard,My card has not arrived.\npin,How do I change my PIN?\n")
    run("enroll", "faq", "--from", "faq.csv", "--model", "text")
    found = run("search", "faq", "Still waiting for the card", "I want a new PIN", "--text", "-k", 1)
    assert found["identities"] == [["card"], ["pin"]], found


def faces():
    sample = STORED / "face"
    spec = json.loads((sample / "model/model.json").read_text())["preparation"]
    spec |= {"kind": "face", "detector": str(sample / "model/detector.onnx"), "threshold": 0.3}
    Path("spec.json").write_text(json.dumps(spec))
    run("import", sample / "model/encoder.onnx", "--spec", "spec.json", "-o", "model")
    for answer in stored_answers("face"):
        vector = nearkin.load("model").embed(sample / answer["probe"]["file"])[0]
        assert np.linalg.norm(vector - answer["vector"]) < 0.01

    run("enroll", "gate", "ann", sample / "genuine.png", "--model", "model", "--expires", "24h")
    assert run("verify", "gate", "ann", sample / "genuine.png")["accepted"]
    assert not run("verify", "gate", "ann", sample / "stranger.jpg", status=1)["accepted"]
    run("forget", "gate", "ann")
    assert run("info", "gate")["templates"] == 0


def signatures():
    for writer, folder in enumerate(sorted(write_signatures(Path("writers"), range(700, 730), 4).iterdir()), 700):
        (folder / "forged").mkdir()
        for attempt in range(3):
            sign(writer, attempt, seed=1).save(folder / f"forged/{attempt}.png")
    run("calibrate", STORED / "signature/model", "writers", "-o", "model", "--far", 0.1)
    assert run("evaluate", "model", "writers", "--report", "report.html")["precision_at_1"] > 0.2  # chance is 0.03
    check_report("report.html", "<svg", "data:image/")

    reference = "writers/writer700/0.png"
    run("enroll", "bank", "ann", reference, "--model", "model")
    assert run("verify", "bank", "ann", reference)["threat"] == "skilled"
    assert not run("verify", "bank", "ann", "writers/writer700/forged/0.png", status=1)["accepted"]


def drawings():
    sample = STORED / "drawing"
    run("enroll", "writers", "ann", sample / "genuine.png", "--model", sample / "model")
    assert run("identify", "writers", sample / "genuine.png")["identity"] == "ann"
    assert run("identify", "writers", sample / "stranger.jpg", status=1)["identity"] is None


def copied_code():
    Path("class").mkdir()
    for path in (ROOT / "examples").glob("*.py"):
        Path("class", path.name).write_bytes(path.read_bytes())
    Path("class/copy.py").write_bytes(b"# My own work.\n" + Path("class/blobs.py").read_bytes())
    first = run("pairs", "class", "--report", "pairs.html")["pairs"][0]
    assert {first["a"], first["b"]} == {"blobs.py", "copy.py"}, first
    check_report("pairs.html", "copy.py", "<mark>")


def copied_essays():
    Path("essays").mkdir()
    letters = np.random.default_rng(0).choice(list("abdeghiklmnoprstu"), (3, 15, 8, 6))
    essays = ["\n".join(" ".join(map("".join, line)) for line in essay) for essay in letters]
    Path("essays/bob.txt").write_text(essays[1])
    Path("essays/cy.md").write_text(essays[2])
    document = docx.Document()
    document.add_paragraph(essays[0])
    document.save("essays/ann.docx")
    page = Figure()
    page.text(0.05, 0.05, essays[0])
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        page.savefig("essays/dee.pdf")
    first = run("pairs", "essays")["pairs"][0]
    assert {first["a"], first["b"]} == {"ann.docx", "dee.pdf"}, first
    assert first["similarity"] > 0.9, first


def indexed_search():
    rng, count, dim = np.random.default_rng(0), 16_000, 256
    vectors = (rng.normal(size=(count, 8)) @ rng.normal(size=(8, dim))).astype(np.float32)
    with nearkin.Gallery("large", nearkin.Model.for_vectors(dim)) as gallery:
        gallery.enroll_many([f"id{number}" for number in range(count)], vectors)
        gallery.warm_up()
        assert gallery.info()["index"] == "approximate"
        queries = vectors[:50] + rng.normal(0, 0.1, (50, dim))
        found, exact = (gallery.search(queries, exact=exact).identities for exact in (False, True))
    recall = np.mean([np.isin(row, truth) for row, truth in zip(found, exact, strict=True)])
    assert recall > 0.9, recall


def service():
    sample, key = STORED / "face", secrets.token_hex(16)
    command = ["nearkin", "serve", "gate", "--model", sample / "model", "--port", "0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"NEARKIN_API_KEY": key})

    def ask(method, path, photo=None, key=key):
        headers, body = {"Authorization": f"Bearer {key}"}, None
        if photo:
            headers["Content-Type"] = "multipart/form-data; boundary=the-boundary"
            head = b'--the-boundary\r\nContent-Disposition: form-data; name="item"; filename="photo"\r\n\r\n'
            body = head + (sample / photo).read_bytes() + b"\r\n--the-boundary--\r\n"
        with contextlib.closing(HTTPConnection(address, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    try:
        address = urlsplit(next(word for word in server.stdout.readline().split() if "://" in word)).netloc
        assert ask("POST", "/v1/identities/ann/templates", "genuine.png")[1]["added"] == 1
        assert ask("POST", "/v1/identities/ann/verify", "genuine.png")[1]["accepted"]
        assert not ask("POST", "/v1/identities/ann/verify", "stranger.jpg")[1]["accepted"]
        assert ask("GET", "/v1/identities/ann", key="wrong")[0] == 401
        assert ask("DELETE", "/v1/identities/ann")[0] == 200
        assert ask("GET", "/v1/identities/ann")[0] == 404
        assert "app.js" in ask("GET", "/")[1]
        assert "/v1/search" in ask("GET", "/openapi.json")[1]["paths"]
        assert "# HELP nearkin_" in ask("GET", "/metrics")[1]
    finally:
        server.terminate()
        status = server.wait(60)
    assert status == 0


JOBS = [
    without_torch,
    tables,
    texts,
    text_preset,
    faces,
    signatures,
    drawings,
    copied_code,
    copied_essays,
    indexed_search,
    service,
]

if __name__ == "__main__":
    by_name = {job.__name__: job for job in JOBS}
    for name in sys.argv[1:] or by_name:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            by_name[name]()
        print(f"{name} took {time.monotonic() - began:.0f} s.", flush=True)
