"""Classifiers that select some words of a text and predict from those alone."""

import lazy_loader

# Each name loads when it is used, so that an exported model is served without PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
