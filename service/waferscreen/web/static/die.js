import {
  byId, colour, draw, figure, histogram, latest, offerTests, page, plain, quantile, sayInstead, sorted, verticals,
} from "./charts.js";
import {COLOUR_BAR, drawThumbnail} from "./maps.js";
import {get, getJson} from "./requests.js";

const {path, wafer, row, revision, explanation} = page;
const dies = getJson(`${wafer}/map`, {revision, brief: true});

/** In the unit that the table shows the test in. */
function rescaled({test, unit, low, high, values}) {
  const [factor, name] = Object.hasOwn(page.units, test) ? page.units[test] : [1, unit], scale = value => value === null ? null : value / factor;
  const expected = explanation?.expected[explanation.tests.indexOf(test)] ?? null;
  return {unit: name, low: scale(low), high: scale(high), expected: scale(expected), values: values.map(scale)};
}

function showDistribution([measured, {decision}]) {
  const {unit, low, high, expected, values} = rescaled(measured), own = values[row];
  byId("test").value = measured.test;
  const passed = sorted(values.filter((_, other) => decision[other] !== "fail"));
  const limits = [["low", low], ["high", high]].filter(([, at]) => at !== null);
  const facts = [["This die", own], ...limits.map(([side, at]) => [`${side} limit`, at])];
  byId("distribution-readout").textContent =
    `${facts.map(([name, value]) => `${name}: ${figure(value, 6)} ${unit}`.trim()).join(", ")}. The bars are the tester-passed dies.`;
  if (!passed.length) return sayInstead(byId("distribution"), "No tester-passed die has a result for this test.");
  const marks = [
    {at: own, text: "this die", color: colour("screen")}, {at: expected, text: "expected", color: colour("accent"), dash: "dot"},
  ].filter(mark => mark.at !== null);
  const ends = [quantile(passed, 0.002), quantile(passed, 0.998), ...marks.map(mark => mark.at)];
  const [from, to] = [Math.min(...ends), Math.max(...ends)];
  for (const [side, at] of limits) if (from <= at && at <= to) marks.push({at, text: `${side} limit`, color: colour("ink"), dash: "dash"});
  const layout = {...verticals(marks), xaxis: {title: {text: plain(unit)}, nticks: 6}, yaxis: {title: {text: "dies"}}};
  return draw(byId("distribution"), [histogram(passed, from, to, () => "#8fc4ad")], layout);
}

const loadTest = test => Promise.all([getJson(`${wafer}/values`, {test, revision}), dies]);
const loadNames = async () => (explanation ?? await getJson(`${wafer}/tests`)).tests;
const pickTest = offerTests(loadNames, latest(byId("distribution-readout"), loadTest, showDistribution));

async function loadFlow() {
  if (byId("flow-kind").value === "deviation") {
    const colorscale = [[0, "#004a75"], [0.2, "#3f97cc"], [0.5, "#f3f4f5"], [0.8, "#e8883a"], [1, "#8c3c00"]];
    return {values: explanation.deviation, name: "sigmas", scale: {colorscale, zmin: -6, zmax: 6}};
  }
  const {residual} = await getJson(`${path}/reconstruction`, {revision});
  return {values: residual, name: "residual", scale: {colorscale: [[0, "#f3f4f5"], [0.6, "#e8883a"], [1, "#8c3c00"]], zmin: 0}};
}

function showFlow({values, name, scale}) {
  const width = Math.ceil(Math.sqrt(3.5 * values.length)), height = Math.ceil(values.length / width);
  const z = Array.from({length: height}, (_, line) => values.slice(line * width, (line + 1) * width));
  const indexAt = ({pointIndex: [line, column]}) => line * width + column;
  const hover = point => byId("flow-readout").textContent =
    `Test ${indexAt(point) + 1}, ${explanation.tests[indexAt(point)]} (program ${explanation.programs[indexAt(point)]}): ${figure(point.z, 3)} ${name}`;
  const trace = {
    type: "heatmap", z, y0: 1, dy: width, xgap: 1, ygap: 1, hoverinfo: "none", hoverongaps: false, ...scale,
    colorbar: {...COLOUR_BAR, len: 1, title: {text: name}},
  };
  const yaxis = {autorange: "reversed", showgrid: false, tick0: 1, dtick: width * Math.ceil(height / 8), title: {text: "place in the flow"}};
  const layout = {margin: {l: 40, r: 12, t: 4, b: 4}, xaxis: {visible: false}, yaxis};
  return draw(byId("flow"), [trace], layout, {hover, click: point => pickTest(explanation.tests[indexAt(point)])});
}

async function searchSimilar() {
  const button = byId("search-similar"), list = byId("similar-dies"), status = byId("similar-status");
  const cursor = () => list.lastElementChild?.dataset.cursor ?? "";
  const limit = byId("similar-limit");
  [button.disabled, limit.disabled, status.textContent] = [true, true, "Searching…"];
  try {
    // The service's templates wrote this, and escaped every name in it.
    list.insertAdjacentHTML("beforeend", await (await get(`${path}/similar`, {cursor: cursor(), limit: limit.value})).text());
    [button.hidden, button.textContent, status.textContent] = [!cursor(), "Search older wafers", cursor() ? "" : "There are no older wafers."];
  } catch (error) {
    status.textContent = error.message;
  }
  button.disabled = limit.disabled = false;
}

const leading = document.querySelector("[data-test]");
if (leading) pickTest(leading.dataset.test);
else sayInstead(byId("distribution"), "Choose a test.");
if (explanation) {
  const flow = latest(byId("flow-readout"), loadFlow, showFlow);
  byId("flow-kind").addEventListener("change", flow);
  flow();
}
if (byId("similar")) {
  byId("search-similar").addEventListener("click", searchSimilar);
  byId("similar-limit").addEventListener("change", () => searchSimilar(byId("similar-dies").replaceChildren()));
  if (page.failed) searchSimilar();
}
if (byId("place")) drawThumbnail(byId("place"), await dies, page.orientation, row);
