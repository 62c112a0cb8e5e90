"""What the records that use cases return have in common."""

from datetime import datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints

from waferscreen.store.database import Row

_Item = TypeVar("_Item")

Comment = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000, pattern=r"^[^\x00]*$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def of(cls, row: Row, **more: Any) -> Self:
        return cls.model_validate(row._asdict() | more)


class Signed(Record):
    created_at: datetime
    created_by: str


class Listing(Record, Generic[_Item]):
    items: list[_Item]


class Page(Listing[_Item], Generic[_Item]):
    next_cursor: str | None
    """Give it as `cursor` for the next page; null on the last."""
