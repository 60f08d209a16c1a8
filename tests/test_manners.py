"""As a guest in somebody's program, nearkin changes no global setting and uses no network."""

from pathlib import Path

from publishers import skip_without_the_hub
from toy import python

import nearkin
from nearkin.pretrained.deep.loading import load_network
from nearkin.pretrained.hub import Repository
from nearkin.pretrained.presets import TEXT

STORED = Path(__file__).parent / "formats/1"
NO_NETWORK = """
import os, sys
def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments, file=sys.stderr)
        os._exit(1)
sys.addaudithook(guard)
"""


def test_importing_and_verifying_change_no_setting_and_open_no_connection(tmp_path):
    program = f"""{NO_NETWORK}
import gc, logging, random, signal, warnings
import numpy, PIL.Image
def settings():
    return dict(os.environ), [
        logging.root.level, [*logging.root.handlers], logging.getLogger("nearkin").level, [*warnings.filters],
        signal.getsignal(signal.SIGINT), sys.getrecursionlimit(), sys.excepthook, gc.get_threshold(), random.getstate(),
        numpy.geterr(), numpy.get_printoptions(), numpy.random.get_state()[2], PIL.Image.MAX_IMAGE_PIXELS,
    ]
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
before = settings()
from nearkin import Gallery, Model, evaluate, import_onnx, load, metrics
assert settings() == before
with Gallery({str(tmp_path)!r}, {str(STORED / "drawing-model")!r}) as gallery:
    gallery.enroll("ann", {str(STORED / "probe.png")!r})
    assert gallery.identify({str(STORED / "probe.png")!r})
assert settings()[1] == before[1]
print(dict(settings()[0].items() ^ before[0].items()), "torch" in sys.modules)
"""
    assert python(program) == "{'ORT_DISABLE_TELEMETRY': '1'} False\n"


def test_only_the_first_use_of_a_model_reaches_the_hub():
    skip_without_the_hub(TEXT)
    dims = [nearkin.load("text").dim, *(load_network(Repository.named(name)).dim for name in (TEXT, "resnet18"))]
    program = f"""{NO_NETWORK}
import nearkin
os.environ.pop("OMP_WAIT_POLICY")
from nearkin.pretrained.deep.loading import Repository, load_network
assert "OMP_WAIT_POLICY" not in os.environ
print([nearkin.load("text").dim, *(load_network(Repository.named(name)).dim for name in ({TEXT!r}, "resnet18"))])
"""
    assert python(program).strip() == str(dims)
