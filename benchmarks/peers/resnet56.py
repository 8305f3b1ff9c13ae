"""The CIFAR ResNet-56 of He et al. (2016) as a torch module, with the weights of an ONNX file."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from .sessions import class_scores


def normalised_convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.first = normalised_convolution(inputs, outputs, stride=outputs // inputs)
        self.second = normalised_convolution(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding)) if self.padding else x
        return (self.second(self.first(x).relu()) + shortcut).relu()


class ResNet56(nn.Module):
    def __init__(self, mean: Tensor, deviation: Tensor, classes: int) -> None:
        super().__init__()
        self.mean, self.deviation = mean, deviation
        widths = [16] * 10 + [32] * 9 + [64] * 9
        self.stem = normalised_convolution(3, widths[0])
        self.blocks = nn.Sequential(*map(Block, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.stem((x - self.mean) / self.deviation).relu())
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))

    def convolutions(self) -> list[nn.Sequential]:
        return [self.stem, *(layer for block in self.blocks for layer in (block.first, block.second))]

    def macs(self) -> int:
        sides = [32] * 19 + [16] * 18 + [8] * 18  # of each convolution's output
        products = (layer[0].weight.numel() * side**2 for layer, side in zip(self.convolutions(), sides, strict=True))
        return sum(products) + self.head.weight.numel()


@torch.no_grad()
def from_onnx(path: Path, images: Tensor) -> ResNet56:
    """The file's batch norms are folded. They are put back with the statistics of `images`, as training needs them."""
    graph = onnx.load(path).graph
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}

    def operands(operator: str) -> list[list[Tensor]]:
        return [[stored[name] for name in node.input[1:]] for node in graph.node if node.op_type == operator]

    [[mean]], [[deviation]], [[weight, bias]] = operands("Sub"), operands("Div"), operands("Gemm")
    module = ResNet56(mean, deviation, len(bias)).eval()
    module.head.load_state_dict({"weight": weight, "bias": bias})

    def unfold(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.weight.copy_((norm.running_var + norm.eps).sqrt())
        norm.bias.add_(norm.running_mean)

    hooks = []
    for (convolution, norm), (weight, bias) in zip(module.convolutions(), operands("Conv"), strict=True):
        convolution.weight.copy_(weight)
        norm.bias.copy_(bias)
        hooks.append(norm.register_forward_pre_hook(unfold))
    module(images)
    for hook in hooks:
        hook.remove()

    expected = class_scores(path.read_bytes(), [{"input": images[:16].numpy()}])
    torch.testing.assert_close(module(images[:16]), torch.from_numpy(expected), atol=1e-3, rtol=1e-3)
    return module
