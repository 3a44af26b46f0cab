"""The attention cascade of Autio and Lindgren, "Attention-Driven Parts-Based Object Detection"."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
