"use strict";
const byId = (id) => document.getElementById(id);
const menus = [...document.querySelectorAll("#blind select")];
let waiting, current, wins, heard;

const pauseOthers = (playing) => document.querySelectorAll("audio").forEach((item) => item !== playing && item.pause());
document.addEventListener("play", (event) => pauseOthers(event.target), true);

function showBlind(blind) {
  pauseOthers();
  byId("blind").hidden = !blind;
  byId("results").hidden = blind;
}

function start() {
  [waiting, wins, heard] = [[...document.querySelectorAll(".sentence")], [0, 0], 0];
  if (menus[0].selectedIndex === menus[1].selectedIndex) return finish("Choose two different voices.");
  byId("trial").hidden = false;
  byId("outcome").hidden = true;
  next();
}

function next() {
  if (!waiting.length) return finish(outcome());
  const [sentence] = waiting.splice(Math.floor(Math.random() * waiting.length), 1);
  current = Math.random() < 0.5 ? [0, 1] : [1, 0]; // which menu's voice is A, and which is B
  byId("progress").textContent = `Sentence ${heard + 1} of ${heard + 1 + waiting.length}`;
  byId("text").textContent = sentence.querySelector(".text").textContent;
  ["A", "B"].forEach((name, side) => {
    const audio = sentence.querySelectorAll("audio")[menus[current[side]].selectedIndex].cloneNode();
    byId(`side-${name.toLowerCase()}`).replaceChildren(name, audio);
  });
}

// The chance that a coin's tosses split at least so unevenly: a two-sided sign test.
function chance(fewer, all) {
  let term = 0.5 ** all, sum = term;
  for (let k = 1; k <= fewer; k++) sum += term *= (all - k + 1) / k;
  return Math.min(1, 2 * sum);
}

function outcome() {
  const votes = wins[0] + wins[1], p = chance(Math.min(...wins), votes);
  const tally = `${menus[0].value}: ${wins[0]}. ${menus[1].value}: ${wins[1]}. No difference: ${heard - votes}.`;
  const winner = menus[wins[0] > wins[1] ? 0 : 1].value;
  return `${tally} ${p < 0.05 ? `You prefer ${winner}` : "That could be chance"} (p = ${p.toFixed(3)}).`;
}

function finish(message) {
  pauseOthers();
  byId("trial").hidden = true;
  Object.assign(byId("outcome"), { hidden: false, textContent: message });
}

for (const button of document.querySelectorAll("[data-side]")) {
  button.onclick = () => {
    if (button.dataset.side) wins[current[button.dataset.side]]++;
    heard++;
    next();
  };
}
byId("begin").onclick = () => (showBlind(true), start());
byId("leave").onclick = () => showBlind(false);
byId("reveal").onclick = () => finish(outcome());
byId("again").onclick = menus[0].onchange = menus[1].onchange = start;
