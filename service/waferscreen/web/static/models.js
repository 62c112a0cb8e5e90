import {byId, colour, draw, page, plain} from "./charts.js";

const lots = page.yields;

if (lots.length) {
  // By arrival and not by the clock, on which a day's lots would fall on top of each other.
  const x = lots.map((_, place) => place), ticks = x.filter(place => place % Math.ceil(x.length / 10) === 0);
  const day = lot => lot.received_at.slice(0, 10);
  const calibrated = {
    name: "calibrated", mode: "lines", x: [-0.5, ...x, x.length - 0.5], y: [lots[0], ...lots, lots.at(-1)].map(lot => lot.target_yield),
    line: {color: colour("ink"), dash: "dash", width: 1.5, shape: "hvh"}, hoverinfo: "skip",
  };
  const realized = {
    name: "realized", mode: "lines+markers", x, y: lots.map(lot => lot.realized_yield), line: {color: colour("released"), width: 1.5}, marker: {size: 8},
    text: lots.map(lot => `${plain(lot.lot_key)}, ${day(lot)}<br>model ${plain(lot.model_version)}`), hovertemplate: "%{y:.2%}<br>%{text}<extra></extra>",
  };
  const swaps = x.filter(place => place && lots[place].model_version !== lots[place - 1].model_version);
  const shapes = swaps.map(place => ({
    type: "line", x0: place - 0.5, x1: place - 0.5, yref: "paper", y0: 0, y1: 1, line: {color: colour("muted"), width: 1, dash: "dot"},
  }));
  const xaxis = {showgrid: false, tickvals: ticks, ticktext: ticks.map(place => `${plain(lots[place].lot_key.slice(0, 20))}<br>${day(lots[place])}`)};
  const layout = {showlegend: true, legend: {orientation: "h", y: 1.12}, shapes, xaxis, yaxis: {tickformat: ".2~%"}};
  draw(byId("yields"), [calibrated, realized], layout, {click: point => location.assign(`/lots/${lots[point.x].lot_id}`)});
}
