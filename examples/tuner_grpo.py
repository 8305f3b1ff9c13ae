"""Train a language model to tune networks, with TRL's GRPOTrainer. Needs: pip install '.[trl]'

python examples/tuner_grpo.py Qwen/Qwen2.5-1.5B-Instruct --out runs/grpo
"""

import argparse
from functools import partial

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from graphpress.tuner import ToolEnv, schedule

PROMPT = [{"role": "user", "content": "Use the tools to meet the limits with as little loss as you can."}]


def action_shaping(environments: list[ToolEnv], **unused: object) -> list[float]:
    return [env.shaping["action"] for env in environments]


def progress_shaping(environments: list[ToolEnv], **unused: object) -> list[float]:
    return [env.shaping["progress"] for env in environments]


def make_trainer(argv: list[str] | None = None) -> GRPOTrainer:
    parser = argparse.ArgumentParser(description="Train a language model to tune networks.")
    parser.add_argument("model", help="a name or a folder; TRL must know how its chat template writes tool calls")
    parser.add_argument("--out", required=True, help="a folder for the trained model")
    parser.add_argument("--graphs", nargs="+", default=[], help="files, folders or shipped names (all shipped)")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--group", type=int, default=8, help="rollouts of one task in a step")
    parser.add_argument("--max-tokens", type=int, default=8192, help="of a rollout, the tools' replies included")
    arguments = parser.parse_args(argv)
    gpu = torch.cuda.is_available()
    config = GRPOConfig(
        arguments.out,
        max_steps=arguments.steps,
        num_generations=arguments.group,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=arguments.group,
        max_completion_length=arguments.max_tokens,
        max_tool_calling_iterations=21,  # twenty calls and the submission
        logging_steps=1,
        bf16=gpu,
        use_cpu=not gpu,
        report_to="none",
    )
    # TRL resets every rollout of a group with the same row, so they all get the same task.
    rows = [{"prompt": PROMPT, **task} for task in schedule(arguments.steps, graphs=arguments.graphs)]
    return GRPOTrainer(
        arguments.model,
        reward_funcs=[action_shaping, progress_shaping],  # TRL adds ToolEnv.get_reward itself
        args=config,
        train_dataset=Dataset.from_list(rows),
        environment_factory=partial(ToolEnv, arguments.graphs),
    )


if __name__ == "__main__":
    trainer = make_trainer()
    trainer.train()
    trainer.save_model()
