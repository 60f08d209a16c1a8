"""Every command, Python call and HTTP route on a small input, a usual one and ten times that. It needs Linux.

A command is timed as a whole process. A Python call is timed in a process of its own, once its libraries are loaded
and its gallery is open. Each cell has the time, and the peak memory of that process.
"""

import compileall
import csv
import http.client
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import AUTHORIZED, measured, parser, peak_megabytes, row, seconds, served
from path_inputs import SIZES, UNITS, make

import nearkin

DRAWINGS, TABLE = "../drawing-model", "../table-model"

# The command, and the Python call. `gallery` holds the rows. `scratch` is a copy of it, and `new` does not exist.
BULK = {
    "train, drawings": ("train drawings -o new --steps 50", "nearkin.train('drawings', 'new', steps=50)"),
    "train, rows": ("train rows.csv -o new --steps 50", "nearkin.train('rows.csv', 'new', steps=50)"),
    "calibrate, drawings": (f"calibrate {DRAWINGS} drawings -o new", "drawings.calibrate('drawings')"),
    "calibrate, gallery": ("calibrate scratch rows.csv", "scratch.calibrate('rows.csv')"),
    "evaluate, drawings": (
        f"evaluate {DRAWINGS} drawings --report new",
        "nearkin.evaluate(drawings, 'drawings', report='new')",
    ),
    "evaluate, rows": (f"evaluate {TABLE} rows.csv", "nearkin.evaluate(table, 'rows.csv')"),
    "embed, drawings": (f"embed {DRAWINGS} drawings -o new.npy", "drawings.embed(Path('drawings').glob('*/*'))"),
    "embed, rows": (f"embed {TABLE} rows.csv -o new.npy", "table.embed('rows.csv')"),
    "embed, rows with decimal commas": (f"embed {TABLE} commas.csv -o new.npy", "table.embed('commas.csv')"),
    "embed, texts": ("embed text texts.csv -o new.npy", "nearkin.load('text').embed(Path('texts.csv'))"),
    "embed, photos": ("embed photo photos -o new.npy", "nearkin.load('photo').embed(Path('photos').iterdir())"),
    "pairs": ("pairs programs --report new", "nearkin.pairs('programs', report='new')"),
    "enroll, drawings": (
        f"enroll new --from drawings --model {DRAWINGS}",
        "nearkin.Gallery('new', drawings).enroll_from('drawings')",
    ),
    "enroll, rows": (
        f"enroll new --from rows.csv --model {TABLE}",
        "nearkin.Gallery('new', table).enroll_from('rows.csv')",
    ),
    "sync, rows": ("enroll scratch --from rows.csv --sync", "scratch.sync('rows.csv')"),
    "rebuild, rows": (f"rebuild scratch --model {TABLE} --from rows.csv", "scratch.rebuild(table, 'rows.csv')"),
    "backup": ("backup gallery new", "gallery.backup('new')"),
    "list, all": ("list gallery", "gallery.list()"),
}
# And the route. These are repeated, with `n` counting up.
SINGLE = {
    "import": (
        f"import {DRAWINGS}/encoder.onnx --spec ../spec.json -o new",
        f"nearkin.import_onnx('{DRAWINGS}/encoder.onnx', '../spec.json', 'new')",
        None,
    ),
    "export": (None, "nearkin.export(torch.nn.Linear(64, 8), {'kind': 'vector', 'dim': 64}, 'new')", None),
    "load": (f"info {DRAWINGS}", f"nearkin.load('{DRAWINGS}')", None),
    "compare": (f"compare {TABLE} probe.csv probe.csv", "table.compare(probe, probe)", "POST /v1/compare"),
    "enroll one": (
        "enroll scratch new{n} probe.csv",
        "scratch.enroll(f'new{n}', probe)",
        "POST /v1/identities/new{n}/templates",
    ),
    "verify": ("verify gallery part0 probe.csv", "gallery.verify('part0', probe)", "POST /v1/identities/part0/verify"),
    "verify, drawing": (
        "verify drawing-gallery writer000 probe.png",
        "drawing_gallery.verify('writer000', 'probe.png')",
        None,
    ),
    "identify": ("identify gallery probe.csv", "gallery.identify(probe)", "POST /v1/identify"),
    "search": ("search gallery probe.csv", "gallery.search(probe).metadata", "POST /v1/search"),
    "search, filtered": (
        "search gallery probe.csv --where id>=100",
        "gallery.search(probe, where={'id': {'min': 100}}).metadata",
        'POST /v1/search?where={{"id":{{"min":100}}}}',
    ),
    "list one": ("list gallery part0", "gallery.list('part0')", "GET /v1/identities/part0"),
    "list a page": (None, "gallery.list(after='part1', limit=100)", "GET /v1/identities?after=part1"),
    "forget": ("forget scratch part{n}", "scratch.forget(f'part{n}')", "DELETE /v1/identities/part{n}"),
    "info": ("info gallery", "gallery.info()", "GET /v1/info"),
    "help; health": ("--help", None, "GET /healthz"),
    "metrics": (None, None, "GET /metrics"),
    "openapi": (None, None, "GET /openapi.json"),
    "page": (None, None, "GET /"),
}
# What any program must spend on the same input.
FLOORS = {
    "floor: decoding the drawings": "[Image.open(file).load() is None for file in Path('drawings').glob('*/*')]",
    "floor: pandas reading the rows": "pandas.read_csv('rows.csv')",
}
_SETUP = {
    r"drawings[.,)]": f"drawings = nearkin.load('{DRAWINGS}')",
    "table": f"table = nearkin.load('{TABLE}')",
    r"gallery\.": "gallery = nearkin.Gallery('gallery'); drawing_gallery = nearkin.Gallery('drawing-gallery')",
    "scratch": "scratch = nearkin.Gallery('scratch')",
    "train": "import nearkin.training.deep.network, nearkin.report.plots",
    "torch": "import torch",
    "pandas": "import pandas",
    "Image": "from PIL import Image",
}


def probe():
    with open("probe.csv", encoding="utf-8") as file:
        return next(csv.DictReader(file))


def median_seconds(job):
    """Of up to 30 runs in 2 s, after one that loads what is needed."""
    numbers, times = itertools.count(), []
    job(next(numbers))
    while len(times) < 30 and sum(times) < 2:
        times.append(seconds(lambda: job(next(numbers))))
    return statistics.median(times)


def call_here(call, repeated):
    names = {"nearkin": nearkin, "Path": Path, "probe": probe()}
    for pattern, statement in _SETUP.items():
        if re.search(pattern, call):
            exec(statement, names)
    job = eval(f"lambda n=0: {call}", names)
    print(json.dumps([median_seconds(job) if repeated else seconds(job), peak_megabytes()]))


def as_call(call, repeated):
    command = [sys.executable, __file__, "--call", call, *["--repeated"] * repeated]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def as_command(command, repeated):
    runs = [measured("nearkin", *command.format(n=n).split(), statuses=(0, 1)) for n in range(3 if repeated else 1)]
    return min(runs)


def as_route(route, _):
    method, path = route.split()
    body = json.dumps({"items": [probe()] * (2 if "compare" in path else 1)}).encode() if method == "POST" else None
    with served("scratch") as (process, port):
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def ask(n):
            connection.request(method, path.format(n=n), body, AUTHORIZED | {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer

        return median_seconds(ask), peak_megabytes(process.pid)


def until_listening(*_):
    began = perf_counter()
    with served("scratch") as (process, _port):
        return perf_counter() - began, peak_megabytes(process.pid)


def cell(measure, what, repeated, folder):
    os.chdir(folder)
    shutil.copytree("gallery", "scratch")
    try:
        time, memory = measure(what, repeated)
    finally:
        for leftover in (*Path().glob("new*"), Path("scratch")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    return time, f"{f'{time:.3g} s' if time >= 0.1 else f'{1000 * time:.2g} ms'}, {memory:.0f} MB"


def main(root, options):
    compileall.compile_dir(Path(nearkin.__file__).parent, quiet=1)  # as pip does, but not for an editable install
    folders = [make(root, size) for size in options.sizes]
    row(
        "inputs", "", *(", ".join(f"{n * SIZES[size]:,} {name}" for name, n in UNITS.items()) for size in options.sizes)
    )
    for name, ways in (BULK | SINGLE | {name: (None, call) for name, call in FLOORS.items()}).items():
        for measure, what in zip((as_command, as_call, as_route), ways, strict=False):
            way = measure.__name__.removeprefix("as_")
            if what and way in options.ways and (not options.jobs or name.startswith(tuple(options.jobs))):
                times, texts = zip(*(cell(measure, what, name in SINGLE, folder) for folder in folders), strict=True)
                row(name, way, *texts, *[f"{times[-1] / times[-2]:.1f} times"] if len(times) > 1 else ())
    if not options.jobs:
        row(
            "serve, until it listens", "command", *(cell(until_listening, None, False, folder)[1] for folder in folders)
        )
        row("demo", "command", cell(as_command, "demo", False, folders[0])[1])


if __name__ == "__main__":
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("jobs", nargs="*", help="only those whose names start like this")
    arguments.add_argument("--sizes", nargs="+", choices=SIZES, default=[*SIZES])
    arguments.add_argument("--ways", nargs="+", default=["command", "call", "route"])
    arguments.add_argument("--keep", type=Path, help="a folder in which to keep the inputs for the next run")
    arguments.add_argument("--call", help="for its own use")
    arguments.add_argument("--repeated", action="store_true", help="for its own use")
    given = arguments.parse_args()
    if given.call:
        call_here(given.call, given.repeated)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main((given.keep or Path(scratch)).absolute(), given)
