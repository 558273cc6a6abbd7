"""Find out how easily an image classifier is fooled.

>>> result = brittle.evaluate(model, (images, labels), eps="2/255")
>>> result.accuracy(2 / 255)
"""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi are imported on first use, so that `brittle --help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
