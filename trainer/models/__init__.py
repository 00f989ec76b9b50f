"""The models, one module each with a class `Model`, and the layers that they share."""
