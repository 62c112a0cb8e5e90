import {
  byId, colour, draw, element, figure, getJson, histogram, latest, offerTests, page, quantile, sayInstead, sorted, verticals, whole,
} from "./charts.js";
import {Grid, OUTCOMES, categories, drawMap, outcomesOf} from "./maps.js";

// Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
const PALETTE = ["#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#009e73", "#f0e442"];

const {path, revision, threshold} = page;
const dies = await getJson(`${path}/map`, {revision}).catch(error => {
  sayInstead(byId("map"), error.message);
  throw error;
});
const grid = new Grid(dies, page.orientation), outcomes = outcomesOf(dies), scores = sorted(dies.score);
const mode = byId("colour"), readout = byId("readout"), hint = readout.textContent;
let whatIf = null;

/** Sampled testing clears dies that nobody released, and an earlier screen holds back dies that nobody scrapped. */
function outcomeAt(row) {
  if (outcomes[row] === "released" && dies.decision[row] === "unscored") return "unscored but cleared";
  if (outcomes[row] !== "scrapped") return outcomes[row];
  if (dies.rejected_at[row]) return "rejected earlier";
  return dies.screened_before[row] ? "screened before" : dies.in_doubt[row] ? "in doubt" : "scrapped";
}

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

/** `colours` maps each label to its colour, in the legend's order. */
function byLabel(labels, colours) {
  const names = [...colours.keys()], counts = tally(labels);
  const legend = names.filter(name => counts.has(name)).map(name => [`${name}: ${whole(counts.get(name))}`, colours.get(name)]);
  const codes = labels.map(label => label === null ? null : names.indexOf(label));
  return {colouring: categories(codes, [...colours.values()]), legend};
}

function byDecision() {
  const labels = outcomes.map((_, row) => outcomeAt(row)), colours = new Map(OUTCOMES.map(name => [name, colour(name)]));
  colours.set("unscored but cleared", colour("released")).set("screened before", colour("scrapped"));
  colours.set("rejected earlier", colour("scrapped"));
  colours.set("in doubt", colour("unscored")).set("withdrawn", colour("line"));
  for (const row of whatIf?.newly_screened ?? []) labels[row] = "would be screened";
  for (const row of whatIf?.cleared ?? []) labels[row] = "would pass";
  return byLabel(labels, colours.set("would be screened", "#56b4e9").set("would pass", "#56b4e9"));
}

/** The commonest get a colour each, and the rest share one. */
function byNumber(values, noun) {
  const palette = [colour("pass"), ...PALETTE], counts = tally(values.filter(value => value !== null));
  const commonest = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, palette.length);
  const colours = new Map(commonest.map((value, rank) => [`${noun} ${value}`, palette[rank]])).set("others", colour("fail"));
  const labels = values.map(value => value === null ? null : commonest.includes(value) ? `${noun} ${value}` : "others");
  return {...byLabel(labels, colours), note: counts.size ? "" : `The file has no ${noun}s.`};
}

const blank = (values, text) => values.includes(null) ? [[text, colour("line")]] : [];

function byScore() {
  const zmin = Math.min(scores[0] ?? 0, threshold - 1e-6), zmax = threshold + (threshold - zmin);
  const colorscale = [[0, "#e9f3f9"], [0.5, "#56a4d9"], [0.5, "#f0a04b"], [1, "#7a2c00"]];
  return {colouring: {values: dies.score, colorscale, zmin, zmax}, legend: blank(dies.score, "no score"), note: "Orange is above the threshold."};
}

async function byTest() {
  if (!byId("test").value) return {...byDecision(), note: "Type or choose a test."};
  const {values, unit, test} = await getJson(`${path}/values`, {test: byId("test").value, revision});
  const passed = sorted(values.filter((_, row) => outcomes[row] !== "fail"));
  const [zmin, zmax] = [quantile(passed, 0.005), quantile(passed, 0.995)];
  return {
    colouring: {values, colorscale: "Viridis", ...zmin < zmax && {zmin, zmax}}, legend: blank(values, "no result"),
    note: `${test}${unit && ` in ${unit}`}. The scale spans 99% of the tester-passed dies.`, tell: row => `${figure(values[row])} ${unit}`,
  };
}

const COLOURINGS = {
  decision: byDecision, score: byScore, test: byTest, site: () => byNumber(dies.site, "site"),
  hard_bin: () => byNumber(dies.hard_bin, "hard bin"), soft_bin: () => byNumber(dies.soft_bin, "soft bin"),
};

function describe(row, more) {
  const name = grid.located ? `(${dies.die_x[row]}, ${dies.die_y[row]})` : dies.part_id[row] || `Row ${row}`;
  const facts = {score: dies.score[row] && figure(dies.score[row], 3), site: dies.site[row], "hard bin": dies.hard_bin[row], "soft bin": dies.soft_bin[row]};
  const known = Object.entries(facts).filter(([, value]) => value !== null).map(fact => fact.join(" "));
  readout.textContent = [name, more, outcomeAt(row), ...known].filter(Boolean).join(" · ");
}

const showMap = latest(readout, () => COLOURINGS[mode.value](), ({colouring, legend, note, tell}) => {
  byId("legend").replaceChildren(...legend.map(([text, background]) => {
    const entry = element("span", {textContent: text});
    entry.prepend(element("i", {className: "swatch", style: `background: ${background}`}));
    return entry;
  }));
  readout.textContent = note || hint;
  return drawMap(byId("map"), grid, colouring, row => describe(row, tell?.(row)), row => location.assign(`${path}/dies/${row}`));
});

function showScores() {
  if (!scores.length) return sayInstead(byId("scores"), "No die has a score.");
  const marks = [{at: threshold, text: `threshold ${figure(threshold, 3)}`, color: colour("ink")}];
  if (whatIf) marks.push({at: whatIf.threshold, text: "what if", color: colour("accent"), dash: "dot"});
  const low = Math.min(scores[0], threshold), highest = Math.max(...marks.map(mark => mark.at));
  const high = Math.max(highest, Math.min(scores.at(-1), low + 3 * (highest - low)));
  const bars = histogram(scores, low, high, score => score > threshold ? colour("screen") : "#8fc4ad");
  const xaxis = {title: {text: high < scores.at(-1) ? "score; the last bar takes all above" : "score"}};
  return draw(byId("scores"), [bars], {...verticals(marks), xaxis, yaxis: {title: {text: "dies"}}});
}

const askWhatIf = latest(byId("what-if-result"), percent => getJson(`${path}/what-if`, {target_yield: percent / 100}), answer => {
  const {screened, scored, newly_screened, cleared} = whatIf = answer;
  const change = cleared.length ? `${whole(cleared.length)} fewer` : `${whole(newly_screened.length)} more`;
  byId("what-if-result").textContent = `The model would screen ${whole(screened)} of ${whole(scored)} dies: ${change}. Nothing has changed.`;
  mode.value = "decision";
  return Promise.all([showMap(), showScores()]);
});

mode.addEventListener("change", showMap);
offerTests(async () => (await getJson(`${path}/tests`)).tests, () => showMap(mode.value = "test"));
byId("what-if")?.addEventListener("submit", event => {
  event.preventDefault();
  askWhatIf(event.target.percent.valueAsNumber);
});
await showMap();
await showScores();
