"""What a language model believes, and which words decide it."""

import lazy_loader

# The stub beside this file lists the public names. PyTorch takes seconds, so each loads when used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
