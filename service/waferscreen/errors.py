"""What can go wrong in the service, beyond bad input."""

from waferscreen_model.errors import WaferscreenError


class NotFoundError(WaferscreenError):
    """Nothing of that name or id is stored."""


class ConflictError(WaferscreenError):
    """The request is well formed, but the stored state does not allow it."""


class DamagedError(ConflictError):
    """A stored file is missing or fails its checksum. No retry helps until it is sent again or restored."""


class AuthenticationError(WaferscreenError):
    """The key is missing, unknown or revoked."""


class ForbiddenError(WaferscreenError):
    """The key's role or products do not cover the request."""


class BusyError(WaferscreenError):
    """As many lots are in work as fit. The same request will do later."""


class UnavailableError(WaferscreenError):
    """The database or the file store cannot be used now. The same request will do later."""
