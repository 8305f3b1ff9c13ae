"""A small residual network, and images smooth enough to be resized."""

import numpy as np
from scipy.ndimage import zoom

from tests.support.problems import tiny

CLASSIFIER = """pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    [head] y = Gemm <transB = 1> (flat, w5, b5)"""


def small_resnet(side, head=CLASSIFIER, shape="n, 10", samples=160, **constants):
    """Its samples have 24 pixels a side. A `side` that is a name leaves the size free."""
    rng = np.random.default_rng(0)
    pixels = np.random.default_rng(1)
    coarse = pixels.standard_normal((samples, 3, 3, 3)) + 2 * pixels.standard_normal((samples, 3, 1, 1))
    images = zoom(coarse, (1, 1, 8, 8), order=1).astype(np.float32)
    weights = {
        "w0": (16, 3, 3, 3),
        "w1": (16, 16, 3, 3),
        "w3": (16, 16, 3, 3),
        "w5": rng.standard_normal((10, 16), "f"),
    }
    weights |= {name: 0.01 * rng.standard_normal((16, 16, 3, 3), "f") for name in ("w2", "w4")}
    weights |= {f"b{n}": (16,) for n in range(5)} | {"b5": (10,)} | constants
    text = f"""g (float[n, 3, {side}, {side}] image) => (float[{shape}] y) {{
        [stem] a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, w0, b0)
        b = Relu(a)
        [first] c = Conv <pads = [1, 1, 1, 1]> (b, w1, b1)
        d = Relu(c)
        [second] e = Conv <pads = [1, 1, 1, 1]> (d, w2, b2)
        f = Add(e, b)
        h = Relu(f)
        [third] i = Conv <pads = [1, 1, 1, 1]> (h, w3, b3)
        j = Relu(i)
        [fourth] k = Conv <pads = [1, 1, 1, 1]> (j, w4, b4)
        l = Add(h, k)
        features = Relu(l)
        {head}
    }}"""
    return tiny(text, data={"image": images}, **{name: x for name, x in weights.items() if name in text})
