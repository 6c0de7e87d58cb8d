"""Results as tables and as one HTML page. Nothing here computes a score."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
