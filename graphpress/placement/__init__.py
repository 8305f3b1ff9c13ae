"""Dataflow programs and the Streaming Engine that they are placed on: files, rules, bounds and an exact solver."""
