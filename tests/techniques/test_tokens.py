"""Merging the tokens of a vision transformer."""

import numpy as np
import pytest
import torch

from graphpress.errors import InputError
from graphpress.measure.runtime import open_session
from graphpress.techniques.options import TechniqueOptions
from graphpress.techniques.registry import Techniques
from graphpress.techniques.tokens.technique import SITE, Tokens
from tests.support.vision_transformers import VisionTransformer
from tests.support.workloads import workload_of


def technique_for(module, path):
    return Tokens(workload_of(module.exported(16), path), TechniqueOptions())


def parsed(technique, name):
    return technique.parse(technique.sites[SITE], technique.pattern.fullmatch(name))


@pytest.mark.parametrize(
    "form",
    [{}, {"stated": True}, {"special": 2, "head": lambda x: x[:, 0] + 2 * x[:, 1]}],
    ids=["class token", "stated count", "two special tokens"],
)
def test_the_nodes_equal_a_plain_loop_at_any_batch_size(form, tmp_path):
    module = VisionTransformer(**form)
    technique = technique_for(module, tmp_path)
    for counts in ((12, 5), (3, 3)):
        cut = parsed(technique, "tokens{}-{}".format(*counts))
        session = open_session(technique.apply(technique.model.network, [cut])[0].to_model().SerializeToString())
        for batch in (1, 3):
            images = torch.randn(batch, 3, 16, 16)
            with torch.no_grad():
                np.testing.assert_allclose(
                    session.run(None, {"image": images.numpy()})[0], module(images, counts), atol=1e-4
                )


@pytest.mark.parametrize("head", [lambda x: x, lambda x: x[:, 5]], ids=["per token", "one patch"])
def test_a_model_that_needs_each_token_keeps_them_and_the_run_says_why(head, tmp_path):
    technique = technique_for(VisionTransformer(head), tmp_path)
    assert "an output depends on each token" in technique.skipped()[0].reason
    with pytest.raises(InputError, match="cannot be merged"):
        parsed(technique, "tokens60%")


def test_counts_must_fit_the_blocks(tmp_path):
    technique = technique_for(VisionTransformer(), tmp_path)
    assert parsed(technique, "tokens100%").counts == (17, 17)
    for name in ("tokens9", "tokens9-12", "tokens18-9", "tokens9-1"):
        with pytest.raises(InputError, match="2 counts that never rise"):
            parsed(technique, name)


def test_tokens_are_merged_once_heads_are_pruned(tmp_path):
    module = VisionTransformer()
    techniques = Techniques(workload_of(module.exported(16), tmp_path), TechniqueOptions())
    pruning = techniques.of_groups["pruning"]
    heads = next(site for name, site in pruning.sites.items() if "mixing.1" in name)
    network, _ = techniques.apply([pruning.keeping(heads, 0.75)])
    network = techniques.apply_last([parsed(techniques.of_groups[SITE], "tokens12-6")], network)
    model = network.to_model(outputs=["embedding", techniques.of_groups[SITE].stack.blocks[1].weights])
    embedding, weights = open_session(model.SerializeToString()).run(None, {"image": np.ones((2, 3, 16, 16), "f")})
    assert (embedding.shape, weights.shape) == ((2, 10), (2, 3, 12, 12))
