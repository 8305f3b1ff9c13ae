"""Torch-Pruning on ResNet-56, to half the MACs: https://github.com/VainF/Torch-Pruning"""

import copy
from pathlib import Path

import torch
import torch_pruning
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from .job import Job
from .resnet56 import ResNet56, from_onnx

MACS = 0.5
BATCH, EPOCHS = 64, 10
STEPS = 40  # from all channels to none; importance is worked out anew at each
ROUND_TO = 4  # other widths lose ONNX Runtime's blocked convolutions
LEARNING_RATE = 2e-4  # at 1e-3, a short fine-tuning raises the KL on validation
IMPORTANCES = {
    "magnitude": torch_pruning.importance.GroupMagnitudeImportance,
    "FPGM": torch_pruning.importance.FPGMImportance,
    "batch-norm scale": torch_pruning.importance.BNScaleImportance,
    "Taylor": torch_pruning.importance.GroupTaylorImportance,
}


def pruned(original: ResNet56, importance: str, images: Tensor, labels: Tensor) -> ResNet56:
    module = copy.deepcopy(original)
    # Only the width inside each block: the shortcuts' zero padding fixes the others.
    fixed = [module.stem, module.head, *(block.second for block in module.blocks)]
    pruner = torch_pruning.pruner.BasePruner(
        module,
        images[:1],
        IMPORTANCES[importance](),
        global_pruning=True,  # one ratio for all layers leaves a higher KL on validation
        pruning_ratio=1,
        iterative_steps=STEPS,
        ignored_layers=fixed,
        round_to=ROUND_TO,
    )
    for _ in range(STEPS):
        if importance == "Taylor":
            rows = torch.randperm(len(images))[:BATCH]
            module.zero_grad()
            functional.cross_entropy(module(images[rows]), labels[rows]).backward()
        for group in pruner.step(interactive=True):
            group.prune()
            if module.macs() <= MACS * original.macs():
                return module
    raise RuntimeError(f"{importance} importance does not reach {MACS} of the MACs.")


@torch.no_grad()
def log_probabilities(module: ResNet56, images: Tensor) -> Tensor:
    return torch.cat([module(batch) for batch in images.split(BATCH)]).log_softmax(1)


def kl(student: Tensor, teacher: Tensor) -> Tensor:
    return functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


def distil(module: ResNet56, original: ResNet56, images: Tensor, epochs: int) -> None:
    """On mirrored and shifted images, since the original has all but memorised its training set."""
    batches = max(len(images) // BATCH, 1)
    optimiser = torch.optim.Adam(module.train().parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * batches)
    padded, side = functional.pad(images, (4, 4, 4, 4), "reflect"), images.shape[-1]
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).tensor_split(batches):
            top, left = torch.randint(9, (2,)).tolist()
            batch = padded[rows, :, top : top + side, left : left + side]
            batch[::2] = batch[::2].flip(3)
            optimiser.zero_grad()
            kl(module(batch).log_softmax(1), log_probabilities(original, batch)).backward()
            optimiser.step()
            schedule.step()
    module.eval()


def prune_and_tune(job: Job, source: Path, target: Path) -> None:
    """Tries each importance, with batch norms estimated anew, and tunes the one with the least KL on validation."""
    torch.manual_seed(0)
    images, validation = (
        torch.cat([torch.from_numpy(sample.feeds["input"]) for sample in samples])
        for samples in (job.calibration, job.validation)
    )
    labels, batches = torch.tensor([sample.truth for sample in job.calibration]), images.split(BATCH)
    original = from_onnx(source, images)
    expected = log_probabilities(original, validation)

    def loss(module: ResNet56) -> float:
        update_bn(batches, module)
        return kl(log_probabilities(module, validation), expected).item()

    module = min((pruned(original, importance, images, labels) for importance in IMPORTANCES), key=loss)
    distil(module, original, images, EPOCHS)
    update_bn(batches, module)  # on images that are not shifted
    names = {"input_names": ["input"], "output_names": ["logits"], "dynamic_axes": {"input": {0: "batch"}}}
    torch.onnx.export(module, (images[:1],), target, opset_version=17, dynamo=False, **names)
