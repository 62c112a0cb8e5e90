"""From a table, wide or long, to wafers."""

from waferscreen.readers.options import ReadOptions
from waferscreen.readers.tables.columns import Columns, classify
from waferscreen.readers.tables.long import read_long
from waferscreen.readers.tables.sheet import Sheet
from waferscreen.readers.tables.wide import read_wide
from waferscreen_model.wafer import Wafer


def read_sheet(sheet: Sheet, options: ReadOptions, layout: Columns | None = None) -> list[Wafer]:
    layout = layout or classify(sheet.schema.names, options.columns)
    return (read_long if layout.is_long else read_wide)(sheet, layout, options)
