"""Reading models and samples, and finding the layers in a model."""
