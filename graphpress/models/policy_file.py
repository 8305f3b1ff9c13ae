"""A policy's weights as an npz file, which loads without pickle."""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphpress.errors import InputError, first_line
from graphpress.models.config import SHIPPED
from graphpress.models.policy import Architecture, Policy
from graphpress.util.npz_file import read_arrays

FORMAT_VERSION = 2
HEADER = "header"
NEW_IN_VERSION_2 = re.compile(r"costs\.|encoder\.hops\.\d\.edges\.")
PULLED = "encoder.pulled.weight"  # new as well, but it does not start at zero
MAX_BYTES = 200_000_000


def policy_bytes(policy: Policy) -> bytes:
    header = json.dumps({"format_version": FORMAT_VERSION, **asdict(policy.architecture)})
    arrays = {name: tensor.numpy() for name, tensor in policy.state_dict().items()} | {HEADER: np.array(header)}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def shipped_policy(architecture: Architecture) -> Path | None:
    """The package has one for each nnmode, with the default sizes and prior."""
    if not (path := SHIPPED.get(architecture.nnmode)):
        return None
    with np.load(path, allow_pickle=False) as file:
        return path if asdict(architecture).items() <= json.loads(str(file[HEADER])).items() else None


def read_header(path: Path) -> dict[str, Any]:
    """Empty if the file is no policy."""
    with suppress(InputError, OSError, ValueError, KeyError, TypeError):
        return dict(json.loads(str(read_arrays(path, MAX_BYTES)[HEADER])))
    return {}


def _current(header: dict[str, Any], wanted: Architecture) -> dict[str, Any]:
    """Version 1 always had prices, and read neither the edges' features nor those of each cost."""
    if header["format_version"] > 1:
        return header
    cost_features = (wanted.cost_features or 1) if header["costs"] else 0
    return header | {"prior": "prices", "edge_features": wanted.edge_features, "cost_features": cost_features}


def load_weights(policy: Policy, path: Path) -> None:
    try:
        arrays = read_arrays(path, MAX_BYTES)
        header = dict(json.loads(str(arrays.pop(HEADER))))
        weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has format version {header['format_version']}. Upgrade graphpress to read it.")
        if header["format_version"] == 1:  # the layers that it lacks start without effect, so it acts as it did
            weights |= {name: x for name, x in policy.state_dict().items() if NEW_IN_VERSION_2.match(name)}
            weights |= {name: 0 * x for name, x in policy.state_dict().items() if name == PULLED}
        header = _current(header, policy.architecture)
        if bool(header["cost_features"]) != bool(policy.architecture.cost_features):
            raise InputError(
                f"{path} holds a policy for {'compression' if header['cost_features'] else 'placement'}, the other "
                "task. Give a policy of this task, or drop --model."
            )
        for key, wanted in asdict(policy.architecture).items():
            if header[key] != wanted:
                raise InputError(
                    f"{path} holds a policy with {key} {header[key]}, and this run has {wanted}. "
                    "Give the flags that it was trained with, or --model none."
                )
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise ValueError("its weights are not finite")
        policy.load_state_dict(weights)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a policy file ({first_line(error, 100)}). --model takes the policy.npz of an earlier run; "
            "the network to compress goes to --input."
        ) from error
