import {byId, colour, latest, page} from "./charts.js";
import {COLOUR_BAR, Grid, drawMap, drawThumbnail} from "./maps.js";
import {getJson} from "./requests.js";

const DECISIONS = {screened: "screen", failed: "fail", unscored: "unscored"};

function showStack(stack) {
  const counted = byId("stacked").value, values = stack[counted];
  const zmax = values.reduce((a, b) => Math.max(a, b), 1);
  const colorscale = [[0, "#e6eaee"], [0.3, "#f7d9b0"], [0.7, colour("screen")], [1, "#5c2100"]];
  const colorbar = {...COLOUR_BAR, dtick: Math.ceil(zmax / 6), title: {text: "wafers"}};
  const describe = row => byId("readout").textContent =
    `(${stack.die_x[row]}, ${stack.die_y[row]}): ${counted} on ${values[row]} of ${stack.dies[row]} wafers. Click for its dies.`;
  const open = row => location.assign(`${page.dies}&${new URLSearchParams({
    die_x: stack.die_x[row], die_y: stack.die_y[row], decision: values[row] ? DECISIONS[counted] : "",
  })}`);
  return drawMap(byId("map"), new Grid(stack, page.orientation), {values, colorscale, colorbar, zmin: 0, zmax}, describe, open);
}

if (page.orientation) {
  const stack = getJson(`/lots/${page.id}/stack`), show = latest(byId("readout"), () => stack, showStack);
  byId("stacked").addEventListener("change", show);
  show();
}

// Fetched as they come into view, since a lot of packaged parts can have hundreds.
const watcher = new IntersectionObserver(entries => {
  for (const {target} of entries.filter(entry => entry.isIntersecting)) {
    watcher.unobserve(target);
    const load = () => getJson(`/wafers/${target.dataset.wafer}/map`, {brief: true});
    latest(target.parentNode.lastElementChild, load, dies => drawThumbnail(target, dies, page.orientation))();
  }
}, {rootMargin: "600px"});
document.querySelectorAll("canvas[data-wafer]").forEach(canvas => watcher.observe(canvas));
