"""Who is asking, and what they may do."""

import getpass
from dataclasses import dataclass
from typing import Literal

from waferscreen.errors import ForbiddenError

Role = Literal["submit", "read", "engineer", "admin"]
Permission = Literal["submit lots", "collect maps", "read results", "decide", "administer"]

_ROLES_THAT_MAY: dict[Permission, tuple[Role, ...]] = {
    "submit lots": ("submit", "engineer", "admin"),
    "collect maps": ("submit", "read", "engineer", "admin"),
    "read results": ("read", "engineer", "admin"),
    "decide": ("engineer", "admin"),
    "administer": ("admin",),
}


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    products: tuple[str, ...] | None = None
    """None is every product."""

    def may(self, permission: Permission) -> bool:
        return self.role in _ROLES_THAT_MAY[permission]

    def require(self, permission: Permission, product: str | None = None) -> None:
        if not self.may(permission):
            roles = " or ".join(_ROLES_THAT_MAY[permission])
            raise ForbiddenError(f"Key {self.name} has the role {self.role}; this needs {roles}.")
        if product is not None and not self.covers(product):
            raise ForbiddenError(f"Key {self.name} is not for product {product}.")

    def covers(self, product: str) -> bool:
        return self.products is None or product in self.products

    def scope(self, permission: Permission, product: str | None = None) -> tuple[str, ...] | None:
        """Require the permission, and return the products that a query may cover: only `product`, if one is named."""
        self.require(permission, product)
        return self.products if product is None else (product,)


def local_caller() -> Caller:
    """Whoever runs a command already holds the database's address. No key's name can have a colon."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = "unnamed"
    return Caller(f"command:{user}", "admin")
