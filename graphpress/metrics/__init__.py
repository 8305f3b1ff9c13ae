"""How far a model's answers lie from the original's, with one metric for each kind of task."""
