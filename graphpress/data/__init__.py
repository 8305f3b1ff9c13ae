"""The user's samples, from any kind of file or iterable, as feeds for the model."""
