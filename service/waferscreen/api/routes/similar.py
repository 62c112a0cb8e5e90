from typing import Annotated

from fastapi import APIRouter, Query

from waferscreen.api.parameters import Id, TheCaller, TheService
from waferscreen.core import similar

router = APIRouter(tags=["dies"])


@router.get("/wafers/{wafer_id}/dies/{row}/similar")
def list_similar_dies(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, search: Annotated[similar.Search, Query()]
) -> similar.SimilarDies:
    """The shipped dies most like this one, by lot, from the newest wafers. `next_cursor` leads to older ones."""
    return similar.similar_dies(service, caller, wafer_id, row, search)
