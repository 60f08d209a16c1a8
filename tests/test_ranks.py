"""Two processes under torchrun, on the loopback interface. Run as a program, this file is each of them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch
from torch.nn.parallel import DistributedDataParallel
from toy import clusters

import nearkin
from nearkin import nn

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
]
ON_CPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def gradients(make_loss, rank=None):
    """Of one process on the whole batch, or of a rank on its uneven share."""
    torch.manual_seed(0)
    network, inputs, labels = torch.nn.Linear(6, 4), torch.randn(14, 6), torch.arange(14) % 5
    torch.manual_seed(rank or 0)  # each rank's loss starts with other weights
    loss = make_loss()
    if rank is None:
        loss(network(inputs), labels).backward()
    else:
        own = slice(5) if rank == 0 else slice(5, None)
        wrapped = DistributedDataParallel(network)
        nn.AcrossRanks(loss)(wrapped(inputs[own]), labels[own]).backward()
    return [weight.grad for weight in (*network.parameters(), *loss.parameters())]


def each_rank(folder):
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    for make_loss in (nn.MultiSimilarityLoss, lambda: nn.TripletLoss(mining="hard"), lambda: nn.ArcFaceLoss(5, 4)):
        torch.testing.assert_close(gradients(make_loss, rank), gradients(make_loss))
    # The ranks stop together though only one watches the time, and all get the model or the error.
    model = nearkin.train(clusters(40, 10), folder / "model", kind="vector", loss="arcface", minutes=0.05)
    try:
        nearkin.train(folder / "absent", folder / "other")
    except nearkin.NearkinError as error:
        (folder / f"{rank}.json").write_text(json.dumps([model.fingerprint, str(error)]))
    torch.distributed.destroy_process_group()


def test_two_ranks_give_the_gradient_of_one_process_and_share_each_outcome(tmp_path):
    done = subprocess.run([*TORCHRUN, __file__, tmp_path], env=ON_CPU, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-3_000:]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    assert (first[0], "does not exist" in first[1]) == (nearkin.load(tmp_path / "model").fingerprint, True)


def test_the_command_resumes_after_a_rank_is_killed(tmp_path):
    vectors, labels = clusters(40, 10)
    pd.DataFrame(vectors).add_prefix("x").assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
    command = [
        *TORCHRUN,
        "-m",
        "nearkin",
        "train",
        "rows.csv",
        "-o",
        "model",
        "--loss",
        "triplet",
        "--steps",
        "160",
        "--json",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=ON_CPU, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if line.startswith("Step 40"))
        for child in Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split():
            if b"\0RANK=1\0" in b"\0" + Path(f"/proc/{child}/environ").read_bytes():
                os.kill(int(child), signal.SIGKILL)
        run.communicate(timeout=120)
    assert (run.returncode != 0, (tmp_path / "model").exists()) == (True, False)
    done = subprocess.run([*command, "--resume"], cwd=tmp_path, env=ON_CPU, capture_output=True, text=True, timeout=120)
    assert done.stderr.count("Going on from step") == 1, done.stderr[-3_000:]
    training = json.loads(done.stdout)["training"]
    assert (training["steps"], training["best_score"] > 0.5) == (160, True)


if __name__ == "__main__":
    each_rank(Path(sys.argv[1]))
