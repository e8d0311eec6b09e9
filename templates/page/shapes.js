// The parts that charts are made of, and the kinds that any section can use.

const known = values => values.filter(Number.isFinite);
const greatest = values => known(values).reduce((a, b) => Math.max(a, b), -Infinity);
const average = values => known(values).reduce((a, b) => a + b, 0) / known(values).length;
const scaled = (values, {divisor}) => values.map(v => Number.isFinite(v) ? v / divisor : null);

function valueAxis(scale, more) {
  return {ticksuffix: scale.suffix, rangemode: "tozero", nticks: 5, exponentformat: "none",
    labelalias: {"1 cores": "1 core"}, ...more};
}

const LETTER_PX = 6;

/** Phases may lie within others. The short ones are named first, and no name covers another. */
function phaseNames(stretches, letter_s, divisor) {
  const names = [];
  for (const {name, a, b} of stretches.sort((one, other) => (one.b - one.a) - (other.b - other.a))) {
    const room = Math.floor((b - a) / letter_s), text = clipped(name, room), half = text.length * letter_s / 2;
    const isFree = x => names.every(other => Math.abs(other.x - x) > other.half + half + letter_s / 2);
    const x = room < 3 ? undefined : [(a + b) / 2, a + half, b - half].find(isFree);
    if (x !== undefined) names.push({name, text, x, half});
  }
  return names.map(({name, text, x}) => ({
    x: x / divisor, y: 1, yref: "paper", yshift: 9, xanchor: "center", yanchor: "middle", showarrow: false,
    text: literal(text), hovertext: literal(name), font: {size: 10, color: colour("ink")},
  }));
}

/** The phases of the job as bands, named where there is room. */
function phaseMarks(from_s, to_s, divisor) {
  const shapes = [], stretches = [];
  axis.phases.forEach(({name, spans}, index) => {
    const seen = spans.map(([a, b]) => [Math.max(a, from_s), Math.min(b, to_s)]).filter(([a, b]) => b > a);
    if (!seen.length) return;
    const path = (y0, y1) => seen.map(([a, b]) => `M${a / divisor},${y0}H${b / divisor}V${y1}H${a / divisor}Z`).join("");
    const band = {type: "path", yref: "paper", fillcolor: hue(index + 1), line: {width: 0}, layer: "below"};
    shapes.push({...band, path: path(0, 1), opacity: 0.06},
      {...band, path: path(2, 17), ysizemode: "pixel", yanchor: 1, opacity: 0.3});
    stretches.push(...seen.map(([a, b]) => ({name, a, b})));
  });
  return {shapes, annotations: phaseNames(stretches, (to_s - from_s) / view.width_px * LETTER_PX, divisor)};
}

/** What all charts over time have: one zoom, the phases and the alerts. */
function overTime(drawn) {
  const [from_s, to_s] = view.range_s ?? [0, axis.end_s];
  const {divisor, suffix} = scaleOf(Math.max(1, axis.end_s), "s");
  const {shapes, annotations} = phaseMarks(from_s, to_s, divisor);
  for (const {time_s, node, rule, shown} of axis.alerts) {
    if (time_s < from_s || time_s > to_s || (view.node !== null && axis.nodes[view.node] !== node)) continue;
    const x = time_s / divisor, color = colour("critical");
    shapes.push({type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: {color, width: 1, dash: "dot"}});
    annotations.push({
      x, y: 1, yref: "paper", xanchor: "center", yanchor: "middle", yshift: -3, text: "▼", showarrow: false, font: {color},
      hovertext: literal(`${rule} on ${node}: ${shown}`),
    });
  }
  for (const trace of drawn.traces) trace.x = scaled(trace.x, {divisor});
  const layout = drawn.layout;
  layout.xaxis = {
    range: [from_s / divisor, to_s / divisor], ticksuffix: suffix, fixedrange: false, showgrid: false,
    ticks: "outside", ticklen: 3, tickcolor: colour("line"), nticks: 10, hoverformat: ".4~r",
    spikecolor: colour("muted"), spikethickness: -2, spikedash: "solid",
  };
  layout.shapes = [...shapes, ...layout.shapes ?? []];
  layout.annotations = [...annotations, ...layout.annotations ?? []];
  layout.margin = {t: axis.phases.length ? 20 : 8, ...layout.margin};
  return {...drawn, x_divisor: divisor};
}

/** A line of bins: each value stands in the middle of its bin, and the ends reach the edges. */
function binned(edges_s, values) {
  const middles = values.map((_, bin) => (edges_s[bin] + edges_s[bin + 1]) / 2);
  return [[edges_s[0], ...middles, edges_s.at(-1)], [values[0], ...values, values.at(-1)]];
}

/** The outline of a band, in one piece for each stretch without a gap. */
function outline(edges_s, low, high) {
  const [x, lows] = binned(edges_s, low), highs = binned(edges_s, high)[1], points = [];
  let stretch = [];
  for (let i = 0; i <= x.length; i++) {
    if (Number.isFinite(lows[i] + highs[i])) {
      stretch.push(i);
    } else if (stretch.length) {
      points.push(...stretch.map(j => [x[j], highs[j]]), ...stretch.reverse().map(j => [x[j], lows[j]]), [NaN, NaN]);
      stretch = [];
    }
  }
  return [points.map(point => point[0]), points.map(point => point[1])];
}

/** Each of `lines` has {name, color, edges_s} and `values`, or for a band `low` and `high`. */
function lineChart(lines, unit, limit) {
  const top = greatest(lines.map(line => greatest(line.values ?? line.high)));
  if (limit && limit.value > 4 * top && unit !== "cores") limit = null;  // it would flatten the line
  // A share or a part of a core that is tiny should look tiny.
  const least = unit === "ratio" ? (top > 0.25 ? 1 : 0.05) : unit === "cores" ? 1 : 0;
  const roof = Math.max(top, limit?.value ?? 0, least) || 1;
  const floor = Math.min(0, -greatest(lines.map(line => greatest((line.values ?? line.low).map(v => -v)))));
  const scale = scaleOf(Math.max(roof, -floor), unit), traces = [];
  for (const {name, color, edges_s, values, low, high, width = 1.8, dash, rough} of lines) {
    const say = value => (rough ? "≈ " : "") + quantity(value, unit, rough ? 2 : 3);
    const [x, y] = binned(edges_s, values ?? high);
    const texts = values ? values.map(say) : high.map((v, i) => `${rough ? "up" : say(low[i])} to ${say(v)}`);
    // A value between two gaps makes no line, so it gets a dot.
    const size = y.map((value, i) => !isNaN(value) && isNaN(y[i - 1]) && isNaN(y[i + 1]) ? 5 : 0);
    const trace = {
      x, y: scaled(y, scale), name: literal(name), text: binned(edges_s, texts)[1], hovertemplate: "%{text}",
      mode: size.includes(5) ? "lines+markers" : "lines", marker: {size, line: {width: 0}},
      line: {color, width: y.length > 300 ? 0.7 * width : width, dash},
    };
    if (!values) {
      const [xs, ys] = outline(edges_s, low, high);
      traces.push({x: xs, y: scaled(ys, scale), name: trace.name, mode: "none", fill: "toself", fillcolor: `${color}38`, hoverinfo: "skip"});
      Object.assign(trace, {mode: "lines", line: {width: 0}, showlegend: false});
    }
    traces.push(trace);
  }
  const range = scaled([floor - 0.03 * (roof - floor), roof + 0.06 * (roof - floor)], scale);
  const layout = {hovermode: "x unified", yaxis: valueAxis(scale, {range})};
  const key = lines.map(({name, color, values, dash, node}) => ({name, color, node, shape: values ? dash ?? "line" : "band"}));
  if (limit) {
    const y = limit.value / scale.divisor, color = colour("muted");
    layout.shapes = [{type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: {color, width: 1, dash: "dash"}}];
    key.push({name: `${limit.label}: ${quantity(limit.value, unit)}`, color, shape: "dash"});
  }
  return overTime({traces, layout, key: key.length > 1 ? key : []});
}

function heatMap(rows, x, values, unit, xaxis) {
  const top = Math.max(greatest(values.map(greatest)), unit === "ratio" ? 1 : 0) || 1;
  const scale = scaleOf(top, unit), shades = colour("heat").split(/\s+/);
  const stride = Math.ceil(rows.length / 16), ticks = [...rows.keys()].filter(row => row % stride === 0);
  const trace = {
    type: "heatmap", x, z: values.map(row => scaled(row, scale)), zmin: 0, zmax: top / scale.divisor,
    text: rows.map((name, row) => Array(values[row].length).fill(literal(name))),
    hovertemplate: `%{text}, %{x}: ≈ %{z:.2~r}${scale.suffix}<extra></extra>`, hoverongaps: false,
    colorscale: shades.map((shade, i) => [i / (shades.length - 1), shade]), ygap: rows.length <= 32 ? 1 : 0,
    colorbar: {thickness: 8, outlinewidth: 0, ticksuffix: scale.suffix, nticks: 4, xpad: 4, ypad: 0, x: 1},
  };
  const yaxis = {
    range: [rows.length - 0.5, -0.5], showgrid: false, ticks: "",
    tickvals: ticks, ticktext: ticks.map(row => literal(clipped(String(rows[row]), 20))),
  };
  return {traces: [trace], layout: {xaxis, yaxis}, height: Math.min(320, Math.max(130, 50 + 20 * rows.length))};
}

const categories = title => ({type: "category", showgrid: false, nticks: 24, title: {text: literal(title)}});

KINDS.heat = chart => {
  const drawn = heatMap(chart.rows, chart.columns.map(literal), chart.values, chart.unit, categories(chart.column_title));
  drawn.layout.yaxis.title = {text: literal(chart.row_title)};
  return {...drawn, height: drawn.height + 60};
};

KINDS.bars = ({labels, values, unit}) => {
  const scale = scaleOf(greatest(values), unit), y = [...labels.keys()];
  const trace = {
    type: "bar", orientation: "h", x: scaled(values, scale), y, marker: {color: hue(0)}, showlegend: false,
    text: values.map(value => quantity(value, unit)), textposition: "outside", cliponaxis: false,
    hovertext: labels.map(label => literal(clipped(String(label), 140))), hoverinfo: "text",
  };
  const ticktext = labels.map(label => literal(clipped(String(label), 48)));
  const yaxis = {tickvals: y, ticktext, autorange: "reversed", showgrid: false};
  return {traces: [trace], layout: {xaxis: valueAxis(scale), yaxis, margin: {r: 60}}, height: 44 + 24 * labels.length};
};

KINDS.lines = ({series, unit, x_title, log}) => {
  const scale = scaleOf(greatest(series.flatMap(line => line.y)), unit);
  const colors = series.map((line, i) => line.dashed ? colour("muted") : hue(i));
  const xs = [...new Set(series.flatMap(line => line.x))], numeric = xs.every(Number.isFinite);
  const traces = series.map(({name, x, y, dashed}, i) => ({
    name: literal(name), x: numeric ? x : x.map(literal), y: scaled(y, scale),
    text: y.map(value => quantity(value, unit)), hovertemplate: "%{text}",
    mode: dashed ? "lines" : "lines+markers", line: {color: colors[i], dash: dashed ? "dash" : "solid"},
  }));
  const type = log ? "log" : "linear";
  const xaxis = {...categories(x_title), ...numeric && {type, tickvals: xs.length <= 16 ? xs : undefined}};
  const key = series.map(({name, dashed}, i) => ({name, color: colors[i], shape: dashed ? "dash" : "line"}));
  return {traces, layout: {hovermode: "x unified", xaxis, yaxis: valueAxis(scale, {type})}, key, height: 340};
};
