"""A small vision transformer in torch, whose forward pass also holds a plain form of token merging."""

import io

import numpy as np
import onnx
import torch
from torch import nn

from graphpress.sources.export import silenced
from tests.support.problems import Tiny

WIDTH, HEADS, BLOCKS, PATCHES = 32, 4, 3, 16


def merge_one_sample(x, sizes, keys, attention, count, special):
    keys = nn.functional.normalize(keys.mean(0), dim=-1)
    cosines, received, tokens = keys @ keys.T, attention.mean((0, 1)), range(len(x))

    def cost(i):
        nearest = max((cosines[i, j] for j in tokens if received[j] > received[i]), default=-9)
        return (1 - nearest) * received[i].sqrt()

    order = sorted(tokens[special:], key=cost, reverse=True)
    groups = {i: [i] for i in (*tokens[:special], *order[: count - special])}
    for i in order[count - special :]:
        groups[max(order[: count - special], key=lambda j: cosines[i, j])].append(i)
    means = [sizes[group] @ x[group] / sizes[group].sum() for group in groups.values()]
    return torch.stack(means), torch.stack([sizes[group].sum() for group in groups.values()])


class VisionTransformer(nn.Module):
    """`head` reads the tokens. With `stated`, the exported Reshapes hold their number as a constant."""

    def __init__(self, head=lambda x: x[:, 0], special=1, stated=False):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.special, self.stated = head, special, stated
        self.patches = nn.Conv2d(3, WIDTH, 4, 4)
        self.first, self.places = (nn.Parameter(torch.randn(1, n, WIDTH)) for n in (special, special + PATCHES))
        self.mixing, self.out, self.mlp = (
            nn.ModuleList(nn.Linear(WIDTH, n * WIDTH) for _ in range(BLOCKS)) for n in (3, 1, 1)
        )
        self.norm, self.classifier = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 10)

    def forward(self, image, counts=()):
        x = self.patches(image).flatten(2).transpose(1, 2)
        x, sizes = torch.cat([self.first.expand(x.shape[0], -1, -1), x], 1) + self.places, None
        for block in range(BLOCKS):
            tokens = self.special + PATCHES if self.stated and not counts else x.shape[1]
            q, k, v = (
                part.reshape(-1, tokens, HEADS, WIDTH // HEADS).transpose(1, 2)
                for part in self.mixing[block](self.norm(x)).split(WIDTH, -1)
            )
            scores = q @ k.transpose(2, 3)
            attention = (scores if sizes is None else scores + sizes.log()[:, None, None]).softmax(-1)
            x = x + self.out[block]((attention @ v).transpose(1, 2).reshape(-1, tokens, WIDTH))
            if block < len(counts):
                samples = zip(x, torch.ones(x.shape[:2]) if sizes is None else sizes, k, attention, strict=True)
                pairs = [merge_one_sample(*sample, counts[block], self.special) for sample in samples]
                x, sizes = map(torch.stack, zip(*pairs, strict=True))
            x = x + self.mlp[block](self.norm(x)).relu()
        return self.classifier(self.head(self.norm(x)))

    def exported(self, samples=64):
        images, file = np.random.default_rng(0).standard_normal((samples, 3, 16, 16), np.float32), io.BytesIO()
        names = {"input_names": ["image"], "output_names": ["embedding"], "dynamic_axes": {"image": {0: "batch"}}}
        with silenced():
            torch.onnx.export(self.eval(), (torch.tensor(images[:2]),), file, dynamo=False, opset_version=18, **names)
        return Tiny(onnx.load_from_string(file.getvalue()), {"image": images})
