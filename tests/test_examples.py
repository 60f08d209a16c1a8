import attention
import numpy as np
import random_vs_hard
import torch
import triplet_vs_contrastive
from torch.nn.functional import normalize, scaled_dot_product_attention


def test_hard_mining_gives_tighter_clusters(tmp_path):
    runs = [random_vs_hard.main(tmp_path / "plot.png", seed) for seed in range(4)]
    assert 1.2 < np.mean([run["hard"] / run["random"] for run in runs]) < 1.9
    assert 4.5 < np.mean([run["random"] for run in runs]) < 6.5
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_contrastive_loss_pulls_harder_and_pushes_less():
    triplet, contrastive = triplet_vs_contrastive.main().values()
    assert contrastive.within < triplet.within
    assert contrastive.between < triplet.between
    assert min(triplet.precision_at_1, contrastive.precision_at_1) > 0.9


def test_attention_is_a_softmax_over_similarities(capsys):
    q, k, v = normalize(torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0)), dim=2)
    torch.testing.assert_close(attention.attend(q, k, v)[0], scaled_dot_product_attention(q, k, v))
    attention.main()
    assert "[0.46 0.4  0.15]" in capsys.readouterr().out
