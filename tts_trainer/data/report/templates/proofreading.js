"use strict";
const element = (id) => document.getElementById(id);
const player = element("player"), listName = element("clips").dataset.list;
const clips = JSON.parse(element("data").textContent);  // in reading order
const shown = [...clips].sort((a, b) => b.doubt - a.doubt);
let current = null, playing = null, savedFile = null, editsAtRisk = false;

const say = (message) => { element("message").textContent = message; };

// Edits are stored under the clip's own facts, so they outlast a new page for the same clips, and reach no other clip.
function restore(clip) {
  let stored = null;
  try { stored = JSON.parse(localStorage.getItem(clip.key)); } catch { /* `change` warns of it */ }
  clip.state = { text: clip.text, dropped: clip.dropped, checked: false, ...stored };
}

function change(clip, changes) {
  Object.assign(clip.state, changes);
  try {
    localStorage.setItem(clip.key, JSON.stringify(clip.state));
  } catch {
    editsAtRisk = true;
    say("This browser does not keep your edits. Save the list before you close or reload the page.");
  }
  draw(clip);
}

function draw({ row, field, box, state }) {
  if (field.value !== state.text) field.value = state.text;
  box.checked = state.dropped;
  row.classList.toggle("dropped", state.dropped);
  row.classList.toggle("checked", state.checked);
}

function count() {
  const kept = clips.filter((clip) => !clip.state.dropped);
  const minutes = kept.reduce((sum, clip) => sum + clip.seconds, 0) / 60;
  const checked = clips.filter((clip) => clip.state.checked).length;
  const edited = clips.filter((clip) => clip.state.text !== clip.text).length;
  element("counts").textContent =
    `${kept.length} kept (${minutes.toFixed(1)} min), ${clips.length - kept.length} dropped, ${edited} edited, ` +
    `${checked} of ${clips.length} checked`;
}

function stop() {
  player.pause();
  playing?.row.classList.remove("playing");
  playing = null;
}

function play(clip) {
  stop();
  playing = clip;
  clip.row.classList.add("playing");
  player.src = clip.url;
  player.play().catch((error) => {
    if (error.name === "AbortError") return;  // another clip took over
    stop();
    say(`Cannot play ${clip.audio}. This page must stay in the folder of its corpus.`);
  });
}

const playOrStop = (clip) => (playing === clip ? stop() : play(clip));

function goTo(clip) {
  clip.field.focus({ preventScroll: true });
  clip.row.scrollIntoView({ block: "center" });
}

function listText() {
  const rows = clips.map(({ audio, speaker, language, state }) => ({
    audio,
    speaker: speaker || undefined,
    text: state.text.trim().replace(/\s+/g, " "),
    language: language || undefined,
    dropped: state.dropped || undefined,
  }));
  return rows.map((row) => JSON.stringify(row) + "\n").join("");
}

async function save() {
  if (window.showSaveFilePicker) {
    try {
      savedFile ??= await showSaveFilePicker({ suggestedName: listName });
      const stream = await savedFile.createWritable();
      await stream.write(listText());
      await stream.close();
      editsAtRisk = false;
      return say(`Saved ${savedFile.name} at ${new Date().toLocaleTimeString()}.`);
    } catch (error) {
      savedFile = null;
      if (error.name === "AbortError") return say("The list was not saved.");
    }
  }
  const href = URL.createObjectURL(new Blob([listText()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: listName }).click();
  editsAtRisk = false;
  say(`The list is among your downloads. Move it into the folder of this page, as ${listName}.`);
}

async function openList(file) {
  let rows;
  try {
    const lines = (await file.text()).split("\n").filter((line) => line.trim());
    rows = new Map(lines.map((line) => JSON.parse(line)).map((row) => [row.audio, row]));
  } catch {
    return say(`${file.name} is not a list that this page has saved. Nothing was changed.`);
  }
  const listed = clips.filter((clip) => typeof rows.get(clip.audio)?.text === "string");
  say(`${file.name} has ${listed.length} of the ${clips.length} clips here. They are now as it has them.`);
  for (const clip of listed) {
    const { text, dropped } = rows.get(clip.audio);
    change(clip, { text, dropped: Boolean(dropped) });
  }
  count();
}

function addRow(clip, place) {
  const row = element("row").content.firstElementChild.cloneNode(true);
  const field = row.querySelector("textarea"), box = row.querySelector("input");
  Object.assign(clip, { row, field, box, place, key: JSON.stringify([clip.audio, clip.seconds, clip.text]) });
  row.classList.toggle("doubtful", clip.doubt > 0);
  row.querySelector(".doubt").textContent = clip.note;
  row.querySelector(".about").textContent = [clip.audio, clip.speaker, `${clip.seconds.toFixed(1)} s`].filter(Boolean).join(" · ");
  field.setAttribute("aria-label", `Text of ${clip.audio}`);
  if (clip.language) field.lang = clip.language;
  field.onfocus = () => { current = clip; };
  field.oninput = () => { change(clip, { text: field.value }); count(); };
  box.onchange = () => { change(clip, { dropped: box.checked }); count(); field.focus(); };
  row.querySelector("button").onclick = () => { field.focus(); playOrStop(clip); };
  restore(clip);
  draw(clip);
  element("clips").append(row);
}

document.onkeydown = (event) => {
  const command = (event.ctrlKey || event.metaKey) && !event.altKey ? event.key.toLowerCase() : "";
  const is = (letter) => command === letter || (/^[^a-z]$/.test(command) && event.code === `Key${letter.toUpperCase()}`);
  if (event.isComposing || !current) return;
  if (is("s")) {
    save();
  } else if (is("d")) {
    change(current, { dropped: !current.state.dropped });
  } else if (event.key === "Escape") {
    playOrStop(current);
  } else if (event.key === "Enter" && !event.target.matches("button, summary")) {
    if (!event.shiftKey) change(current, { checked: true });
    const next = shown[current.place + (event.shiftKey ? -1 : 1)];
    if (next) { goTo(next); play(next); } else if (!event.shiftKey) say("That was the last clip. Save the list.");
  } else {
    return;
  }
  event.preventDefault();
  count();
};

player.onended = stop;
element("save").onclick = save;
element("open").onclick = () => element("chooser").click();
element("chooser").onchange = async ({ target }) => { await openList(target.files[0]); target.value = ""; };
window.onbeforeunload = (event) => { if (editsAtRisk) event.preventDefault(); };
window.onstorage = ({ key }) => {  // an edit in another tab
  for (const clip of clips.filter((one) => one.key === key)) { restore(clip); draw(clip); count(); }
};

history.scrollRestoration = "manual";
shown.forEach(addRow);
count();
current = shown.find((clip) => !clip.state.checked) ?? shown[0];
if (current?.place) goTo(current); else current?.field.focus({ preventScroll: true });
