"""Errors that a user can act on. Their messages say what is wrong, where, and what to do."""


class WaferscreenError(Exception):
    """Base of every error that is shown as a message, with no traceback."""


class InputError(WaferscreenError):
    """The data or the options cannot be used as they are."""


class LimitError(InputError):
    """The input is past a stated limit of size or nesting."""


class BundleError(WaferscreenError):
    """A model bundle is missing, damaged or of an unknown format."""
