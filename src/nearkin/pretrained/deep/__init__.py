"""Publishers' networks in PyTorch, and their export. It needs the extra `train`."""

import os

from nearkin.errors import require_extra

require_extra("train", "torch", "onnxscript")
# Read when torch loads. Threads that spin while they wait make a busy machine train fifteen times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
