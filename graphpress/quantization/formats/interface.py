"""What a weight format provides, and the values that it takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from onnx import NodeProto
from torch import Tensor

from graphpress.graph.setting_name import Compute, PrecisionName
from graphpress.network.external import Keep
from graphpress.network.layers import Layer
from graphpress.network.stems import Stem
from graphpress.network.writer import Writer
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.gptq import Factors, Rounding, storable
from graphpress.quantization.moments import kept_tensor
from graphpress.quantization.stored import Codes, Price, QuantizedWeight, Storage
from graphpress.util.arrays import Array

FLOAT_KERNEL = "float"  # the layer's own node, on a weight that is restored when the model loads
MAX_FOLDED_BYTES = 2**30  # from 1.27 on, ONNX Runtime computes a larger constant on every call, not once at load


@dataclass(frozen=True)
class WeightFormat(ABC):
    """A format has no state, so all its instances are equal."""

    quantized: ClassVar[bool] = True  # whether it stores integers and scales
    standard: ClassVar[bool] = True  # whether all its operators are ONNX's own
    resizable: ClassVar[bool] = True  # whether a layer can keep it when it is approximated or loses inputs
    optional: ClassVar[bool] = False  # whether it is profiled only where it is likely to pay, or is pinned
    uses_importance: ClassVar[bool] = False  # if so, it is priced once the gradients have given each channel's

    @abstractmethod
    def precisions(self, layer: Layer, weight: Array) -> list[Precision]:
        """Those that the layer can take, in the order of its options."""

    @abstractmethod
    def parse(self, name: PrecisionName) -> Precision | None:
        """None for a name of another format."""

    @abstractmethod
    def refusal(self, layer: Layer, weight: Array, precision: Precision, whole: bool) -> str:
        """Why the layer cannot take a parsed precision; empty if it can. It is `whole` unless it is approximated."""

    @abstractmethod
    def quantize(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, QuantizedWeight]:
        """Several at once, as they can share work. One that is left out is not offered for this layer."""

    @abstractmethod
    def blank(self, layer: Layer, weight: Array, precision: Precision) -> QuantizedWeight:
        """As large as the quantised weight would be, but made in a moment: for weighing and timing."""

    @abstractmethod
    def restore(self, weight: LayerWeight) -> Array:
        """The float32 weight that the emitted nodes compute with."""

    @abstractmethod
    def emit(self, writer: Writer, node: NodeProto, weight: LayerWeight) -> bool:
        """Write what a node that uses the weight needs, and say whether that replaces the node.

        If it does not, the caller writes the node, whose inputs may be changed here.
        """

    @abstractmethod
    def kernel(self, layer: Layer, precision: Precision) -> str:
        """Precisions with the same key take the same time. It is also the key in timings.json."""

    @abstractmethod
    def stored_arrays(self, weight: LayerWeight, storage: Storage) -> tuple[Array, ...]:
        """The weight's values as the file holds them, without scales and nodes."""

    @abstractmethod
    def resident_bytes(self, weight: LayerWeight) -> float:
        """Of the weight and its scales, once the model has loaded."""

    def passing_bytes(self, weight: LayerWeight, storage: Storage) -> float:
        """Of the tensors that are computed on the way to it while the model loads, and then dropped."""
        return 0

    def is_for_decoding(self, precision: Precision) -> bool:
        """Whether it is profiled only for a language model under --ort-operators."""
        return False

    def price(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, Price]:
        """Those of the precisions that it can foresee without rounding them. They are rounded if a plan needs them."""
        return {}

    def same_nodes(self, precision: Precision) -> Hashable:
        """Precisions with the same key write the same nodes, but for those that decode their integers."""
        return precision

    def stored(self, precision: Precision) -> Precision:
        """The precision under which its weight is quantised. Those that differ only in their kernel share one."""
        return replace(precision, compute="float")

    def restoring_bytes(self, layer: Layer, weight: Array, precision: Precision) -> int:
        """Of the largest tensor that is computed on the way to the kernel's weight."""
        return 0 if precision.bits == 8 * weight.itemsize else 4 * weight.size

    def is_light(self, precision: Precision) -> bool:
        """Whether it loads in so little memory that a model over 2 GB can take it."""
        return True


@dataclass(frozen=True)
class Precision:
    format: WeightFormat
    bits: float  # per stored weight, without the scales
    compute: Compute = "float"
    group: int = 0  # inputs per scale; 0 for one scale per output channel

    @property
    def name(self) -> str:
        return str(PrecisionName(self.bits, self.compute, self.group, self.quantized))

    @property
    def quantized(self) -> bool:
        return self.format.quantized

    @property
    def stored(self) -> Precision:
        return self.format.stored(self)

    @property
    def unsigned(self) -> bool:
        """x86 without VNNI adds two uint8 x int8 products in 16 bits, which weights beyond 7 bits would saturate."""
        return self.bits > 7 and self.compute != "float"

    def kernel(self, layer: Layer) -> str:
        return self.format.kernel(layer, self)

    def is_restored_once(self, layer: Layer, weight: Array) -> bool:
        return self.format.restoring_bytes(layer, weight, self) <= MAX_FOLDED_BYTES

    def refusal(self, layer: Layer, weight: Array, whole: bool = True) -> str:
        return self.format.refusal(layer, weight, self, whole)


@dataclass(frozen=True)
class WeightMatrix:
    """A weight that is ready to be quantised, with what is known of its inputs."""

    layer: Layer
    original: Array
    variance: Tensor  # (groups, inputs), of the original's inputs
    values: Tensor  # (groups, channels, inputs): less a table's mean row, and divided by the smoothing scales
    factors: Factors  # of the covariance of the inputs that `values` multiplies
    mean_input: Tensor | None  # (groups, inputs), of those inputs
    bias: Array | None
    least_scales: Tensor | None  # (groups * channels,); below them, an int32 bias would overflow
    importance: Array | None = None  # (groups * channels,): what an error costs in each, beside the layer's mean

    def quantized(self, rounding: Rounding, encode: Callable[[Array, Array], Codes]) -> QuantizedWeight:
        """`encode` takes indices into the codebook, in the shape of the weight, and the int8 codebook."""
        indices = self.layer.from_matrix(rounding.codes.numpy(force=True), self.original.shape)
        codes = encode(indices, rounding.codebook.numpy(force=True).astype("int8"))
        bias = None
        if self.bias is not None and self.mean_input is not None:
            bias = self.bias + rounding.drift(self.values, self.mean_input).numpy(force=True)
        return QuantizedWeight(rounding.error, codes, rounding.shares.numpy(force=True), rounding.top_scale, bias)


@dataclass(frozen=True)
class Basis:
    """What a weight's `WeightMatrix` holds beside the weight itself, so that it can be rounded later."""

    variance: Tensor
    factors: Factors
    mean_input: Tensor | None
    least_scales: Tensor | None

    def kept(self, keep: Keep) -> Basis:
        if (feedback := self.factors.feedback) is None:
            return self
        return replace(self, factors=replace(self.factors, feedback=kept_tensor(feedback, keep)))


@dataclass(frozen=True)
class QuantizedWeights:
    """A layer's weight at each of its precisions, and what they have in common."""

    by_precision: dict[Precision, QuantizedWeight]  # by `Precision.stored`
    signal: float = 0.0  # what the errors are relative to: the output's own variance, as far as it is known
    smoothing_scales: Array | None = None  # float16, dense layers; the input is multiplied by these
    input_scale: ActivationScale | None = None  # after smoothing
    mean_row: Array | None = None  # float16, tables; the codes hold the rows less this
    prices: dict[Precision, Price] = field(default_factory=dict)  # these join `by_precision` when they are needed
    basis: Basis | None = None  # for rounding those
    importance: Array | None = None  # as in `WeightMatrix`

    def offers(self, precision: Precision) -> bool:
        return precision.stored in self.prices or precision.stored in self.by_precision

    def lacks(self, precision: Precision) -> bool:
        return precision.stored in self.prices and precision.stored not in self.by_precision

    def error(self, precision: Precision) -> float:
        """A price stays the same once its weight is rounded, so that no figure depends on what was built before."""
        return (self.prices.get(precision.stored) or self.of(precision)).error

    def of(self, precision: Precision) -> QuantizedWeight:
        """Floats are written from the layer's own weight, so they need not have been prepared."""
        if precision.quantized or precision in self.by_precision:
            return self.by_precision[precision.stored]
        return QuantizedWeight(0.0)

    def rescaled(self, precision: Precision, factors: Array, bias: Array | None) -> QuantizedWeights:
        """Only this precision, with a new bias and each channel's scales times its factor, or 0.5 if that is more."""
        weight = self.of(precision)
        shares, top = storable(torch.as_tensor(weight.scales() * factors.reshape(-1).clip(0.5)))
        weight = replace(weight, shares=shares.numpy(force=True), top_scale=top, bias=bias)
        return replace(self, by_precision={precision.stored: weight}, prices={})

    def kept(self, keep: Keep) -> QuantizedWeights:
        """With their large arrays passed through `keep`."""
        by_precision = {key: weight.kept(keep) for key, weight in self.by_precision.items()}
        return replace(self, by_precision=by_precision, basis=self.basis and self.basis.kept(keep))


@dataclass(frozen=True)
class LayerWeight:
    """A layer's weight at one precision."""

    layer: Layer
    original: Array
    precision: Precision
    quantized: QuantizedWeights
    stem: Stem | None = None  # the form that its convolution takes at this precision, if not the plain one

    @property
    def stored(self) -> QuantizedWeight:
        return self.quantized.of(self.precision)

    @property
    def codes(self) -> Codes:
        assert self.stored.codes
        return self.stored.codes

    def restored(self) -> Array:
        return self.precision.format.restore(self)
