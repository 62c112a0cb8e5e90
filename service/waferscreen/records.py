"""The base classes of the records that the API and the pages show."""

from datetime import datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

_Item = TypeVar("_Item")

Comment = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000, pattern=r"^[^\x00]*$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def of(cls, row: Any, **more: Any) -> Self:
        """From a database row, with `more` added to its columns."""
        return cls.model_validate(row._asdict() | more)


class StrictRecord(Record):
    model_config = ConfigDict(extra="forbid")  # For what a user writes, so that a misspelt field is not ignored.


class WithdrawalRequest(StrictRecord):
    comment: Annotated[Comment, Field(min_length=1)]


class Signed(Record):
    created_at: datetime
    created_by: str


class Withdrawal(Signed):
    comment: str


class Listing(Record, Generic[_Item]):
    items: list[_Item]


class Page(Listing[_Item], Generic[_Item]):
    next_cursor: str | None
    """Give it as `cursor` for the next page; null on the last."""
