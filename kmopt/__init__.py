"""kmopt: state a kernel criterion as on paper, solve it, and get its dual and a certificate.

The public names are listed in __init__.pyi. Each is imported on first use, so `kmopt --help` loads no solver.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `from kmopt import *` must not need scikit-learn.
__all__ = [name for name in _names if name != "estimators"]
