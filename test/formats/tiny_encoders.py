"""Tiny random models of images and encoders of text, written by transformers and timm themselves.

As a script, it writes those that the manual names, and some data, into the working directory.
"""

import csv
import json
import random
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from tiny_models import randomized

CLASSES = ["apple", "pear", "quince"]
SIDE = 32
WORDS = ["good", "fine", "bad", "poor", "film", "the", "a", "was", "##s", ",", "cafe", "."]
VOCABULARY = len(WORDS) + 5
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
          "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "layer_norm_eps": 1e-3}
BERT = {**LAYERS, "vocab_size": VOCABULARY, "intermediate_size": 24, "max_position_embeddings": 40}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1]}
# Each has its model_type and its settings.
TEXT_MODELS = {
    "bert": ("bert", BERT),
    "roberta": ("roberta", {**BERT, "hidden_act": "gelu_new", "type_vocab_size": 1}),
    "xlm": ("xlm-roberta", {**BERT, "hidden_act": "relu"}),
    "distilbert": ("distilbert", {
        "vocab_size": VOCABULARY, "dim": 16, "hidden_dim": 24, "n_layers": 2, "n_heads": 2,
        "max_position_embeddings": 40, "dropout": 0.0, "attention_dropout": 0.0,
        "seq_classif_dropout": 0.0}),
}
# Each also has its processor and that one's settings, which all give SIDE x SIDE pixels.
BIT = (transformers.BitImageProcessorPil, {"size": {"shortest_edge": 37}, "crop_size": SIDE})
CONVNEXT = (transformers.ConvNextImageProcessorPil, {"size": {"shortest_edge": SIDE}})
IMAGE_MODELS = {
    "vit": ("vit", {**LAYERS, "intermediate_size": 24, "image_size": SIDE, "patch_size": 8,
                    "qkv_bias": False}, transformers.ViTImageProcessorPil, {"size": SIDE}),
    "dinov2": ("dinov2", {**LAYERS, "image_size": 56, "patch_size": 8}, *BIT),
    "swiglu": ("dinov2", {**LAYERS, "image_size": 24, "patch_size": 8, "use_swiglu_ffn": True},
               transformers.DeiTImageProcessorPil, {"size": 39, "crop_size": SIDE}),
    "basic": ("resnet", {**RESNET, "layer_type": "basic", "hidden_act": "hardswish"}, *CONVNEXT),
    "bottleneck": ("resnet", {**RESNET, "downsample_in_first_stage": True,
                              "downsample_in_bottleneck": True}, *CONVNEXT),
}
STAGES = {"layers": [2, 1, 1, 1], "channels": [8, 8, 16, 16]}
TIMM_VIT = {"embed_dim": 16, "depth": 2, "num_heads": 2, "img_size": SIDE}
TIMM_MODELS = {
    "resnet18": STAGES,
    "resnet14t": STAGES,
    "resnext50d_32x4d": {**STAGES, "cardinality": 2, "base_width": 16},
    "resnet50_gn": {"layers": [1, 1, 1, 1], "channels": [64, 64, 64, 64]},
    "vit_tiny_patch16_224": TIMM_VIT,
    "deit3_small_patch16_224": {**TIMM_VIT, "global_pool": "avg", "mlp_ratio": 1.5},
    "vit_base_patch16_clip_224": {**TIMM_VIT, "global_pool": "max"},
}


def write_tokenizer(folder, family="bert"):
    """BERT's, or for RoBERTa the same with the padding at 1."""
    special = ["[PAD]", "[UNK]"][::-1 if "roberta" in family else 1]
    words = [*special, "[CLS]", "[SEP]", "[MASK]", *WORDS]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    return words


def write_model(folder, name, head=None, **changes):
    """`head` ends the name of one of transformers' Auto classes; by default it classifies."""
    torch.manual_seed(0)
    if name in TIMM_MODELS:
        arguments = {**TIMM_MODELS[name], "num_classes": len(CLASSES), **changes}
        model = randomized(timm.create_model(name, **arguments), 0.1)
        save_for_hf(model, folder, {"label_names": CLASSES[:model.num_classes]}, arguments,
                    safe_serialization=True, data_config={"input_size": (3, SIDE, SIDE)})
        return model
    family, settings, *processor = (TEXT_MODELS | IMAGE_MODELS)[name]
    config = transformers.AutoConfig.for_model(
        family, **settings | {"id2label": dict(enumerate(CLASSES))} | changes)
    model = randomized(auto_class(name, head).from_config(config),
                       0.1 if family == "resnet" else 0.3)
    model.save_pretrained(folder)
    if processor:
        processor[0](**processor[1]).save_pretrained(folder)
    else:
        write_tokenizer(folder, family)
    return model


def auto_class(name, head=None):
    usual = "ForSequenceClassification" if name in TEXT_MODELS else "ForImageClassification"
    return getattr(transformers, "AutoModel" + (usual if head is None else head))


def load_model(folder, name):
    """Its classifier. No tensor may be missing or left over."""
    if name in TIMM_MODELS:
        return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    model, report = auto_class(name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def prepare_images(folder, name, images):
    """As the model's own library does."""
    if name in TIMM_MODELS:
        settings = json.loads(Path(folder, "config.json").read_text())["pretrained_cfg"]
        transform = timm.data.create_transform(**timm.data.resolve_data_config({}, settings))
        return torch.stack([transform(image) for image in images])
    processor = IMAGE_MODELS[name][2].from_pretrained(folder)
    return processor(images, return_tensors="pt").pixel_values


def write_photos(folder, count, classes=("red", "green")):
    """Noise of several sizes, with more of its class's colour. Returns them in the files' order."""
    draw = np.random.default_rng(count)
    images = {}
    for index in range(count):
        channel = index % len(classes)
        pixels = draw.integers(0, 150, (41 + index % 4 * 5, 51 - index % 3 * 7, 3), np.uint8)
        pixels[..., channel] += 100
        path = Path(folder, classes[channel], f"{index:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        images[str(path)] = Image.fromarray(pixels)
        images[str(path)].save(path)
    return [images[path] for path in sorted(images)]


def make_reviews(count):
    draw = random.Random(count)
    rows = []
    for index in range(count):
        opinion = draw.choice(["Good", "fine"] if index % 2 else ["bad", "POOR"])
        filler = " ".join(draw.choices(["the", "films,", "a", "was", "café"], k=index % 7))
        rows.append({"stars": 5 if index % 2 else 1, "text": f"{filler} {opinion}".strip(),
                     "title": opinion + " film"})
    return rows


def write_table(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        if str(path).endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0], **dialect)
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    write_model("resnet18.a1_in1k", "resnet18")
    write_model("distilbert-base-uncased", "distilbert", "ForMaskedLM")
    write_photos("photos", 20)
    write_photos("new-photos", 2)
    write_table("reviews.csv", make_reviews(20))
    write_table("new-reviews.csv", make_reviews(2))
