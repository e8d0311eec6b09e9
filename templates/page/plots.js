// Draws each figure when it comes into view, and again after the view has changed.

/** By a chart's `kind`: a function that gives {traces, layout, key, figures, onClick}. */
const KINDS = {};
const figures = [];
const CONFIG = {displayModeBar: false, responsive: true, doubleClick: false, showTips: false};
const MARGIN = {l: 72, r: 14, t: 8, b: 26, pad: 3};
const QUIET_MS = 3000;
let generation = 0, drawing = null, library = null, isQuiet = false, quietTimer = null;

const colour = name => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
const hue = index => colour(`hue${index % 8}`);
/** plotly.js reads some HTML in every label. */
const literal = text => String(text).replace(/[&<>%]/g, character => `&#${character.charCodeAt(0)};`);
const clipped = (text, most) => text.length > most ? `${text.slice(0, most - 1)}…` : text;

function layoutOf({layout}) {
  const line = colour("line");
  const plain = {gridcolor: colour("grid"), linecolor: line, zeroline: false, fixedrange: true};
  return {
    paper_bgcolor: colour("card"), plot_bgcolor: colour("card"), showlegend: false,
    font: {family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted")},
    hoverlabel: {bgcolor: colour("card"), bordercolor: line, namelength: 40, font: {color: colour("ink")}},
    ...layout,
    margin: {...MARGIN, ...layout.margin},
    xaxis: {...plain, automargin: true, ...layout.xaxis},
    yaxis: {...plain, automargin: true, ...layout.yaxis},
  };
}

function keyEntry({name, color, shape = "line", node}) {
  const swatch = make("i", {className: shape});
  swatch.style.color = color;
  const children = color ? [swatch, name] : [name];
  return node === undefined ? make("span", {}, ...children) : nodeButton(node, ...children);
}

function listen(figure) {
  figure.plot.on("plotly_relayout", change => {
    const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (ends[0] !== undefined || ends[1] !== undefined) {
      zoom(figure.plot.layout.xaxis.range.map(end => end * figure.drawn.x_divisor));
    }
  });
  figure.plot.on("plotly_doubleclick", () => zoom(null));
  figure.plot.on("plotly_click", event => figure.drawn.onClick?.(event.points[0]));
}

async function draw(figure) {
  const {element, plot, chart} = figure, isFirst = !figure.drawn;
  figure.generation = generation;
  view.width_px = plot.clientWidth - MARGIN.l - MARGIN.r;
  const drawn = figure.drawn = await KINDS[chart.kind](chart, element);
  element.querySelector(".key").replaceChildren(...(drawn.key ?? []).map(keyEntry));
  element.querySelector(".figures").textContent = drawn.figures ?? "";
  if (drawn.height) plot.style.height = `${drawn.height}px`;
  await Plotly.react(plot, drawn.traces, {...layoutOf(drawn), height: plot.clientHeight}, CONFIG);
  if (isFirst) listen(figure);
}

/** Those in view. Once the reader pauses, also the rest, so that the page can be printed. */
async function drawStale() {
  await library;
  for (;;) {
    const stale = figures.filter(figure => figure.generation !== generation);
    const urgent = stale.find(figure => figure.inView), figure = urgent ?? (isQuiet && stale[0]);
    if (!urgent) delete root.dataset.busy;
    if (!figure) break;
    await draw(figure).catch(reportError);
    await new Promise(resolve => setTimeout(resolve));
  }
  drawing = null;
}

function wake() {
  if (!figures.length) return;
  root.dataset.busy = "";
  isQuiet = false;
  clearTimeout(quietTimer);
  quietTimer = setTimeout(() => { isQuiet = true; drawing ??= drawStale(); }, QUIET_MS);
  drawing ??= drawStale();
}

function redraw() {
  generation++;
  wake();
}

/** The image has the title and the key, which on the page are outside the plot. */
function save({chart, drawn, plot}) {
  const layout = layoutOf(drawn), height = plot.clientHeight + 170;
  const where = view.node === null || !chart.nodes ? "" : ` on ${axis.nodes[view.node]}`;
  const scope = chart.scope === "node" ? " (node-wide)" : "";
  const text = literal((drawn.title ?? chart.title) + where + scope);
  layout.title = {text, x: 0.02, font: {size: 15, color: colour("ink")}};
  layout.margin.t += 50;
  layout.showlegend = true;
  layout.legend = {orientation: "h", y: -0.15};
  const filename = (chart.name ?? chart.title).replace(/[^\w.-]+/g, "-");
  Plotly.downloadImage({data: drawn.traces, layout}, {format: "png", width: 1000, height, scale: 2, filename});
}

function startCharts() {
  const observer = new IntersectionObserver(entries => {
    for (const {target, isIntersecting} of entries) {
      figures.find(figure => figure.element === target).inView = isIntersecting;
    }
    wake();
  }, {rootMargin: "200px"});
  for (const element of document.querySelectorAll("figure")) {
    const figure = {element, plot: element.querySelector(".plot"), chart: embedded(element)};
    figures.push(figure);
    observer.observe(element);
    element.querySelector(".save").onclick = () => figure.drawn && save(figure);
  }
  for (const type of ["pointermove", "keydown"]) addEventListener(type, wake);
  addEventListener("resize", redraw);
  if (figures.length) library = loadPlotly();
  wake();
}
