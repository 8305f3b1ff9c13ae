"""A compressed all-MiniLM-L6-v2 in the libraries that people load it with.

sentence-transformers needs Optimum for ONNX, which may want an older transformers than graphpress does. So
SENTENCE_TRANSFORMERS_PYTHON can name the interpreter of another environment.
"""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import graphpress

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WHO = ["The baker", "A tired doctor", "My sister", "Nobody", "The old dog", "Every pilot", "Our bank", "The jury"]
DID = ["painted", "could not find", "sold", "wrote about", "waited for", "repaired", "dreamt of", "paid for"]
WHAT = ["a red bicycle.", "the storm last night.", "it.", "three maps of the harbour, and a lamp.", "dinner."]
SENTENCES = [" ".join(words) for words in itertools.product(WHO, DID, WHAT)]
HELD_OUT = SENTENCES[::9][:32]
IN_PYTHON = """
import json, sys
from sentence_transformers import SentenceTransformer
print(json.dumps(SentenceTransformer(sys.argv[1], backend="onnx").encode(json.loads(sys.argv[2])).tolist()))
"""
IN_JAVASCRIPT = """
import { env, pipeline } from "@huggingface/transformers";

env.allowRemoteModels = false;
env.localModelPath = process.argv[2];
const embed = await pipeline("feature-extraction", "huggingface_model", { dtype: process.argv[3] });
console.log(JSON.stringify((await embed(JSON.parse(process.argv[4]), { pooling: "mean", normalize: true })).tolist()));
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out, texts = tmp_path_factory.mktemp("minilm"), [text for text in SENTENCES if text not in HELD_OUT]
    graphpress.compress(
        NAME, texts, max_size=0.2, max_latency=1, batch_invariant=True, epochs=0, time_limit=120, out=out
    )
    return out


@pytest.fixture(scope="module")
def tokens():
    return AutoTokenizer.from_pretrained(NAME)(HELD_OUT, padding=True, return_tensors="pt")


def least_cosine(tokens, printed):
    with torch.no_grad():
        sums = (AutoModel.from_pretrained(NAME)(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(
            1
        )
    cosines = (torch.nn.functional.normalize(sums).numpy() * json.loads(printed.splitlines()[-1])).sum(1)
    print(f"cosine to the original: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    return cosines.min()


def test_sentence_transformers_loads_the_folder(out, tokens):
    python = os.environ.get("SENTENCE_TRANSFORMERS_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import sentence_transformers, optimum"], capture_output=True).returncode:
        pytest.skip("needs sentence-transformers[onnx]")
    command = [python, "-c", IN_PYTHON, out / "huggingface_model", json.dumps(HELD_OUT)]
    assert least_cosine(tokens, subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout) > 0.98


@pytest.mark.parametrize("dtype", ["fp32", "q8"])
def test_transformers_js_loads_the_folder(out, tokens, node, dtype):
    assert least_cosine(tokens, node(IN_JAVASCRIPT, out, dtype, json.dumps(HELD_OUT))) > 0.98


def test_a_sentence_alone_and_in_a_padded_batch_of_32_agree(out, tokens):
    session, batch = ort.InferenceSession(out / "model.onnx"), {name: x.numpy() for name, x in tokens.items()}
    together = session.run(["sentence_embedding"], batch)[0]
    feeds = (
        {name: x[[row], :length] for name, x in batch.items()}
        for row, length in enumerate(batch["attention_mask"].sum(1))
    )
    alone = np.concatenate([session.run(["sentence_embedding"], feed)[0] for feed in feeds])
    print(f"largest difference by sentence: {np.sort(np.abs(alone - together).max(1))[[16, -3, -2, -1]]}")
    np.testing.assert_allclose(alone, together, atol=1e-5)
