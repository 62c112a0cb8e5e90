import {
  OUTCOMES, byId, colour, draw, element, figure, histogram, latest, offerTests, page, quantile, sayInstead, sorted, verticals, whole,
} from "./charts.js";
import {Grid, categories, drawMap} from "./maps.js";
import {getJson} from "./requests.js";

// Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
const PALETTE = ["#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#009e73", "#f0e442"];

const {path, revision, threshold} = page;
const dies = await getJson(`${path}/map`, {revision}).catch(error => {
  sayInstead(byId("map"), error.message);
  throw error;
});
const grid = new Grid(dies, page.orientation), scores = sorted(dies.score);
const mode = byId("colour"), readout = byId("readout"), hint = readout.textContent;
let whatIf = null;

const outcomeAt = row => OUTCOMES.get(dies.outcome[row])[0];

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

function byOutcome() {
  const labels = dies.outcome.map((_, row) => outcomeAt(row)), colours = new Map(OUTCOMES.values());
  for (const row of whatIf?.newly_screened ?? []) labels[row] = "Would be screened";
  for (const row of whatIf?.cleared ?? []) labels[row] = "Would be cleared";
  return byLabel(labels, colours.set("Would be screened", "#56b4e9").set("Would be cleared", "#56b4e9"));
}

function byChange() {
  const {die_row, retested, changed} = page.changes, labels = dies.outcome.map(() => "As before");
  die_row.forEach((row, at) => labels[row] = !retested[at] ? "Changed without a retest" : changed[at] ? "Retested, changed" : "Retested, the same");
  return byLabel(labels, new Map([
    ["Retested, changed", "#0072b2"], ["Retested, the same", "#56b4e9"], ["Changed without a retest", "#e69f00"], ["As before", colour("line")],
  ]));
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
  if (!byId("test").value) return {...byOutcome(), note: "Type or choose a test."};
  const {values, unit, test} = await getJson(`${path}/values`, {test: byId("test").value, revision});
  const passed = sorted(values.filter((_, row) => dies.decision[row] !== "fail"));
  const [zmin, zmax] = [quantile(passed, 0.005), quantile(passed, 0.995)];
  return {
    colouring: {values, colorscale: "Viridis", ...zmin < zmax && {zmin, zmax}}, legend: blank(values, "no result"),
    note: `${test}${unit && ` in ${unit}`}. The scale spans 99% of the tester-passed dies.`, tell: row => `${figure(values[row])} ${unit}`,
  };
}

const COLOURINGS = {
  outcome: byOutcome, changes: byChange, score: byScore, test: byTest, site: () => byNumber(dies.site, "site"),
  hard_bin: () => byNumber(dies.hard_bin, "hard bin"), soft_bin: () => byNumber(dies.soft_bin, "soft bin"),
};

function describe(row, more) {
  const name = grid.located ? `(${dies.die_x[row]}, ${dies.die_y[row]})` : dies.part_id[row] || `Row ${row}`;
  const facts = {score: dies.score[row] && figure(dies.score[row], 3), site: dies.site[row], "hard bin": dies.hard_bin[row], "soft bin": dies.soft_bin[row]};
  const known = Object.entries(facts).filter(([, value]) => value !== null).map(fact => fact.join(" "));
  readout.textContent = [name, more, outcomeAt(row), ...known].filter(Boolean).join(" · ");
}

const open = row => location.assign(`${path}/dies/${row}${page.earlier ? `?revision=${revision}` : ""}`);

const showMap = latest(readout, () => COLOURINGS[mode.value](), ({colouring, legend, note, tell}) => {
  byId("legend").replaceChildren(...legend.map(([text, background]) => {
    const entry = element("span", {textContent: text});
    entry.prepend(element("i", {className: "swatch", style: `background: ${background}`}));
    return entry;
  }));
  readout.textContent = note || hint;
  return drawMap(byId("map"), grid, colouring, row => describe(row, tell?.(row)), open);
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
  const {screened, scored, newly_screened, cleared, still_stopped, target_yield} = whatIf = answer;
  const change = newly_screened.length ? `${whole(newly_screened.length)} more would be stopped` : `${whole(cleared.length)} more would be cleared to ship`;
  const others = still_stopped ? ` Another ${whole(still_stopped)} would pass the model, but a binding rule, an earlier test or a scrap stops them.` : "";
  byId("what-if-result").textContent = `${whole(screened)} of ${whole(scored)} dies would be screened, and ${change}.${others} Nothing has changed.`;
  byId("what-if-next").hidden = false;
  byId("what-if-next").firstElementChild.search = `percent=${figure(100 * target_yield, 8)}`;
  mode.value = "outcome";
  return Promise.all([showMap(), showScores()]);
});

mode.addEventListener("change", showMap);
byId("show-changes")?.addEventListener("click", () => {
  showMap(mode.value = "changes");
  mode.scrollIntoView({behavior: "smooth"});
});
offerTests(async () => (await getJson(`${path}/tests`)).tests, () => showMap(mode.value = "test"));
byId("what-if")?.addEventListener("submit", event => {
  event.preventDefault();
  askWhatIf(event.target.percent.valueAsNumber);
});
await showMap();
await showScores();
