"""Imports what commands would, once, in the process that they are forked from.

Imports are more than half of a short command's time. Tests of the installed command pay for them.
"""

import gc
import pkgutil
from importlib import import_module

import evalkit

# Ray is slow to import and seldom needed, and a `__main__` would run.
LEFT_OUT = ("evalkit.cluster", "evalkit.__main__")
LIBRARIES = ["pytest", "numpy", "PIL.Image", "httpcore2", "httpx2", "truststore", "anyio.to_thread"]
LIBRARIES += ["rich.console", "rich.live", "rich.progress", "rich.table", "encodings.idna"]


def import_package(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name not in LEFT_OUT:
            module = import_module(found.name)
            if found.ispkg:
                import_package(module)


import_package(evalkit)
for name in LIBRARIES:
    import_module(name)
gc.freeze()  # Or each collection in a command would copy the pages that it shares.
