"""Tiny encoders with random weights, saved as their publishers' libraries save them, and data for them."""

import json
import string

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw

from nearkin import NearkinError
from nearkin.pretrained.hub import Repository

WORDS = [f"{a}{b}{c}" for a in "bdgkm" for b in "aeiou" for c in "lnrst"]
SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}


def text_encoder(folder, pooling="mean_tokens", dense=False, unpooled_prompt=None):
    from safetensors.torch import save_file
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *"[]", "sep", "café"]
    vocabulary += [mark + letter for mark in ("", "##") for letter in string.ascii_lowercase]
    BertTokenizer({word: number for number, word in enumerate(vocabulary)}, do_lower_case=True).save_pretrained(folder)
    config = BertConfig(vocab_size=len(vocabulary), max_position_embeddings=64, initializer_range=0.1, **SMALL)
    BertModel(config).save_pretrained(folder)
    steps = ["Transformer", "Pooling", *["Dense"] * dense]
    files = {
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": f"{at}_{step}" * (at > 0),
                "type": f"sentence_transformers.models.{step}",
            }
            for at, step in enumerate(steps)
        ],
        "sentence_bert_config.json": {"max_seq_length": 32, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": 48, "pooling_mode_mean_tokens": False}
        | {f"pooling_mode_{pooling}": True},
        "2_Dense/config.json": {
            "in_features": 48,
            "out_features": 20,
            "bias": True,
            "activation_function": "torch.nn.modules.activation.Tanh",
        },
    }
    if unpooled_prompt:
        files["1_Pooling/config.json"]["include_prompt"] = False
        files["config_sentence_transformers.json"] = {
            "prompts": {"query": unpooled_prompt},
            "default_prompt_name": "query",
        }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    layer = torch.nn.ModuleDict({"linear": torch.nn.Linear(48, 20)})
    save_file(layer.state_dict(), folder / "2_Dense/model.safetensors")
    return folder


def t5_encoder(folder):
    """As sentence-t5 is published: the settings of a whole T5, and the weights of its encoder alone."""
    from transformers import T5Config, T5EncoderModel, T5Tokenizer

    text_encoder(folder, dense=True, unpooled_prompt="bal: ")
    pieces = ["<pad>", "</s>", "<unk>", "▁", ":", *(f"▁{word}" for word in WORDS), *string.ascii_lowercase]
    T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained(folder)
    sizes = {"vocab_size": len(pieces), "d_model": 48, "d_kv": 24, "d_ff": 96, "num_layers": 2, "num_heads": 2}
    T5EncoderModel(T5Config(**sizes)).save_pretrained(folder)
    T5Config(**sizes, architectures=["T5EncoderModel"]).save_pretrained(folder)
    return folder


def unusual_photo_encoder(folder, family, **processing):
    """MobileViT takes BGR, EfficientNet normalises twice, and LeViT scales beyond the size that it names."""
    import transformers

    square = {"height": 64, "width": 64}
    network, usual_processing = {
        "MobileViT": (
            {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 6 + [16], "image_size": 64},
            {"size": {"shortest_edge": 72}, "crop_size": square},
        ),
        "EfficientNet": (
            {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
            {"size": square, "resample": 0},
        ),
        "Levit": (
            {"image_size": 64, "hidden_sizes": [16, 24, 32], "depths": [1] * 3, "key_dim": [4] * 3},
            {"size": {"shortest_edge": 64}, "crop_size": square},
        ),
    }[family]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**network))
    processor = getattr(transformers, f"{family}ImageProcessor")(**usual_processing | processing)
    # Without the statistics of real batches, a random network gives every picture nearly the same vector.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = None
    with torch.no_grad():
        model.train()(**processor([product(identity, 0) for identity in range(16)], return_tensors="pt"))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def photo_encoder(folder):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {name: size for name, size in SMALL.items() if name != "intermediate_size"}
    Dinov2Model(Dinov2Config(image_size=32, patch_size=8, initializer_range=0.05, **sizes)).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 37}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def timm_encoder(folder):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 48, 48)})
    save_for_hf(network, folder, safe_serialization=True)
    return folder


def questions(intents, each, seed=0):
    """An intent is three words of its own, lost among six that mean nothing."""
    rng, rows = np.random.default_rng(seed), []
    for intent in intents:
        own = np.random.default_rng(intent).choice(WORDS[20:], 4, replace=False)
        for _ in range(each):
            words = [*rng.choice(own, 3, replace=False), *rng.choice(WORDS[:20], rng.integers(4, 9))]
            rows.append({"text": " ".join(rng.permutation(words)), "intent": f"intent {intent}"})
    return pd.DataFrame(rows)


def product(identity, shot):
    """A product is two colours. Each photo has another place, size and background."""
    own, rng = np.random.default_rng(identity), np.random.default_rng([identity, shot])
    image = Image.new("RGB", (71, 50), tuple(rng.integers(90, 170, 3).tolist()))
    (x, y), reach = rng.normal((35, 25), 3), rng.uniform(14, 20)
    for share in (1, 0.6):
        box = [x - share * reach, y - share * reach, x + share * reach, y + share * reach]
        ImageDraw.Draw(image).ellipse(box, tuple(own.integers(256, size=3).tolist()))
    return image


def write_products(folder, identities, each):
    for identity in identities:
        (folder / f"product{identity}").mkdir(parents=True)
        for shot in range(each):
            product(identity, shot).save(folder / f"product{identity}" / f"{shot}.png")
    return folder


def skip_without_the_hub(name):
    try:
        Repository.named(name)
    except NearkinError as error:
        pytest.skip(str(error))
