"""Small nets of unlike architectures, with random weights, for tool/check/torch_models.py."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

ROWS = 4
CLASSES = 5
WORDS = 50
LENGTH = 12


@dataclasses.dataclass
class Case:
    module: nn.Module
    inputs: dict[str, torch.Tensor]  # By the names of the module's arguments.
    targets: torch.Tensor = dataclasses.field(default_factory=lambda: torch.arange(ROWS) % CLASSES)
    loss: str | Callable[..., torch.Tensor] = "cross_entropy"


CASES: dict[str, Callable[[], Case]] = {}


def case(make: Callable[[], Case]) -> Callable[[], Case]:
    CASES[make.__name__] = make
    return make


def first_tensor(output: Any) -> torch.Tensor:
    if isinstance(output, torch.Tensor):
        return output
    return first_tensor(next(iter(output.values() if isinstance(output, dict) else output)))


def build(name: str) -> Case:
    """Nothing in it is random in training, and no weight is so small as to hide what it weighs."""
    torch.manual_seed(0)
    made = CASES[name]()
    norms = []
    for part in made.module.modules():
        if type(part).__name__ in ("Dropout", "StochasticDepth"):
            part.p = 0.0
        if hasattr(part, "running_mean"):
            norms.append((part, part.momentum))
            part.momentum = 0.9
    with torch.no_grad():
        for parameter in made.module.parameters():
            if parameter.numel() == 1 or parameter.std() < 1e-4:
                parameter += 0.1 * torch.randn_like(parameter)
        made.module.train()(**made.inputs)  # For running statistics that suit the weights.
    for part, momentum in norms:
        part.momentum = momentum
    return made


def images(size: int, name: str = "x") -> dict[str, torch.Tensor]:
    return {name: torch.randn(ROWS, 3, size, size)}


def padded_texts() -> dict[str, torch.Tensor]:
    mask = (torch.arange(LENGTH) < torch.tensor([[LENGTH], [5], [9], [2]])).long()
    return {"input_ids": torch.randint(1, WORDS, (ROWS, LENGTH)) * mask, "attention_mask": mask}


# ---- torchvision


@case
def resnext() -> Case:
    from torchvision.models import resnet

    return Case(resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1], CLASSES, groups=4,
                              width_per_group=4), images(64))


@case
def mobilenet_v3() -> Case:
    from torchvision.models.mobilenetv3 import InvertedResidualConfig, MobileNetV3

    blocks = [(16, 3, 16, 16, True, "RE", 2), (16, 3, 72, 24, False, "RE", 1),
              (24, 5, 96, 40, True, "HS", 2), (40, 5, 120, 40, True, "HS", 1)]
    settings = [InvertedResidualConfig(*block, 1, 1.0) for block in blocks]
    return Case(MobileNetV3(settings, 64, CLASSES), images(40))


@case
def efficientnet() -> Case:
    from torchvision.models.efficientnet import EfficientNet, FusedMBConvConfig, MBConvConfig

    stages = [FusedMBConvConfig(2, 3, 1, 16, 16, 1), MBConvConfig(6, 5, 2, 16, 24, 2)]
    return Case(EfficientNet(stages, 0.2, num_classes=CLASSES), images(32))


@case
def convnext() -> Case:
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    stages = [CNBlockConfig(16, 32, 1), CNBlockConfig(32, None, 2)]
    return Case(ConvNeXt(stages, num_classes=CLASSES), images(32))


@case
def swin() -> Case:
    from torchvision.models import SwinTransformer

    # 10 patches a side are padded to whole windows, and every second block shifts them.
    return Case(SwinTransformer([4, 4], 16, [2, 1], [2, 4], [4, 4], num_classes=CLASSES),
                images(40))


@case
def vit() -> Case:
    from torchvision.models import VisionTransformer

    return Case(VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=CLASSES), images(32))


@case
def densenet() -> Case:
    from torchvision.models import DenseNet

    return Case(DenseNet(8, (2, 2), 16, 2, num_classes=CLASSES), images(32))


@case
def shufflenet() -> Case:
    from torchvision.models import ShuffleNetV2

    return Case(ShuffleNetV2([2, 2, 1], [8, 16, 24, 32, 64], CLASSES), images(64))


@case
def deeplab() -> Case:
    from torchvision.models import resnet
    from torchvision.models._utils import IntermediateLayerGetter
    from torchvision.models.segmentation import deeplabv3, fcn

    trunk = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1])
    net = deeplabv3.DeepLabV3(IntermediateLayerGetter(trunk, {"layer1": "aux", "layer2": "out"}),
                              deeplabv3.DeepLabHead(128, CLASSES, (1, 2)), fcn.FCNHead(64, CLASSES))
    masks = torch.randint(CLASSES, (ROWS, 40, 40))
    masks[:, :3] = 255

    def loss(scores: dict[str, torch.Tensor], masks: torch.Tensor) -> torch.Tensor:
        main, aux = (functional.cross_entropy(scores[key], masks, ignore_index=255)
                     for key in ("out", "aux"))
        return main + 0.5 * aux

    return Case(net, images(40), masks, loss)


# ---- torch.nn


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, 12, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(48, CLASSES)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        steps, (last, _) = self.lstm(self.words(ids))
        return self.head(torch.cat([steps.mean(1), last[-2], last[-1]], 1))


@case
def lstm() -> Case:
    return Case(Reader(), {"ids": padded_texts()["input_ids"]},
                loss=nn.CrossEntropyLoss(label_smoothing=0.1))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
                                   nn.GroupNorm(2, 8), nn.SiLU())
        self.inner = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1),
                                   nn.InstanceNorm2d(16, affine=True), nn.PReLU(),
                                   nn.ConvTranspose2d(16, 8, 2, stride=2))
        self.last = nn.Conv2d(16, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x)
        return self.last(torch.cat([x, self.inner(x)], 1))


@case
def unet() -> Case:
    def dice_and_entropy(scores: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        found = scores.sigmoid()
        dice = 2 * (found * masks).sum() / (found.sum() + masks.sum())
        return 1 - dice + functional.binary_cross_entropy_with_logits(scores, masks)

    return Case(UNet(), images(16), torch.rand(ROWS, 1, 16, 16).round(), dice_and_entropy)


# ---- transformers


@case
def t5_encoder() -> Case:
    from transformers import T5Config, T5EncoderModel

    config = T5Config(vocab_size=WORDS, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4,
                      dropout_rate=0.0, feed_forward_proj="gated-gelu")
    return Case(T5EncoderModel(config), padded_texts(), torch.randn(ROWS, LENGTH, 32), "mse")


@case
def bert() -> Case:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(vocab_size=WORDS, hidden_size=32, num_hidden_layers=2,
                        num_attention_heads=2, intermediate_size=48, num_labels=CLASSES,
                        max_position_embeddings=16, initializer_range=0.2)
    return Case(BertForSequenceClassification(config), padded_texts())


@case
def llama() -> Case:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(vocab_size=WORDS, hidden_size=32, num_hidden_layers=2,
                         num_attention_heads=4, num_key_value_heads=2, intermediate_size=48,
                         tie_word_embeddings=True, use_cache=False, initializer_range=0.2)
    ids = torch.randint(WORDS, (ROWS, LENGTH + 1))

    def loss(output: Any, following: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(output.logits.flatten(0, 1), following.flatten())

    inputs = {**padded_texts(), "input_ids": ids[:, :-1].clone()}
    return Case(LlamaForCausalLM(config), inputs, ids[:, 1:], loss)


# ---- timm


@case
def mlp_mixer() -> Case:
    from timm.models import MlpMixer

    return Case(MlpMixer(CLASSES, 32, patch_size=8, num_blocks=2, embed_dim=24), images(32))


@case
def poolformer() -> Case:
    from timm.models import MetaFormer

    return Case(MetaFormer(num_classes=CLASSES, depths=[1, 1], dims=[16, 24]), images(32))


@case
def nfnet() -> Case:
    from timm.models.nfnet import NfCfg, NormFreeNet

    config = NfCfg(depths=(1, 2), channels=(32, 48), stem_chs=16, act_layer="gelu", skipinit=True,
                   attn_layer="eca", attn_kwargs={}, same_padding=True)
    return Case(NormFreeNet(config, CLASSES), images(32))
