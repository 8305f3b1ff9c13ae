"""Finished work on disk: the cache of profiles, and the checkpoints of a run."""
