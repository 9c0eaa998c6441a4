// What every served page has: its state in the address, and the light and dark themes.
"use strict";

const address = () => new URLSearchParams(location.search);

// Each change is a name with its new value or values. No value removes it.
function navigate(changes, how = "pushState") {
  const parameters = address();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values ?? []].flat()) parameters.append(name, value);
  }
  history[how](null, "", `?${parameters}`);
  followAddress();
}

function followAddress() {
  const parameters = address();
  document.documentElement.dataset.theme = parameters.get("theme") ?? "";
  parameters.delete("viewPanel");
  for (const link of document.querySelectorAll("nav a")) link.search = parameters;
  dispatchEvent(new Event("addresschange"));
}

// Not at once, or the layout that it forces would hold up a board's request for its data.
function revealCurrentTab() {
  requestAnimationFrame(() => document.querySelector("nav [aria-current]")?.scrollIntoView({block: "nearest", inline: "center"}));
}

document.getElementById("theme").onclick = () => {
  const dark = (address().get("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  navigate({theme: dark ? "light" : "dark"}, "replaceState");
};
addEventListener("popstate", followAddress);
followAddress();
revealCurrentTab();
