"""LMNN beside mlpack and metric-learn: 3-nearest-neighbour accuracy on held-out rows, and time to fit.

metric-learn needs scikit-learn below 1.6, so it runs in the interpreter that --metric-learn names.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, race, row, seconds
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from nearkin.linear import LMNN

PEER = """
import sys, time, numpy as np, {module}
X, y = np.load(sys.argv[1]).values()
started = time.perf_counter()
L = {fit}
np.savez(sys.argv[1], L=L, seconds=time.perf_counter() - started)
"""
# mlpack's default optimiser is more than ten times slower than this one.
MLPACK = "mlpack.lmnn(input_=X, labels=y, k=3, seed=1, optimizer='lbfgs', update_interval=10)['output']"
METRIC_LEARN = "metric_learn.LMNN(n_neighbors=3).fit(X, y).components_"
PATIENCE = 120


def data_sets(data):
    """A name, rows, labels, and whether metric-learn ends in minutes."""
    letter = pd.read_csv(data / "tables/letter.csv")
    X, y = letter.drop(columns="label").to_numpy(float), pd.factorize(letter["label"])[0]
    yield "digits", *load_digits(return_X_y=True), True
    yield "letter, 5,000 rows", X[:5000], y[:5000], True
    yield "letter, all", X, y, False
    yield (
        "synthetic, 4,000 x 600",
        *make_classification(4000, 600, n_informative=20, n_classes=10, class_sep=2, random_state=0),
        False,
    )


def peer(python, fit, X, y):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "job.npz"), X=X, y=y)
        program = PEER.format(module=fit.partition(".")[0], fit=fit)
        subprocess.run([python, "-c", program, file], check=True, timeout=PATIENCE)
        with np.load(file) as result:
            return result["L"], float(result["seconds"])


def compare(name, rows, labels, metric_learn):
    X, new, y, truth = train_test_split(rows, labels, test_size=0.3, stratify=labels, random_state=0)

    def accuracy(L):
        return f"{KNeighborsClassifier(3).fit(X @ L.T, y).score(new @ L.T, truth):.1%}"

    def cell(python, fit):
        try:
            L, theirs = peer(python, fit, X, y)
        except subprocess.TimeoutExpired:
            return f"stopped after {PATIENCE} s"
        return f"{accuracy(L)}, {theirs:.1f} s ({theirs / ours:.0f} times)"

    lmnn = LMNN(3)
    (ours,) = race(lambda: lmnn.fit(X, y), rounds=3)
    peers = cell(sys.executable, MLPACK), cell(metric_learn, METRIC_LEARN) if metric_learn else "not run"
    row(name, accuracy(np.eye(X.shape[1])), f"{accuracy(lmnn.components_)}, {ours:.2f} s", *peers)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--metric-learn", metavar="PYTHON")
    arguments.add_argument("--only", default="", help="run the data sets whose name contains this")
    options = arguments.parse_args()
    first = seconds(lambda: LMNN().fit(np.eye(4), [0, 0, 1, 1]))
    print(f"The first fit, which compiles or loads the compiled code: {first:.1f} s")
    row("data", "plain", "nearkin", "mlpack", "metric-learn")
    for name, rows, labels, small in data_sets(options.data):
        if options.only in name:
            compare(name, rows, labels, small and options.metric_learn)
