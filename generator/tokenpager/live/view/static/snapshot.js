// Shows the board that the address names, from the messages saved in the file.
"use strict";

const saved = JSON.parse(byId("loaded").textContent), board = new Board({}), tabs = [...document.querySelectorAll(".tabs a")];

function showSaved() {
  const current = tabs.find(tab => tab.hash === location.hash) ?? tabs[0];
  for (const tab of tabs) tab.ariaCurrent = tab === current ? "page" : null;
  for (const message of saved[current.hash.slice(1)]) board.receive(message);
}

addEventListener("hashchange", showSaved);
showSaved();
