"""Training one policy on many graphs, and made-up graphs to train it on."""
