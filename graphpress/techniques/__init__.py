"""Rounding weights and rewriting a network for a plan."""
