"""Plotly figures, which draw themselves in a notebook."""

from html import escape

import pandas as pd
import plotly.graph_objects as go

from waferscreen.outputs.picture import COLOURS
from waferscreen_model.errors import InputError

_STYLE = {"template": "simple_white", "width": 680}


def plot_wafer(results: pd.DataFrame) -> go.Figure:
    """One wafer's rows of a result table as a map, with y growing downwards."""
    names = results[["lot_key", "wf_key"]].drop_duplicates()
    if len(names) != 1 or results["die_x"].isna().any():
        raise InputError(
            f"A map takes one wafer whose dies have coordinates, and these rows are of {len(names)}. "
            "Choose one, as with results[results.wf_key == '01']."
        )
    figure = go.Figure()
    for decision, dies in results.groupby("decision"):
        notes = [f"score {die.score:.2f}<br>{escape(', '.join(die.top_tests))}" for die in dies.itertuples()]  # type: ignore[arg-type]
        figure.add_heatmap(
            x=dies["die_x"], y=dies["die_y"], z=[1] * len(dies), text=notes, name=f"{decision}: {len(dies):,}",
            colorscale=[f"rgb{COLOURS[str(decision)]}"] * 2, showscale=False, showlegend=True, hoverongaps=False,
            hovertemplate="(%{x}, %{y})<br>%{text}", xgap=1, ygap=1,
        )  # fmt: skip
    lot_key, wf_key = names.iloc[0]
    figure.update_yaxes(title="y", autorange="reversed", scaleanchor="x").update_xaxes(title="x")
    return figure.update_layout(title=escape(f"Wafer {wf_key} of lot {lot_key}"), height=600, **_STYLE)


def plot_explanation(explanation: pd.DataFrame) -> go.Figure:
    """One die's rows of `Model.explain`, as a bar for each test."""
    if explanation.index.nunique() != 1:
        raise InputError("Give one die's rows of the explanation, as with explanation.loc[[label]].")
    labels = [
        escape(f"{row.test}: {row.measured:.4g} {row.unit}, expected {row.expected:.4g}", quote=False)
        for row in explanation.itertuples()
    ]
    bars = go.Bar(x=explanation["deviation"], y=labels, orientation="h", marker_color=f"rgb{COLOURS['screen']}")
    figure = go.Figure(bars).update_xaxes(title="deviation from the expected value (sigmas)")
    figure.update_yaxes(type="category", autorange="reversed")
    return figure.update_layout(height=100 + 32 * len(explanation), margin={"t": 20}, **_STYLE)
