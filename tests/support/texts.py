"""Padded texts, and a small classifier with attention that takes them."""

import numpy as np

from tests.support.problems import tiny

LENGTH = 16


def padded_texts(lengths):
    mask = (np.arange(LENGTH) < np.array(lengths)[:, None]).astype(np.int64)
    return {"input_ids": np.random.default_rng(0).integers(1, 50, mask.shape) * mask, "attention_mask": mask}


def masked_classifier(pooling="pooled = Gather <axis = 1> (h, zero)", more="", length="n"):
    return tiny(
        f"""g (int64[b, {length}] input_ids, int64[b, {length}] attention_mask) => (float[b, 4] logits{more})
            <int64 zero = {{0}}, int64 two = {{2}}, int64[1] one = {{1}}, float none = {{0}}, float low = {{-1e30}}> {{
            x = Gather(table, input_ids)
            q = MatMul(x, w)
            k = Transpose <perm = [0, 2, 1]> (x)
            scores = MatMul(q, k)
            real = Cast <to = 9> (attention_mask)
            keys = Unsqueeze(real, one)
            bias = Where(keys, none, low)
            masked = Add(scores, bias)
            p = Softmax(masked)
            h = MatMul(p, x)
            {pooling}
            logits = MatMul(pooled, head)
        }}""",
        data=padded_texts(np.random.default_rng(1).integers(4, 12, 48)),
        table=(50, 16),
        w=(16, 16),
        head=(16, 4),
    )
