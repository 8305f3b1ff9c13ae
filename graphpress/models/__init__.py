"""Actor-critics and PPO. They know environments only."""
