"use strict";
const COLOURS = "#2563eb #ea7a0c #15935a #d6336c #7c3aed #0e9fb5 #a16207 #64748b #84b10f #e879b9".split(" ");
const HEADLINE = ["reward", "accuracy", "kl"];
const FIRST_DETAILS = "wins draws losses illegal entropy flat_groups tokens thinking_tokens turns clip".split(" ");
const TITLES = { kl: "KL to the reference", tokens: "Tokens per episode", turns: "Turns per episode" };
const SHARES = /^(accuracy|flat_groups|forced_closes|truncations|verifier_failures)$/;

const EXPERIMENTS = DATA.experiments;
const NAMES = distinct(EXPERIMENTS.flatMap((experiment) => Object.keys(experiment.lines)));
const LEVELS = distinct(NAMES.flatMap((name) => name.match(/^\w+\/(?:accuracy|share)\/(.*level_\d+)$/)?.[1] ?? []));
const SCOPES = distinct(LEVELS.flatMap((level) => [level, level.replace(/\/level_\d+$/, "")]));
const LAST_STEP = Math.max(1, ...EXPERIMENTS.flatMap(({ lines }) => Object.values(lines).map(({ x }) => x.at(-1))));
const redraws = [];

const colour = (number) => COLOURS[number % COLOURS.length];
const spaced = (name) => name.replace(/[_/]/g, " ");
// Plotly reads tags in names.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function smoothed(values) {
  const reach = Math.ceil((byId("smoothing").value * values.length) / 150);
  return values.map((_, place) => {
    const near = values.slice(Math.max(place - reach, 0), place + reach + 1);
    return near.reduce((sum, value) => sum + value) / near.length;
  });
}

function traces(line, name, color, isValidation) {
  if (!line) return [];
  const shape = isValidation ? (values) => values : smoothed;
  const common = { x: line.x, legendgroup: name, mode: "lines" };
  const edge = { ...common, line: { width: 0 }, showlegend: false, hoverinfo: "skip" };
  const band = line.low && [
    { ...edge, y: shape(line.low) },
    { ...edge, y: shape(line.high), fill: "tonexty", fillcolor: `${color}26` },
  ];
  const mode = isValidation || line.x.length === 1 ? "lines+markers" : "lines";
  const style = { color, width: 1.6, dash: isValidation ? "dot" : "solid" };
  const marker = { size: 9, maxdisplayed: 30, line: { color: "#fff", width: 1 } };
  const layer = isValidation ? { cliponaxis: false, zorder: 1 } : { opacity: 0.75 };
  return [...(band || []), { ...common, ...layer, y: shape(line.y), name: escaped(name), mode, line: style, marker }];
}

function chart(parent, title, data, { percent, yaxis, ...layout } = {}) {
  if (!data().length) return () => {};
  const plot = element("div", "plot");
  parent.append(element("figure", "card", element("figcaption", "", title), plot));
  const axis = { gridcolor: "#eceef2", zerolinecolor: "#d5d9e0", automargin: true, exponentformat: "e" };
  const redraw = () =>
    Plotly.react(
      plot,
      data(),
      {
        font: { family: "system-ui, sans-serif", size: 11, color: "#475467" },
        margin: { l: 40, r: 14, t: 14, b: 30 },
        xaxis: { ...axis, title: { text: "step", standoff: 4 }, zeroline: false, range: [-LAST_STEP / 50, LAST_STEP * 1.02] },
        yaxis: { ...axis, ...(percent && { tickformat: ".1~%", rangemode: "tozero" }), ...yaxis },
        uirevision: title.value ?? title, // so that a zoom outlasts the smoothing slider, but not the choice of a metric
        hovermode: "x unified",
        hoverlabel: { namelength: -1 },
        showlegend: false,
        legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
        ...layout,
      },
      { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] },
    );
  redraws.push(redraw);
  return redraw;
}

/** The traces of some columns of metrics.csv, for every experiment. */
function compared(columns) {
  return EXPERIMENTS.flatMap(({ label, lines }, number) =>
    columns.flatMap((column, place) => {
      const name = [label, columns.length > 1 ? column.split("/")[0] : !label && column].filter(Boolean).join(", ");
      const color = colour(EXPERIMENTS.length > 1 ? number : place);
      return traces(lines[column], name, color, column.startsWith("val/"));
    }),
  );
}

function metricChart(parent, metric) {
  const title = TITLES[metric] ?? metric[0].toUpperCase() + spaced(metric.slice(1));
  chart(parent, title, () => compared([`train/${metric}`, `val/${metric}`]), { percent: SHARES.test(metric) });
}

function levelCharts({ label, lines }) {
  const row = element("div", "charts");
  const perLevel = (prefix, draw) => () =>
    LEVELS.flatMap((level, number) => {
      const line = lines[`${prefix}/${level}`];
      return line ? draw(line, spaced(level), colour(number), prefix.startsWith("val")) : [];
    });
  const area = ({ x, y }, name, color) => {
    const style = { stackgroup: "mix", mode: "lines", line: { width: 0, color }, fillcolor: `${color}c0` };
    return { x, y: smoothed(y), name: escaped(name), ...style };
  };
  const layout = { percent: true, showlegend: true };
  chart(row, "Level mix", perLevel("train/share", area), { ...layout, yaxis: { range: [0, 1] } });
  chart(row, "Training accuracy per level", perLevel("train/accuracy", traces), layout);
  chart(row, "Validation accuracy per level", perLevel("val/accuracy", traces), layout);
  if (row.children.length) byId("levels").append(element("h3", "", label), row);
}

function lastValidationChart() {
  const bars = EXPERIMENTS.flatMap(({ label, lines }, number) => {
    const levels = LEVELS.filter((level) => lines[`val/accuracy/${level}`]);
    const last = (key) => levels.map((level) => lines[`val/accuracy/${level}`]).map((l) => (l[key] ?? l.y).at(-1));
    const [x, y] = [levels.map((level) => escaped(spaced(level))), last("y")];
    const [array, arrayminus] = ["high", "low"].map((key) => last(key).map((value, at) => Math.abs(value - y[at])));
    const error_y = { array, arrayminus, thickness: 1, color: "#1c2330", visible: array.some(Boolean) };
    return x.length ? { type: "bar", x, y, error_y, name: escaped(label), marker: { color: colour(number) } } : [];
  });
  const layout = { percent: true, xaxis: { automargin: true }, showlegend: true };
  chart(byId("levels"), "Last validation accuracy per level", () => bars, layout);
}

function detailCharts(parent) {
  const overall = NAMES.filter((name) => /^(train|val)\//.test(name) && !SCOPES.some((s) => name.endsWith(`/${s}`)));
  const rank = (metric) => (FIRST_DETAILS.findIndex((start) => metric.startsWith(start)) + 1 || Infinity);
  const values = (metric) =>
    new Set(compared([`train/${metric}`, `val/${metric}`]).flatMap(({ y }) => y.map((v) => Number(v.toFixed(12)))));
  const isConstant = (metric) => LAST_STEP > 1 && values(metric).size === 1;
  const metrics = distinct(overall.map((name) => name.replace(/^\w+\//, ""))).filter((m) => !HEADLINE.includes(m));
  for (const metric of metrics.filter((m) => !isConstant(m)).sort((a, b) => rank(a) - rank(b) || 0)) {
    metricChart(parent, metric);
  }
  const constants = metrics.filter(isConstant).map((metric) => `${spaced(metric)} ${[...values(metric)]}`);
  if (constants.length) parent.before(element("p", "note", `The same throughout: ${constants.join(", ")}.`));
  const select = element("select", "", ...NAMES.map((name) => new Option(name, name, false, name === "time/step")));
  select.id = select.ariaLabel = "metric";
  select.addEventListener("change", chart(parent, select, () => compared([select.value])));
}

if (EXPERIMENTS.length > 1) {
  EXPERIMENTS.forEach(({ label, runs }, number) => {
    const key = element("span", "", runs > 1 ? `${label} (${runs} runs)` : label);
    byId("legend").append(key);
    for (const marked of [key, document.querySelector(`[data-experiment="${number}"]`)]) {
      marked.style.setProperty("--colour", colour(number));
    }
  });
  lastValidationChart();
}
for (const metric of HEADLINE) metricChart(document.querySelector("#curves .charts"), metric);
EXPERIMENTS.forEach(levelCharts);
detailCharts(document.querySelector("#details .charts"));
for (const id of ["levels", "details"]) byId(id).hidden = !byId(id).querySelector(".plot");

const drawAll = () => redraws.forEach((redraw) => redraw());
byId("smoothing").addEventListener("change", drawAll);
drawAll();
