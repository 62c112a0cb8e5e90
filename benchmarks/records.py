"""Keeps each finished measurement in a file, so that a long benchmark can be stopped and resumed."""

import json
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import pandas as pd


class Records:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def measure(self, work: Callable[[], list[dict]], **key: object) -> None:
        """Run `work` unless the file has rows for `key`."""
        if not any(key.items() <= row.items() for row in self._rows()):
            lines = [json.dumps(key | row) for row in work()]
            with self.path.open("a") as stream:
                stream.write("".join(f"{line}\n" for line in lines))
            print(*lines, sep="\n", flush=True)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows())

    def _rows(self) -> list[dict]:
        return [json.loads(line) for line in self.path.read_text().splitlines()]


def markdown(table: pd.DataFrame) -> str:
    cells = table.map(lambda cell: "" if pd.isna(cell) else f"{cell:.3f}" if isinstance(cell, float) else str(cell))
    rows = [[table.index.name or "", *map(str, table.columns)], ["---"] * (len(table.columns) + 1)]
    rows += [[str(name), *row] for name, row in zip(table.index, cells.to_numpy(), strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def options(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument(
        "--work", type=Path, default=Path(".bench"), help="keeps models and results; empty it to remeasure"
    )
    return parser
