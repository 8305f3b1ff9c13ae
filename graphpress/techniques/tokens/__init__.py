"""Merging the tokens of a vision transformer."""
