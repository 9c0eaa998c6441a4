// Draws the JSON of charts.py's Chart with Plotly. Legends and tooltips are plain DOM, since Plotly reads text as markup.
"use strict";

const PALETTE = ["blue", "orange", "teal", "purple", "green", "pink", "yellow", "brown", "grey", "red"];
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 7, 14, 30, 90, 365].map(days => days * 86400));
const TOOLTIP_ROWS = 14;
const charts = new Map(); // by element: what it shows

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Plotly cannot read CSS variables, and reading one back forces a layout, so each theme's colours are kept.
const resolvedColours = new Map();
function colour(name, opacity = 1) {
  const key = [name, document.documentElement.dataset.theme, matchMedia("(prefers-color-scheme: dark)").matches].join();
  if (!resolvedColours.has(key)) {
    const sample = document.body.appendChild(element("i", {hidden: true}));
    sample.style.color = `var(--${name}, var(--grey))`;
    resolvedColours.set(key, getComputedStyle(sample).color.match(/[\d.]+/g).slice(0, 3).join());
    sample.remove();
  }
  return `rgba(${resolvedColours.get(key)},${opacity})`;
}

function sizeOf(value, unit) {
  return unit.sizes.findLast(([size]) => size <= (Math.abs(value) || 1)) ?? unit.sizes[0];
}

function quantity(value, unit, decimals = null) {
  const [size, suffix] = sizeOf(value, unit), scaled = Math.abs(value) / size;
  let places = decimals ?? Math.min(9, Math.max(0, 2 - Math.floor(Math.log10(scaled || 1))));
  if (decimals === null && suffix === "%" && scaled > 99 && scaled < 100) {
    places = Math.min(6, Math.max(2, 1 - Math.floor(Math.log10(100 - scaled))));
  }
  const [whole, fraction = ""] = scaled.toFixed(places).split(".");
  const kept = decimals === null ? fraction.replace(/0+$/, "") : fraction;
  return (value < 0 ? "-" : "") + unit.prefix + whole.replace(/\B(?=(\d{3})+$)/g, ",") + (kept && ".") + kept + suffix;
}

function utcOffset(at, local) {
  return local ? -60 * new Date(at * 1000).getTimezoneOffset() : 0;
}

// As 2026-01-31 23:59:59.
function dateTime(at, local) {
  return new Date((at + utcOffset(at, local)) * 1000).toISOString().slice(0, 19).replace("T", " ");
}

function multiples(step, low, high, offset = 0) {
  const first = Math.ceil((low + offset) / step - 1e-9), last = Math.floor((high + offset) / step + 1e-9);
  return Array.from({length: Math.max(0, last - first + 1)}, (_, index) => (first + index) * step - offset);
}

// A count of whole things gets no tick at 2.5, and minutes are not cut into fifths.
function numberTicks([low, high], unit, most, isWhole = false) {
  const [size, suffix] = sizeOf(Math.max(-low, high), unit), least = (high - low) / size / most;
  const power = 10 ** Math.floor(Math.log10(least));
  const steps = suffix === " min" ? TIME_STEPS.map(seconds => seconds / 60) : [1, 2, 2.5, 5, 10].map(step => step * power);
  const step = steps.find(step => step >= least && (!isWhole || Number.isInteger(step * size))) ?? Math.ceil(least * size) / size;
  const tickvals = multiples(step * size, low, high);
  return {tickvals, ticktext: tickvals.map(value => value ? asText(quantity(value, unit)) : "0")};
}

function timeTicks([start, end], most, local) {
  const step = TIME_STEPS.find(seconds => (end - start) / seconds <= most) ?? (end - start) / most;
  const [from, to] = step >= 86400 ? [5, 10] : end - start > 86400 ? [5, 16] : [11, step < 60 ? 19 : 16];
  const tickvals = multiples(step, start, end, utcOffset(end, local));
  return {tickvals, ticktext: tickvals.map(at => dateTime(at, local).slice(from, to))};
}

function asText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}

function extent(values, low = Infinity, high = -Infinity) {
  for (const value of values) if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

// Runs of consecutive points that have a value.
function runs(points) {
  const found = [[]];
  for (const point of points) point[1] === null ? found.push([]) : found.at(-1).push(point);
  return found.filter(run => run.length);
}

function lineTraces(line) {
  const x = line.points.map(point => point[0]), y = line.points.map(point => point[1]), color = colour(line.colour);
  if (line.style === "bars") return [{type: "bar", x, y, marker: {color, line: {width: 0}}}];
  if (line.style === "points") return [{mode: "markers", x, y, marker: {color, size: 6, opacity: 0.7}}];
  const joined = {mode: "lines", x, y, line: {color, width: 1.6, dash: line.style === "dashed" ? "dot" : "solid"}};
  const lone = runs(line.points).filter(run => run.length === 1).flat();
  const dots = {mode: "markers", x: lone.map(point => point[0]), y: lone.map(point => point[1]), marker: {color, size: 4}, cliponaxis: false};
  return lone.length ? [joined, dots] : [joined];
}

// Plotly's own stacking draws a gap as zero, so each run is its own closed shape.
function stackedTraces(lines) {
  const heights = new Map();
  return lines.map(line => {
    const outline = runs(line.points).flatMap(run => {
      const floor = run.map(([x]) => [x, heights.get(x) ?? 0]);
      const roof = run.map(([x, value], index) => [x, floor[index][1] + value]);
      for (const [x, height] of roof) heights.set(x, height);
      return [...roof, ...floor.reverse(), [null, null]];
    });
    const x = outline.map(point => point[0]), y = outline.map(point => point[1]), fillcolor = colour(line.colour, 0.6);
    return {mode: "lines", x, y, fill: "toself", fillcolor, line: {color: fillcolor, width: 0.7}};
  });
}

function heatmapTrace(chart) {
  const x = [...new Set(chart.lines.flatMap(line => line.points.map(point => point[0])))].sort((a, b) => a - b);
  const z = chart.lines.map(line => new Map(line.points)).map(row => x.map(at => row.get(at) ?? null));
  const colorscale = [[0, colour("orange", 0.12)], [0.25, colour("orange", 0.55)], [1, colour("orange")]];
  return {type: "heatmap", x, z, zmin: 0, zmax: extent(z.flat(), 0, 0)[1] || 1, colorscale, showscale: false, ygap: 1};
}

const hasRows = chart => chart.kind === "heatmap" || chart.kind === "states";
const stateOf = (chart, value) => chart.states[value] ?? [String(value), "grey"];

// One bar for each stretch in which a row's value stays the same.
function statesTrace(chart, lines) {
  const bars = [];
  lines.forEach((line, row) => line.points.forEach(([x, value], index) => {
    if (value === null) return;
    if (value !== line.points[index - 1]?.[1]) bars.push({row, start: x, state: stateOf(chart, value)});
    bars.at(-1).end = line.points[index + 1]?.[0] ?? x + chart.step;
  }));
  const each = read => bars.map(read);
  return {
    type: "bar", orientation: "h", y: each(bar => bar.row), base: each(bar => bar.start), x: each(bar => bar.end - bar.start),
    marker: {color: each(bar => colour(bar.state[1], bar.state[1] === "red" ? 1 : 0.3)), line: {width: 1, color: colour("card")}},
    text: each(bar => asText(bar.state[0])), textposition: "inside", insidetextanchor: "start", textangle: 0,
    insidetextfont: {size: 12, color: each(bar => colour(bar.state[1] === "red" ? "card" : "ink"))},
  };
}

function valueAxis(chart, lines, traces, height) {
  if (hasRows(chart)) {
    const every = Math.ceil(lines.length / Math.max(1, height / (chart.kind === "states" ? 12 : 20)));
    const tickvals = [...lines.keys()].filter(row => (lines.length - 1 - row) % every === 0);
    return {range: [-0.5, lines.length - 0.5], tickvals, ticktext: tickvals.map(row => asText(lines[row].name)), showgrid: false};
  }
  const sums = new Map();
  if (chart.kind === "stacked") for (const [x, value] of lines.flatMap(line => line.points)) sums.set(x, (sums.get(x) ?? 0) + value);
  const labelled = chart.thresholds.filter(threshold => threshold.label).map(threshold => threshold.value);
  const [low, high] = extent([...traces.flatMap(trace => trace.y), ...sums.values(), ...labelled], 0, chart.top ?? 0);
  const span = high - low || 1, range = [low - 0.02 * span, low + 1.06 * span];
  const isWhole = chart.unit.sizes[0][1] === "" && traces.every(trace => trace.y.every(value => Number.isInteger(value ?? 0)));
  return {range, ...numberTicks(range, chart.unit, Math.max(2, height / 34), isWhole)};
}

function shapes(chart) {
  const dashed = name => ({color: colour(name, 0.8), width: 1, dash: "4px,3px"});
  return [
    ...chart.spans.map(({start, end, colour: name}) => ({
      x0: start, x1: end, yref: "paper", y0: 0, y1: 1, layer: "below",
      ...(end > start ? {type: "rect", fillcolor: colour(name, 0.09), line: {width: 0}} : {type: "line", line: dashed(name)}),
    })),
    ...chart.thresholds.map(({value, label, colour: name}) => ({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, line: dashed(name),
      ...(label && {label: {text: asText(label), textposition: "start", yanchor: "top", font: {color: colour(name)}}}),
    })),
  ];
}

function swatch(line) {
  return element("i", {className: `swatch ${line.style}`, style: `border-color: ${colour(line.colour)}`});
}

function legendOf(box, traces) {
  const state = charts.get(box), {chart, lines} = state;
  if (chart.kind === "heatmap") {
    const ramp = element("i", {style: `background: linear-gradient(90deg, ${traces[0].colorscale.map(([at, paint]) => `${paint} ${at * 100}%`)})`});
    return [element("span", {className: "scale"}, "0", ramp, quantity(traces[0].zmax, chart.unit))];
  }
  if (chart.kind === "states") {
    const values = [...new Set(lines.flatMap(line => line.points.map(point => point[1])))].filter(value => value !== null);
    return values.sort((a, b) => a - b).map(value => stateOf(chart, value))
      .map(([word, name]) => element("span", {className: "scale"}, swatch({colour: name}), word));
  }
  return lines.filter(line => line.name).map(line => element("button", {
    title: "Show only this line, or all again",
    ariaPressed: String(state.shown.includes(line)),
    onclick() {
      state.only = state.only === line.name ? null : line.name;
      paint(box);
    },
  }, swatch(line), line.name));
}

function paint(box) {
  const state = charts.get(box), {chart, lines, plot, options} = state;
  const shown = state.shown = lines.some(line => line.name === state.only) ? lines.filter(line => line.name === state.only) : lines;
  const areas = chart.kind === "stacked" && shown.every(line => line.style !== "bars");
  const rows = {heatmap: heatmapTrace, states: statesTrace}[chart.kind];
  const traces = rows ? [rows(chart, lines)] : areas ? stackedTraces(shown) : shown.flatMap(lineTraces);
  state.legend.replaceChildren(...legendOf(box, traces));

  const {clientWidth: width, clientHeight: height} = plot;
  const [first, last] = extent(lines.flatMap(line => line.points.map(point => point[0])));
  const spare = chart.x_unit || lines.some(line => line.style === "bars") ? 0.03 * (last - first) : 0;
  const whole = last > first ? [first - spare, last + spare] : Number.isFinite(first) ? [first - 1, first + 1] : [0, 1];
  const range = state.range = state.zoom ?? chart.x_range ?? whole;
  const yaxis = valueAxis(chart, shown, traces, height);
  const margin = state.margin = {l: 12 + 6.4 * Math.max(5, ...yaxis.ticktext.map(text => text.length)), r: 10, t: 4, b: chart.x_title ? 38 : 20};
  const most = Math.max(2, (width - margin.l) / 80);
  const ticks = chart.x_unit ? numberTicks(range, chart.x_unit, most) : timeTicks(range, most, options.local);
  const axis = {type: "linear", gridcolor: colour("rule", 0.7), zeroline: false, automargin: false};
  return Plotly.react(plot, traces, {
    width, height, margin, shapes: shapes(chart), showlegend: false, hovermode: false, bargap: 0.1, uniformtext: {mode: "hide", minsize: 11},
    barmode: chart.kind === "stacked" ? "stack" : "group",
    // On a phone, dragging scrolls the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: {family: getComputedStyle(box).fontFamily, size: 11, color: colour("dim")},
    xaxis: {...axis, ...ticks, range: [...range], tickangle: 0, title: {text: asText(chart.x_title), font: {size: 11}}},
    yaxis: {...axis, ...yaxis, fixedrange: true, ticklabelstandoff: 4},
  }, {displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false});
}

const tooltip = element("div", {className: "tooltip", hidden: true});

function tooltipRows({chart, shown, range, options, plot, margin}, x, y) {
  const reach = Math.max((chart.step ?? 0) / 2, (range[1] - range[0]) / 40);
  const nearest = points => points.reduce((best, point) => Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best, [Infinity, null]);
  const row = Math.floor((plot.clientHeight - margin.b - y) / (plot.clientHeight - margin.b - margin.t) * shown.length);
  const near = (hasRows(chart) ? shown.slice(row, row + 1) : shown).map(line => [line, nearest(line.points)]);
  const [at] = nearest(near.map(([, point]) => point));
  const found = near.filter(([, point]) => point[1] !== null && Math.abs(point[0] - x) <= reach && (chart.x_unit || point[0] === at));
  found.sort((a, b) => b[1][1] - a[1][1]);
  const where = found.length ? at : x, slack = (range[1] - range[0]) / 150;
  const entry = (line, text, value) => element("div", {}, element("span", {}, swatch(line), text), element("b", {}, value));
  const written = value => chart.states ? stateOf(chart, value)[0] : quantity(value, chart.unit, chart.decimals);
  return [
    element("b", {}, chart.x_unit ? quantity(where, chart.x_unit) : dateTime(where, options.local) + (options.local ? "" : " UTC")),
    ...found.slice(0, TOOLTIP_ROWS).map(([line, [, value]]) => entry(line, line.name, written(value))),
    ...(found.length > TOOLTIP_ROWS ? [element("div", {}, `and ${found.length - TOOLTIP_ROWS} lower`)] : []),
    ...chart.spans.filter(span => span.label && span.start - slack <= x && x <= span.end + slack)
      .slice(0, TOOLTIP_ROWS).map(span => entry({...span, style: "dashed"}, span.label, "")),
  ];
}

// Shows the values under the pointer, and the same moment on every other chart.
function point(box, event) {
  const state = charts.get(box), {margin, range} = state, frame = state.plot.getBoundingClientRect();
  const share = event ? (event.clientX - frame.left - margin.l) / (frame.width - margin.l - margin.r) : -1;
  const x = range[0] + share * (range[1] - range[0]);
  tooltip.hidden = share < 0 || share > 1;
  for (const other of charts.values()) {
    const along = (x - other.range[0]) / (other.range[1] - other.range[0]), {l, r, b} = other.margin;
    other.crosshair.hidden = tooltip.hidden || along < 0 || along > 1 || (other !== state && Boolean(state.chart.x_unit || other.chart.x_unit));
    other.crosshair.style.cssText = `left: calc(${l}px + ${along} * (100% - ${l + r}px)); height: ${other.plot.layout.height - b}px`;
  }
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...tooltipRows(state, x, event.clientY - frame.top));
  document.body.append(tooltip);
  const fitsRight = event.clientX + 14 + tooltip.offsetWidth < innerWidth;
  tooltip.style.left = `${Math.max(0, fitsRight ? event.clientX + 14 : event.clientX - 14 - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4))}px`;
}

const resized = new ResizeObserver(entries => {
  for (const {target: box} of entries) {
    const plot = charts.get(box)?.plot;
    if (plot?.clientWidth && plot.clientWidth !== plot.layout.width) paint(box);
  }
});

// Options: `local` shows the browser's time zone rather than UTC; `onZoom(start, end)` takes over zooming.
async function drawChart(box, chart, options = {}) {
  const taken = chart.lines.map(line => line.colour), free = PALETTE.filter(name => !taken.includes(name));
  // A dashed "p95 at most" is the same line as "p95", where only its bound is known.
  const rootOf = line => line.style === "dashed" && chart.lines.find(other => line.name.startsWith(`${other.name} at `)) || line;
  const roots = [...new Set(chart.lines.filter(line => !line.colour).map(rootOf))];
  const colourOf = line => hasRows(chart) ? "grey" : line.colour ?? free[roots.indexOf(rootOf(line)) % free.length];
  const lines = chart.lines.map(line => ({...line, colour: colourOf(line)}));
  if (charts.has(box)) {
    Object.assign(charts.get(box), {chart, lines, options, zoom: null});
    return paint(box);
  }
  const [plot, legend, crosshair] = ["plot", "legend", "crosshair"].map(className => element("div", {className}));
  Object.assign(plot, {role: "img", ariaLabel: chart.title});
  crosshair.hidden = true;
  box.replaceChildren(plot, legend, crosshair);
  const state = {chart, lines, options, plot, legend, crosshair};
  charts.set(box, state);
  await paint(box);
  const zoom = range => {
    state.zoom = range;
    paint(box);
  };
  plot.on("plotly_relayout", ({"xaxis.range[0]": start, "xaxis.range[1]": end}) => {
    if (start !== undefined) state.options.onZoom ? state.options.onZoom(start, end) : zoom([start, end]);
  });
  plot.on("plotly_doubleclick", () => zoom(null));
  plot.onpointermove = plot.onpointerdown = event => point(box, event);
  plot.onpointerleave = event => event.pointerType === "touch" || point(box, null);
  resized.observe(box);
}

function removeChart(box) {
  if (!charts.has(box)) return;
  Plotly.purge(charts.get(box).plot);
  resized.unobserve(box);
  charts.delete(box);
  tooltip.hidden = true;
}

function repaintCharts() {
  for (const box of charts.keys()) paint(box);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintCharts);
addEventListener("scroll", () => tooltip.hidden = true, {passive: true});
for (const box of document.querySelectorAll("[data-chart]")) drawChart(box, JSON.parse(box.dataset.chart));
