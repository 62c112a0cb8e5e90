// What the pages' scripts share: their data, and one look for every chart.

import {suggest} from "./requests.js";

export const byId = id => document.getElementById(id);
export const page = JSON.parse(byId("data").textContent);
/** From each outcome to its label and colour, in the order of a legend. */
export const OUTCOMES = new Map(page.outcomes);
export const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const whole = number => number.toLocaleString("en");

export function figure(number, digits = 5) {
  if (number === null) return "no result";
  const rounded = Number(number.toPrecision(digits)), size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

/** Plotly reads tags, entities and %{fields} in any label, so a name goes through this first. */
export const plain = name => name.replace(/[&<>%$]/g, character => `&#${character.charCodeAt(0)};`);

export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Wraps `load` and `show` so that only the latest call is shown, and a failure is told in `status`. */
export function latest(status, load, show) {
  let calls = 0;
  return async (...given) => {
    const call = ++calls;
    try {
      const loaded = await load(...given);
      if (call === calls) await show(loaded);
    } catch (error) {
      if (call === calls) status.textContent = error.message;
    }
  };
}

export function sayInstead(chart, text) {
  Plotly.purge(chart);
  chart.replaceChildren(element("p", {className: "empty", textContent: text}));
}

/** `events` are Plotly's, without their prefix, and get the point under the pointer. */
export async function draw(chart, traces, layout, events = {}) {
  const axis = {gridcolor: colour("line"), zeroline: false, automargin: true, exponentformat: "e"};
  const font = {family: getComputedStyle(chart).fontFamily, size: 11, color: colour("muted")};
  // Buttons are named one by one, since Plotly's default set has one that uploads the chart.
  const config = {responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage", "resetScale2d"]]};
  chart.querySelector(".empty")?.remove();
  await Plotly.react(chart, traces, {
    font, showlegend: false, margin: {l: 40, r: 12, t: 24, b: 32}, ...layout,
    xaxis: {...axis, ...layout.xaxis}, yaxis: {...axis, ...layout.yaxis},
  }, config);
  for (const [name, handle] of Object.entries(events)) {
    chart.removeAllListeners(`plotly_${name}`);
    chart.on(`plotly_${name}`, event => handle(event?.points?.[0]));
  }
  chart.dataset.drawn = Math.round(performance.now());
}

export const sorted = values => Float64Array.from(values.filter(value => value !== null)).sort();
export const quantile = (ordered, share) => ordered[Math.round(share * (ordered.length - 1))];

/** Bars over `low` to `high`. Values beyond go into the end bars, so that one wild die cannot flatten the rest. */
export function histogram(values, low, high, colourAt) {
  const bars = 60, width = (high - low || Math.abs(low) || 1) / (bars - 1), counts = Array(bars).fill(0);
  for (const value of values) counts[Math.max(0, Math.min(bars - 1, Math.round((value - low) / width)))]++;
  const x = counts.map((_, bar) => low + bar * width);
  return {type: "bar", x, y: counts, width: 0.9 * width, marker: {color: x.map(colourAt)}, hovertemplate: "%{y:,} dies<extra></extra>"};
}

/** Labelled vertical lines, from marks of {at, text, color, dash}. Labels stack so that close ones can be read. */
export function verticals(marks) {
  return {
    shapes: marks.map(({at, color, dash}) => ({type: "line", x0: at, x1: at, yref: "paper", y0: 0, y1: 1, line: {color, dash, width: 1.5}})),
    annotations: marks.map(({at, text, color}, place) => ({
      x: at, yref: "paper", y: 1, yshift: 14 - 17 * place, yanchor: "top", text, showarrow: false, font: {color}, bgcolor: "white",
    })),
  };
}

/** Calls `choose` with a test that is typed into the picker or clicked anywhere on the page. */
export function offerTests(loadNames, choose) {
  const picker = byId("test"), pick = test => choose(picker.value = test);
  suggest(picker, loadNames);
  picker.addEventListener("focus", () => picker.select());
  picker.addEventListener("change", () => picker.value && choose(picker.value));
  for (const button of document.querySelectorAll("[data-test]")) button.addEventListener("click", () => pick(button.dataset.test));
  return pick;
}
