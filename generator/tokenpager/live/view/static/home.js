// Keeps the home page current, and says so when it cannot.
"use strict";

async function refreshHome() {
  const home = document.getElementById("home"), problems = document.getElementById("problems");
  home.classList.add("loading");
  try {
    const reply = await fetch("/", {signal: AbortSignal.timeout(90000)});
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    home.replaceChildren(...page.getElementById("home").children);
    document.title = page.title;
    problems.replaceChildren();
    home.classList.remove("stale");
  } catch {
    document.title = "Out of date - tokenpager";
    const textContent = "This page is out of date: tokenpager view does not answer. Check that it is running.";
    problems.replaceChildren(Object.assign(document.createElement("p"), {className: "red", textContent}));
    home.classList.add("stale");
  }
  home.classList.remove("loading");
}

setInterval(() => document.hidden || refreshHome(), 15000);
document.addEventListener("visibilitychange", () => document.hidden || refreshHome());
