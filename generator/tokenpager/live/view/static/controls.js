// The live board: loading, refreshing, and the controls, whose state is the page's address.
"use strict";

const ALL = "$__all";
const UNITS = {s: [1, "second"], m: [60, "minute"], h: [3600, "hour"], d: [86400, "day"]};
// Longer than the server waits for any one query.
const SILENCE_MS = 75000;
const boardTabs = [...document.querySelectorAll(".tabs a[data-uid]")];
const rangeMenu = byId("range"), rangeForm = rangeMenu.querySelector("form");
const setting = name => address().get(name) ?? currentTab.dataset[name];
const zoomTo = (start, end) => navigate({from: Math.round(start) * 1000, to: Math.max(Math.round(end), Math.round(start) + 1) * 1000});
const board = new Board({onZoom: zoomTo, onExpand: id => navigate({viewPanel: board.options.only ? null : id})});
let currentTab = null, loading = null, timer = null, loadedFor = null, shownRange = null;

// A broken connection just ends the messages, and `load` sees that the last one is missing.
async function* readMessages(signal) {
  const parameters = address();
  parameters.set("utcOffset", utcOffset(Date.now() / 1000, board.options.local));
  try {
    const reply = await fetch(`/api/d/${currentTab.dataset.uid}?${parameters}`, {signal});
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines) yield JSON.parse(line);
    }
  } catch (error) {
    console.warn(error);
  }
}

async function load() {
  loading?.abort();
  clearTimeout(timer);
  const mine = loading = new AbortController();
  let last = null, silence = null;
  const listen = () => {
    clearTimeout(silence);
    silence = setTimeout(() => mine.abort(), SILENCE_MS);
  };
  listen();
  byId("board").ariaBusy = "true";
  for (const panel of board.panels) if (panel.body) panel.classList.add("loading");
  for await (last of readMessages(mine.signal)) {
    if (mine !== loading) break;
    listen();
    board.receive(last);
    if (last.type === "layout") showControls(last);
    if (last.type === "choices") showChoices(last);
  }
  clearTimeout(silence);
  if (mine !== loading) return;
  if (last?.type !== "done" && last?.type !== "failure") {
    board.failure({heading: "No answer from tokenpager view", text: "Check that it is still running."});
  }
  const clock = dateTime(Date.now() / 1000, board.options.local).slice(11);
  byId("updated").textContent = `${last?.type === "done" ? "Updated" : "Failed at"} ${clock}`;
  byId("board").ariaBusy = "false";
  schedule();
}

function schedule() {
  clearTimeout(timer);
  const [, amount, unit] = /^(\d{1,4})([smh])$/.exec(setting("refresh")) ?? [];
  if (amount) timer = setTimeout(() => document.hidden || load(), 1000 * Math.max(5, amount * UNITS[unit][0]));
}

function timeText(text) {
  return /^\d{12,13}$/.test(text) ? dateTime(text / 1000, board.options.local) : text;
}

function rangeText(from, to) {
  const [, amount, unit] = to === "now" && /^now-(\d+)([smhd])$/.exec(from) || [];
  if (amount) return `Last ${amount === "1" ? UNITS[unit][1] : `${amount} ${UNITS[unit][1]}s`}`;
  const [start, end] = [timeText(from), timeText(to)];
  return `${start} to ${start.slice(0, 11) === end.slice(0, 11) ? end.slice(11) : end}`;
}

function showControls({start, end, variables}) {
  shownRange = [start, end];
  const names = variables.map(({name}) => name).join(), holder = byId("variables");
  if (holder.dataset.names !== names) holder.replaceChildren(...variables.map(variableControl));
  holder.dataset.names = names;
  for (const {name, type, selected} of variables) {
    const control = Object.assign(byId(`var-${name}`), {selected});
    if (type !== "textbox") control.querySelector("b").textContent = selected.includes(ALL) ? "All" : selected.join(", ");
    else if (control !== document.activeElement) control.value = selected[0];
  }
}

function variableControl({name, label, type}) {
  const id = `var-${name}`;
  if (type !== "textbox") {
    return element("details", {id, className: "menu"}, element("summary", {}, `${label} `, element("b")), element("div"));
  }
  const onchange = ({target}) => navigate({[id]: target.value});
  return element("label", {}, label, element("input", {id, size: 5, inputMode: "decimal", onchange}));
}

function showChoices({name, values}) {
  const menu = byId(`var-${name}`), list = menu.lastChild, scrolled = list.scrollTop;
  const onchange = ({target}) => {
    const ticked = [...list.querySelectorAll(":checked")].map(box => box.value).filter(value => value !== ALL);
    navigate({[menu.id]: target.value === ALL ? null : ticked});
  };
  list.replaceChildren(...[...new Set([ALL, ...values, ...menu.selected])].map(value => element("label", {},
    element("input", {type: "checkbox", value, checked: menu.selected.includes(value), onchange}), value === ALL ? "All" : value)));
  list.scrollTop = scrolled;
}

function showRangeAndRefresh() {
  const refresh = setting("refresh"), [from, to] = [setting("from"), setting("to")];
  const zone = board.options.local ? new Date().toLocaleTimeString("en", {timeZoneName: "short"}).split(/\s/).at(-1) : "UTC";
  rangeMenu.firstElementChild.textContent = `${rangeText(from, to)} (${zone})`;
  [rangeForm.elements.from.value, rangeForm.elements.to.value] = [timeText(from), timeText(to)];
  if (![...byId("refresh").options].some(({value}) => value === refresh)) byId("refresh").add(new Option(`Every ${refresh}`, refresh));
  byId("refresh").value = refresh;
}

// The last board goes at once, so that its numbers never stand under this one's name.
function switchTo(tab) {
  currentTab = tab;
  for (const other of boardTabs) other.ariaCurrent = other === tab ? "page" : null;
  revealCurrentTab();
  document.title = `${tab.text} - tokenpager`;
  byId("updated").textContent = "";
  board.clear();
}

function followBoardAddress() {
  const parameters = address(), uid = decodeURIComponent(location.pathname.split("/").filter(Boolean)[1]);
  if (uid !== currentTab?.dataset.uid) switchTo(boardTabs.find(tab => tab.dataset.uid === uid));
  Object.assign(board.options, {local: parameters.get("timezone") !== "utc", only: parameters.get("viewPanel")});
  parameters.delete("theme");
  const wanted = `${uid}?${parameters}`;
  if (loadedFor === wanted) repaintCharts();
  else load();
  loadedFor = wanted;
  // After `load`, since the name of the time zone is slow to look up.
  showRangeAndRefresh();
}

// Staying in the page spares starting Plotly again.
for (const tab of boardTabs) {
  tab.onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history[tab.href === location.href ? "replaceState" : "pushState"](null, "", tab.href);
    loadedFor = null; // the current tab's own link loads it again
    followAddress();
  };
}
for (const button of rangeForm.querySelectorAll("button[value]")) {
  button.textContent = rangeText(button.value, "now");
  button.onclick = () => {
    rangeMenu.open = false;
    navigate({from: button.value, to: "now"});
  };
}
rangeForm.onsubmit = event => {
  event.preventDefault();
  rangeMenu.open = false;
  const typed = name => {
    const text = rangeForm.elements[name].value.trim(), plain = /^(\d{4}-\d\d-\d\d)(?:[ T]([\d:]+))?$/.exec(text);
    return plain && Date.parse(`${plain[1]}T${plain[2] ?? "00:00"}${board.options.local ? "" : "Z"}`) || text;
  };
  navigate({from: typed("from"), to: typed("to")});
};
byId("zoom-out").onclick = () => {
  if (!shownRange) return;
  const [start, end] = shownRange, last = Math.min(Date.now() / 1000, end + (end - start) / 2);
  zoomTo(last - 2 * (end - start), last);
};
byId("refresh").onchange = ({target}) => navigate({refresh: target.value}, "replaceState");
byId("reload").onclick = load;
addEventListener("click", ({target}) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
});
document.addEventListener("visibilitychange", () => document.hidden || !setting("refresh") || load());
addEventListener("addresschange", followBoardAddress);
followBoardAddress();
