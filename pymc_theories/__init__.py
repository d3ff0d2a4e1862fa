"""Compare rival theories, stated as priors over a PyMC model, by their log evidence."""

import lazy_loader

# Each name in __init__.pyi is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
