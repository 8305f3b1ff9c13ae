"""A run from input to run folder: profile, search, build, measure, refit."""
