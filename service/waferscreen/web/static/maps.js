// Wafer maps, laid out as the ink maps are: as the wafer lay on the prober.

import {OUTCOMES, colour, draw, sayInstead} from "./charts.js";

const MOST_CELLS = 4_000_000;
const DOUBLE_CLICK_MS = 300;
const OUTWARD = {up: [0, -1], right: [1, 0], down: [0, 1], left: [-1, 0]};

const divisor = (a, b) => b ? divisor(b, a % b) : a;

/** The positions along one axis. Where every nth die was probed, only those have one. */
function axisOf(values) {
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const step = values.reduce((step, value) => divisor(step, value - low), 0) || 1;
  return {low, high, step, size: (high - low) / step + 1, cell: value => (value - low) / step};
}

export class Grid {
  /** Parts without coordinates are laid out in rows, in the order of their file. */
  constructor({die_x, die_y}, orientation) {
    this.located = Boolean(orientation) && !die_x.includes(null) && !die_y.includes(null);
    const side = Math.ceil(Math.sqrt(die_x.length));
    this.x = this.located ? die_x : die_x.map((_, row) => row % side);
    this.y = this.located ? die_y : die_x.map((_, row) => Math.floor(row / side));
    this.lie = this.located ? orientation : {x_grows: "right", y_grows: "down"};
    [this.across, this.down] = [axisOf(this.x), axisOf(this.y)];
    this.fits = this.across.size * this.down.size <= MOST_CELLS;
    // A cell's height over its width. With no die size in the file, a whole wafer is taken to be round.
    const round = this.across.size / this.down.size;
    this.aspect = this.lie.aspect ? this.lie.aspect * this.down.step / this.across.step : round > 1 / 3 && round < 3 ? round : 1;
  }

  /** One value for each die, as rows of cells. */
  cells(values) {
    const cells = Array.from({length: this.down.size}, () => Array(this.across.size).fill(null));
    values.forEach((value, row) => cells[this.down.cell(this.y[row])][this.across.cell(this.x[row])] = value);
    return cells;
  }

  rowAt({x, y}) {
    this.rows ??= this.cells(this.x.map((_, row) => row));
    return this.rows[this.down.cell(y)]?.[this.across.cell(x)] ?? null;
  }
}

/** A colouring with one colour for each of the codes 0, 1, 2 and so on. */
export function categories(codes, colours) {
  const colorscale = colours.flatMap((one, code) => [[code / colours.length, one], [(code + 1) / colours.length, one]]);
  return {values: codes, colorscale, zmin: -0.5, zmax: colours.length - 0.5, showscale: false};
}

export const COLOUR_BAR = {thickness: 10, len: 0.8, outlinewidth: 0, exponentformat: "e"};

/** `describe` and `open` get the row of the die under the pointer. Dies with no value are grey. */
export function drawMap(chart, grid, {values, ...colouring}, describe, open) {
  if (!grid.fits) return sayInstead(chart, "The coordinates lie too far apart to draw: they should count dies, not distance.");
  const {across, down, lie} = grid, gap = Math.max(across.size, down.size) <= 70 ? 1 : 0;
  const heatmap = {
    type: "heatmap", x0: across.low, dx: across.step, y0: down.low, dy: down.step, xgap: gap, ygap: gap,
    hoverinfo: "none", hoverongaps: false, colorbar: COLOUR_BAR,
  };
  const traces = [{...heatmap, z: grid.cells(values), ...colouring}];
  if (values.includes(null)) {
    const {values: blanks, ...grey} = categories(values.map(value => value === null ? 0 : null), [colour("line")]);
    traces.unshift({...heatmap, z: grid.cells(blanks), ...grey});
  }
  const axis = (along, reversed) => ({
    range: [along.low - along.step, along.high + along.step][reversed ? "reverse" : "slice"](),
    visible: grid.located, showgrid: false, constrain: "domain", tickformat: "d", ...along.size < 8 && {dtick: along.step},
  });
  const layout = {
    uirevision: "keep the zoom", margin: {l: 44, r: 44, t: 28, b: 28}, annotations: grid.located ? [flatMark(lie)] : [],
    xaxis: {...axis(across, lie.x_grows === "left"), side: lie.flat === "down" ? "top" : "bottom"},
    yaxis: {...axis(down, lie.y_grows === "down"), side: lie.flat === "left" ? "right" : "left", scaleanchor: "x", scaleratio: grid.aspect * across.step / down.step},
  };
  // Plotly reports clicks both before and after a double click, which should only zoom out.
  let doubled = -Infinity;
  const doubleclick = () => doubled = performance.now();
  const click = point => {
    const clicked = performance.now();
    setTimeout(() => doubled < clicked - DOUBLE_CLICK_MS && open(grid.rowAt(point)), DOUBLE_CLICK_MS);
  };
  return draw(chart, traces, layout, {hover: point => describe(grid.rowAt(point)), click, doubleclick});
}

function flatMark({flat, flat_from}) {
  const [x, y] = OUTWARD[flat];
  return {
    text: `${flat === "down" ? "▲" : "▼"} flat${flat_from}`, textangle: 90 * x, showarrow: false,
    xref: "x domain", yref: "y domain", x: 0.5 + x / 2, y: 0.5 - y / 2, xanchor: "center", yanchor: "middle",
    xshift: 10 * x, yshift: -10 * y, font: {color: colour("ink")},
  };
}

/** A still picture, of which a lot needs too many to make each a chart. `marked` is a row to ring. */
export function drawThumbnail(canvas, dies, orientation, marked) {
  const grid = new Grid(dies, orientation), {across, down, lie} = grid;
  const side = canvas.width = canvas.height = Math.round(canvas.clientWidth * Math.max(2, devicePixelRatio));
  const width = 0.94 * side / Math.max(across.size, down.size * grid.aspect), height = width * grid.aspect;
  const place = row => [
    side / 2 + (across.cell(grid.x[row]) - (across.size - 1) / 2) * width * (lie.x_grows === "left" ? -1 : 1),
    side / 2 + (down.cell(grid.y[row]) - (down.size - 1) / 2) * height * (lie.y_grows === "up" ? -1 : 1),
  ];
  const pen = canvas.getContext("2d"), grow = width > 10 ? -1 : 0.6;
  for (const wanted of new Set(["shipping", "on_hold", ...dies.outcome])) {
    pen.fillStyle = OUTCOMES.get(wanted)[1];
    dies.outcome.forEach((outcome, row) => {
      if (outcome !== wanted) return;
      const [x, y] = place(row);
      pen.fillRect(x - width / 2, y - height / 2, width + grow, height + grow);
    });
  }
  pen.fillStyle = pen.strokeStyle = colour("ink");
  if (grid.located) {
    const [x, y] = OUTWARD[lie.flat], [long, thin] = [side / 8, side / 80];
    const [wide, high] = x ? [thin, long] : [long, thin];
    pen.fillRect((side - wide) * (1 + x) / 2, (side - high) * (1 + y) / 2, wide, high);
  }
  if (marked !== undefined) {
    pen.lineWidth = side / 120;
    pen.arc(...place(marked), Math.max(width, side / 30), 0, 2 * Math.PI);
    pen.stroke();
  }
  canvas.dataset.drawn = Math.round(performance.now());
}
