// Draws the messages of loading.py. The live page and a snapshot share it.
"use strict";

const byId = id => document.getElementById(id);

class Board {
  // Options are drawChart's, and `only`: the id of a panel to show alone.
  constructor(options) {
    this.options = options;
    this.panels = [];
    this.hiddenAnnotations = new Set();
    // A chart is drawn when it nears the window, as in Grafana.
    this.watcher = new IntersectionObserver(entries => {
      for (const {target, isIntersecting} of entries) target.isNear = isIntersecting;
      this.drawCharts();
    }, {rootMargin: "100px"});
    byId("plotly")?.addEventListener("load", () => this.drawCharts());
    addEventListener("beforeprint", () => this.drawCharts(true));
  }

  receive(message) {
    if (message.error) this.warn(message.error);
    this[message.type]?.(message);
  }

  clear() {
    this.watcher.disconnect();
    for (const panel of this.panels) removeChart(panel.body);
    Object.assign(this, {panels: [], shape: null});
    for (const id of ["board", "problems"]) byId(id).replaceChildren();
  }

  layout({panels, annotations}) {
    const shape = JSON.stringify([panels, this.options.only]);
    if (shape !== this.shape) {
      this.clear();
      this.shape = shape;
      this.panels = panels.map(panel => this.frame(panel));
      const alone = this.panels.filter((_, index) => String(panels[index].id) === this.options.only);
      byId("board").classList.toggle("alone", alone.length > 0);
      byId("board").replaceChildren(...(alone.length ? alone : this.panels));
    }
    for (const panel of this.panels) if (panel.body) panel.classList.add("loading");
    this.spans = new Map(annotations.map(({name}) => [name, null]));
    byId("annotations").replaceChildren(...annotations.map(annotation => this.toggle(annotation)));
    byId("problems").replaceChildren();
  }

  frame({id, type, title, description, x, w, h}) {
    const style = `--x: ${x + 1}; --w: ${w}; --h: ${h}`;
    if (type === "row") return element("h2", {style}, title);
    const body = element("div", {className: "body"});
    const heading = element("h3", {title}, title);
    if (this.options.onExpand) heading.replaceChildren(element("button", {onclick: () => this.options.onExpand(id)}, title));
    // The server rendered this from the board's Markdown, with HTML turned off.
    const about = element("div", {className: "about", innerHTML: description});
    const help = element("span", {className: "help", tabIndex: 0, ariaLabel: "About this panel"}, "i", about);
    const className = `panel ${type} ${w > 6 ? "" : "narrow"} ${x > 11 ? "right" : ""}`;
    const panel = element("section", {className, style, ariaLabel: title, body}, element("header", {}, heading, help), body);
    // Reading it back at each refresh would force a layout for every panel.
    body.onscroll = () => panel.scrolled = body.scrollTop;
    this.watcher.observe(panel);
    return panel;
  }

  toggle({name, colour}) {
    const onchange = () => {
      this.hiddenAnnotations.delete(name) || this.hiddenAnnotations.add(name);
      for (const panel of this.panels) panel.undrawn = Boolean(panel.chart);
      this.drawCharts();
    };
    const box = element("input", {type: "checkbox", checked: !this.hiddenAnnotations.has(name), onchange});
    return element("label", {className: colour, title: "Mark these on the charts"}, box, name);
  }

  events({name, spans}) {
    this.spans.set(name, spans);
    this.drawCharts();
  }

  panel({index, chart, tiles, columns, rows, notice}) {
    const panel = this.panels[index];
    Object.assign(panel, {chart, undrawn: Boolean(chart)});
    if (chart) return this.drawCharts();
    this.fill(panel, tiles ? tilesOf(tiles) : columns ? tableOf(panel, columns, rows) : noticeOf(notice));
  }

  fill(panel, content) {
    removeChart(panel.body);
    panel.body.className = "body";
    panel.body.replaceChildren(content);
    if (panel.scrolled) panel.body.scrollTop = panel.scrolled;
    panel.classList.remove("loading");
  }

  // Charts wait for the annotations, or each would be drawn twice.
  drawCharts(all = false) {
    if (!window.Plotly || !this.spans || [...this.spans.values()].includes(null)) return;
    const spans = [...this.spans].flatMap(([name, marked]) => this.hiddenAnnotations.has(name) ? [] : marked);
    for (const panel of this.panels.filter(panel => panel.undrawn && (all || panel.isNear))) {
      panel.undrawn = false;
      panel.body.className = "body chart";
      const marked = panel.chart.kind === "states" ? [] : spans;
      drawChart(panel.body, {...panel.chart, spans: marked}, this.options).then(() => panel.classList.remove("loading"));
    }
  }

  done({warnings}) {
    for (const warning of warnings) this.warn(`Prometheus warns: ${warning}`);
  }

  // Old numbers are taken away, so that none can be mistaken for current.
  failure({heading, text}) {
    byId("problems").replaceChildren(element("p", {className: "red"}, element("b", {}, `${heading}. `), text));
    for (const panel of this.panels.filter(panel => panel.body)) {
      Object.assign(panel, {chart: null, undrawn: false});
      this.fill(panel, noticeOf({heading, text: "", failed: true}));
    }
  }

  warn(text) {
    byId("problems").append(element("p", {className: "yellow"}, text));
  }
}

function noticeOf({heading, text, failed}) {
  return element("div", {className: `notice ${failed ? "red" : ""}`, title: text}, element("b", {}, heading), element("p", {}, text));
}

function tilesOf(tiles) {
  return element("div", {className: `tiles ${tiles.length > 1 ? "several" : ""}`}, ...tiles.map(({name, text, colour}) =>
    element("div", {className: `tile ${colour}`}, element("b", {}, text), element("span", {title: name}, name))));
}

// The order that the reader chose is kept on the panel, and so outlasts a refresh.
function tableOf(panel, columns, rows) {
  const by = columns.findIndex(({name}) => name === panel.sortedBy), sign = panel.descending ? -1 : 1;
  const compare = (a, b) => a === b ? 0 : a === null ? 1 : b === null ? -1 : sign * (a < b ? -1 : 1);
  const sorted = by < 0 ? rows : rows.toSorted((a, b) => compare(a[by].order, b[by].order));
  const heading = ({name, type}, index) => element("th", {className: type}, element("button", {
    onclick() {
      Object.assign(panel, {descending: index === by ? !panel.descending : type === "number", sortedBy: name});
      panel.body.replaceChildren(tableOf(panel, columns, rows));
    },
  }, name, index !== by ? "" : panel.descending ? " ↓" : " ↑"));
  const cell = ({text, colour, link}, index) =>
    element("td", {className: `${columns[index].type} ${colour}`}, link ? element("a", {href: ownRunbook(link)}, text) : text);
  return element("table", {},
    element("thead", {}, element("tr", {}, ...columns.map(heading))),
    element("tbody", {}, ...sorted.map(row => element("tr", {}, ...row.map(cell)))));
}

// The default link names the stack's own Prometheus, which may not be the one that this page reads.
function ownRunbook(link) {
  return location.protocol === "file:" ? link : link.replace(/^http:\/\/localhost:\d+\/user\/runbooks\.html#/, "/runbooks/");
}
