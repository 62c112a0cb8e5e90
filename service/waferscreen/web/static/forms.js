// What every page's forms share: ticking dies, going back, and suggestions for a test's name.

import {getJson, suggest} from "./requests.js";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function showSelection() {
  const form = document.getElementById("selection"), count = all("[name=die]:checked").length;
  if (!form) return;
  form.hidden = !count;
  document.getElementById("selected").textContent = `${count.toLocaleString("en")} ${count === 1 ? "die" : "dies"} selected`;
}

document.addEventListener("change", ({target}) => {
  if (target.matches("[data-ticks]")) for (const box of all("[name=die]", target.closest("table"))) box.checked = target.checked;
  showSelection();
});
addEventListener("pageshow", showSelection);
showSelection();

for (const link of all("[data-back]")) link.addEventListener("click", event => {
  if (!document.referrer) return;
  event.preventDefault();
  history.back();
});
for (const input of all("[data-suggest]")) suggest(input, async () => (await getJson("/dies/tests")).items);
