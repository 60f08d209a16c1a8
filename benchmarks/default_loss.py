"""Every loss for the same steps on Omniglot's background set, scored on the alphabets that training holds out."""

import tempfile

from common import parser, row

import nearkin
from nearkin.training.deep.objective import LOSSES

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=300)
    options = arguments.parse_args()
    row("loss", "held-out MAP@R")
    for loss in LOSSES:
        with tempfile.TemporaryDirectory() as folder:
            model = nearkin.train(options.data / "omniglot/background", f"{folder}/m", steps=options.steps, loss=loss)
        row(loss, f"{model.training['best_score']:.1%}")
