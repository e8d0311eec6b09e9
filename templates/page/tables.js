// Sortable tables. Only the rows in view are in the document, so thousands cost nothing.

const FIRST_ROWS = 12, MORE_ROWS = 200;
const WORDS = ["text", "code", "node", "phase", "id"];
const collator = new Intl.Collator("en", {numeric: true});

function cell(value, column) {
  if (value === null) return make("td", {className: "unknown"}, column.isText ? "" : "–");
  if (column.unit === "node" && selector && axis.nodes.includes(value)) {
    const button = nodeButton(axis.nodes.indexOf(value), value);
    button.addEventListener("click", () => document.querySelector("figure").scrollIntoView());
    return make("td", {}, button);
  }
  if (column.unit === "phase") {
    const swatch = make("i", {className: "swatch"}), index = axis.phases.findIndex(({name}) => name === value);
    if (index >= 0) swatch.style.background = `var(--hue${(index + 1) % 8})`;
    return make("td", {className: "text"}, swatch, value);
  }
  if (column.isText) return make("td", {className: column.unit}, String(value));
  return make("td", {}, quantity(value, column.unit));
}

function showTable(holder) {
  const columns = embedded(holder);
  if (!columns.length) return holder.remove();
  const order = columns[0].values.map((_, row) => row);
  let shown = order.length > FIRST_ROWS + 4 ? FIRST_ROWS : order.length;
  const body = make("tbody");
  const more = make("button", {className: "more", onclick() { shown += MORE_ROWS; fill(); }});

  function fill() {
    body.replaceChildren(...order.slice(0, shown).map(row => make("tr", {}, ...columns.map(column => {
      const element = cell(column.values[row], column);
      element.classList.toggle("number", !column.isText);
      return element;
    }))));
    more.hidden = shown >= order.length;
    more.textContent = `Show more (${shown} of ${quantity(order.length, "count")} shown)`;
  }

  function sort({values, isText}, heading) {
    const rising = heading.ariaSort ? heading.ariaSort === "descending" : isText;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = rising ? "ascending" : "descending";
    const compare = isText ? collator.compare : (a, b) => a - b;
    order.sort((a, b) => (values[a] === null) - (values[b] === null)
      || (rising ? 1 : -1) * compare(values[a], values[b]));
    fill();
  }

  const headings = columns.map(column => {
    column.isText = WORDS.includes(column.unit);
    const heading = make("th", {className: column.isText ? "" : "number"},
      make("button", {onclick: () => sort(column, heading)}, column.heading));
    return heading;
  });
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
  holder.append(make("div", {className: "scroll"}, table), more);
  fill();
}
