"""Attention in object detection, and threshold tuning for any cascade of models.

Names load on first use, so that a script pays only for the libraries it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
