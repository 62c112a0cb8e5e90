"""Times every stage and interface, beside the peers in the same run. Run it on an idle machine."""

from functools import partial

from benchmarks.records import Records, markdown, options
from benchmarks.speed.bench import Bench
from benchmarks.speed.cuda import cuda
from benchmarks.speed.files import formats, narrow_csv
from benchmarks.speed.flow import flow
from benchmarks.speed.interfaces import python_interface, start_up
from benchmarks.speed.queries import queries
from benchmarks.speed.scoring import against_paper, against_peers, paper_served, training
from benchmarks.speed.serving import growth, large_lot, narrow_lot, small_lot

PARTS = (
    *(training, against_paper, against_peers, paper_served),
    *(large_lot, narrow_lot, small_lot, growth),
    *(start_up, python_interface, flow, formats, narrow_csv, queries, cuda),
)


def main() -> None:
    parts, parser = {part.__name__: part for part in PARTS}, options(__doc__)
    parser.add_argument("--parts", nargs="*", default=list(parts), choices=parts)
    arguments = parser.parse_args()
    records = Records(arguments.work / "speed.jsonl")
    for name in arguments.parts:
        records.measure(partial(parts[name], Bench(arguments.work)), part=name)
    if len(table := records.table()):
        print(markdown(table.drop(columns="part").set_index("what")))


main()
