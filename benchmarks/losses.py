"""Forward and backward with mining, beside pytorch-metric-learning: 128 dimensions, 4 items an identity."""

import torch
from common import parser, race, row
from pytorch_metric_learning import losses, miners

from nearkin import nn

DIM, CLASSES = 128, 10_000


def contenders():
    """A name, our loss, the peer's, and the peer's miner."""
    triplet = losses.TripletMarginLoss(0.2)
    yield "triplet, all", nn.TripletLoss(0.2), triplet, None
    yield (
        "triplet, semi-hard",
        nn.TripletLoss(0.2, "semihard"),
        triplet,
        miners.TripletMarginMiner(0.2, "semihard"),
    )
    yield "triplet, hard", nn.TripletLoss(0.2, "hard"), triplet, miners.BatchHardMiner()
    yield "NT-Xent", nn.NTXentLoss(), losses.NTXentLoss(), None
    yield "multi-similarity", nn.MultiSimilarityLoss(), losses.MultiSimilarityLoss(), None
    yield "circle", nn.CircleLoss(), losses.CircleLoss(), None
    yield "contrastive", nn.ContrastiveLoss(), losses.ContrastiveLoss(), None
    yield "SupCon", nn.SupConLoss(), losses.SupConLoss(), None
    yield "ArcFace, 10,000 classes", nn.ArcFaceLoss(CLASSES, DIM), losses.ArcFaceLoss(CLASSES, DIM), None


def step(loss, miner, batch, device):
    torch.manual_seed(0)
    x, labels = (
        torch.randn(batch, DIM, device=device, requires_grad=True),
        torch.arange(batch, device=device) // 4,
    )
    loss.to(device)

    def run():
        x.grad = None
        loss.zero_grad()
        (loss(x, labels, miner(x, labels)) if miner else loss(x, labels)).backward()
        if device == "cuda":
            torch.cuda.synchronize()

    return run


if __name__ == "__main__":
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    arguments.add_argument("--threads", type=int, default=1)
    arguments.add_argument("--batches", type=int, nargs="+", default=[256, 1024])
    arguments.add_argument("--only", default="", help="run the losses whose name contains this")
    options = arguments.parse_args()
    torch.set_num_threads(options.threads)
    row("loss", "batch", "nearkin, ms", "peer, ms", "times faster")
    for name, ours, theirs, miner in contenders():
        for batch in options.batches if options.only in name else []:
            jobs = [step(ours, None, batch, options.device), step(theirs, miner, batch, options.device)]
            if name == "NT-Xent" and batch > 256:  # the peer would need tens of gigabytes
                row(name, batch, f"{1000 * race(jobs[0])[0]:.1f}", "not run", "")
                continue
            a, b = race(*jobs)
            row(name, batch, f"{1000 * a:.1f}", f"{1000 * b:.1f}", f"{b / a:.1f}")
