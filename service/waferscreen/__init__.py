"""Screens out dies that pass every test but are unlike healthy silicon.

    dies = waferscreen.read("lots/")
    model = waferscreen.train(dies, product="hot")
    results = model.screen(dies)

Each name is imported when it is first used, so that the command and the service start without pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from waferscreen_model.errors import BundleError, InputError, LimitError, WaferscreenError

if TYPE_CHECKING:
    from waferscreen.client.connection import OutageError, RefusedError
    from waferscreen.notebook.client import Client
    from waferscreen.notebook.estimator import OutlierScreen
    from waferscreen.notebook.frames import read
    from waferscreen.notebook.learning import evaluate, train
    from waferscreen.notebook.model import Model, load
    from waferscreen.notebook.plots import plot_explanation, plot_wafer

__all__ = [
    "BundleError", "Client", "InputError", "LimitError", "Model", "OutageError", "OutlierScreen", "RefusedError",
    "WaferscreenError", "evaluate", "load", "plot_explanation", "plot_wafer", "read", "train",
]  # fmt: skip

_NAMES = {
    "client.connection": ("OutageError", "RefusedError"),
    "notebook.client": ("Client",),
    "notebook.estimator": ("OutlierScreen",),
    "notebook.frames": ("read",),
    "notebook.learning": ("evaluate", "train"),
    "notebook.model": ("Model", "load"),
    "notebook.plots": ("plot_explanation", "plot_wafer"),
}

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
