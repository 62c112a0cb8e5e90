// Plots the test that is chosen on a die's page against its value at an earlier insertion.

import {byId, colour, draw, figure, latest, page, plain} from "./charts.js";
import {getJson} from "./requests.js";

const {wafer, row, revision} = page, readout = byId("pairs-readout"), product = byId("earlier-product");

function show({test, product, earlier, later, earlier_unit, later_unit}) {
  readout.textContent = `${test}: this die read ${figure(earlier[row], 6)} at ${product} and ${figure(later[row], 6)} here.`;
  const dots = (x, y, color, size) => ({type: "scatter", mode: "markers", x, y, marker: {color, size}, hoverinfo: "x+y"});
  const axis = (name, unit) => ({title: {text: plain(unit ? `${name}, in ${unit}` : name)}, nticks: 6});
  const traces = [dots(earlier, later, "#8fc4ad", 4), dots([earlier[row]], [later[row]], colour("screen"), 11)];
  return draw(byId("pairs"), traces, {xaxis: axis(`at ${product}`, earlier_unit), yaxis: axis("here", later_unit)});
}

const plot = latest(readout, test => getJson(`${wafer}/pairs`, {test, product: product.value, revision}), show);
const buttons = document.querySelectorAll("[data-test]");
for (const button of buttons) button.addEventListener("click", () => plot(button.dataset.test));
for (const box of [byId("test"), product]) box.addEventListener("change", () => byId("test").value && plot(byId("test").value));
if (buttons.length) plot(buttons[0].dataset.test);
