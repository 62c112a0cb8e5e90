from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from waferscreen.api.parameters import RecentLots, TheCaller, TheService
from waferscreen.products import recipes
from waferscreen.products.catalog import get_product
from waferscreen.results.what_if import product_what_if
from waferscreen.screening.recipe import Recipe
from waferscreen.web import recipe_form
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import address, render
from waferscreen_model.errors import InputError

router = APIRouter(prefix="/products/{product}")


class _Yield(BaseModel):
    percent: float = Field(ge=50, lt=100)

    @property
    def share(self) -> float:
        return round(self.percent / 100, 10)


class _Shown(BaseModel):
    version: int


@router.get("/recipe")
def show_recipe(request: Request, service: TheService, caller: TheCaller, product: str) -> Response:
    versions = recipes.list_recipes(service, caller, product)
    return _form(request, versions, versions[0], recipe_form.texts_of(versions[0].recipe))


@router.post("/recipe")
def save_recipe(request: Request, service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    versions, number = recipes.list_recipes(service, caller, product), filled(_Shown, form).version
    shown, texts = next((one for one in versions if one.version == number), versions[0]), recipe_form.texts_in(form)
    try:
        saved = recipes.update_recipe(service, caller, product, recipe_form.changes_made(shown.recipe, texts))
    except InputError as error:
        return _form(request, versions, shown, texts, str(error))
    return see(address("products", product, "recipe", saved=saved.version))


def _form(
    request: Request,
    versions: list[recipes.RecipeVersion],
    shown: recipes.RecipeVersion,
    texts: recipe_form.Texts,
    refusal: str = "",
) -> Response:
    earlier = [*(one.recipe for one in versions[1:]), Recipe()]
    history = [(one, recipe_form.differences(old, one.recipe)) for one, old in zip(versions, earlier, strict=True)]
    form: dict[str, Any] = {
        "sections": recipe_form.sections(),
        "texts": texts,
        "defaults": Recipe(),
    }
    status = 422 if refusal else 200
    return render(
        request, "recipe.html", status, product=shown.product, shown=shown, history=history, refusal=refusal, **form
    )


@router.get("/what-if")
def show_what_if(
    request: Request, service: TheService, caller: TheCaller, product: str, lots: RecentLots = 5
) -> Response:
    in_force, answer, refusal = get_product(service, caller, product).target_yield, None, ""
    if request.query_params.get("percent"):
        try:
            answer = product_what_if(service, caller, product, filled(_Yield, request.query_params).share, lots)
        except InputError as error:
            refusal = str(error)
    values: dict[str, Any] = {"in_force": in_force, "lots": lots, "answer": answer, "refusal": refusal}
    return render(request, "what_if.html", 422 if refusal else 200, product=product, **values)


@router.post("/target-yield")
def set_target_yield(service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    saved = recipes.update_recipe(service, caller, product, {"target_yield": filled(_Yield, form).share})
    return see(address("products", product, "recipe", saved=saved.version))
