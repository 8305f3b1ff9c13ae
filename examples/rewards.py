"""A reward of your own: python train.py --reward examples/rewards.py:also_fast"""


def also_fast(loss, costs, budgets, original):
    """Higher is better. Within the budgets, a tenth off the original's latency is worth a fifth more loss."""
    return -loss * 1.2 ** (10 * costs["latency_ms"] / original["latency_ms"])
