"""A whole `nearkin verify` process, beside a process that only imports torch."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import parser, race, row

import nearkin
from nearkin.workflows.signatures import write_signatures


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


if __name__ == "__main__":
    parser(__doc__, needs_data=False).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = write_signatures(folder / "data", range(400), 3)
        with nearkin.Gallery(folder / "gallery", nearkin.train(data, folder / "model", steps=100)) as gallery:
            gallery.enroll_from(data)
        probe = data / "writer000" / "0.png"
        commands = {
            "import torch": python("-c", "import torch"),
            "nearkin verify": python("-m", "nearkin", "verify", folder / "gallery", "writer000", probe),
            "nearkin identify": python("-m", "nearkin", "identify", folder / "gallery", probe),
            "nearkin --help": python("-m", "nearkin", "--help"),
        }
        times = race(*commands.values(), rounds=7)
    row("process", "seconds", "share of importing torch")
    for command, time in zip(commands, times, strict=True):
        row(command, f"{time:.2f}", f"{time / times[0]:.2f}")
