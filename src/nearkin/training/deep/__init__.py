"""The PyTorch loop. It needs the extra `train`."""

import nearkin.pretrained.deep  # noqa: F401  (checks for the extra, and sets how torch's threads wait)
