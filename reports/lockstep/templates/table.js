"use strict";

// A filterable table over the columns that pages/sheet.py packs: each has its distinct `values`,
// and in `rows` an index into them. Only one page of rows is ever in the document, and every value
// enters it as text.

const ROWS_A_PAGE = 25;
const KINDS_WITH_A_MENU = ["status", "choice", "bits"];
const KINDS_OF_NUMBER = ["count", "number", "share"];
const KINDS_UNDER_THE_ROW = ["note", "code", "link"];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(label, onclick) {
  return element("button", { type: "button", onclick }, label);
}

function searchBox(oninput) {
  const label = "Filter by words";
  return element("input", { type: "search", placeholder: label, ariaLabel: label, oninput });
}

function wordsOf(box) {
  return box.value.toLowerCase().split(/\s+/).filter(Boolean);
}

function download(name, blob) {
  const link = element("a", { download: name, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// As wording.number.
function formatNumber(value) {
  if (value === Infinity) return "not finite";
  if (value === 0) return "0";
  const scientific = value.toExponential(1);
  const exponent = Number(scientific.split("e")[1]);
  const plain = exponent > -3 && exponent < 5;
  return plain ? Number(scientific).toLocaleString("en-US") : scientific.replace("+", "");
}

// As wording.share_of_bound.
function formatShare(value) {
  if (value === 1 || formatNumber(value) !== "1") return formatNumber(value);
  return String((value < 1 ? Math.floor : Math.ceil)(1000 * value) / 1000);
}

// As Sheet.csv, with the same guard against formulas.
function csvField(value) {
  if (typeof value === "number") return value === Infinity ? "inf" : String(value);
  const text = value ?? "";
  const guard = /^([\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])/.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

function cellOf(kind, value) {
  const cell = (className, ...content) => element("td", { className }, ...content);
  if (value === null) return cell("absent", "");
  switch (kind) {
    case "status":
      return cell("name", element("span", { className: `badge ${value}` }, value));
    case "bits":
      if (value === "bit-identical") return cell("identical", "= bit-identical");
      return value === "differ" ? cell("name", "≠ differ") : cell("name quiet", value);
    case "digest":
      return cell("", element("code", { title: value }, value.slice(0, 8)));
    case "count":
      return cell("", value.toLocaleString("en-US"));
    case "number":
      return cell("", formatNumber(value));
    case "share":
      return cell(value > 1 ? "alarm" : "", formatShare(value));
    default:
      if (value.length <= 26) return cell("name", value);
      return cell("text", ...value.split(/(?<=[/,])/).flatMap((part) => [part, element("wbr")]));
  }
}

function lineOf(column, value) {
  if (column.kind === "code") return element("pre", {}, value);
  if (column.kind === "link") return element("a", { href: value }, "Explanation");
  return element("p", {}, `${column.name}: ${value}`);
}

// For each distinct value its place in ascending order, or -1 if it is absent.
function ranksOf(column) {
  const { values } = column;
  const compare = KINDS_OF_NUMBER.includes(column.kind)
    ? (a, b) => (a > b) - (a < b)
    : new Intl.Collator("en", { numeric: true }).compare;
  const present = [...values.keys()].filter((index) => values[index] !== null);
  const ranks = new Int32Array(values.length).fill(-1);
  present.sort((a, b) => compare(values[a], values[b]));
  present.forEach((index, rank) => (ranks[index] = rank));
  return ranks;
}

class DataTable {
  constructor(place) {
    this.name = place.dataset.name;
    this.columns = JSON.parse(place.querySelector("script").textContent);
    for (const column of this.columns.filter(({ kind }) => KINDS_OF_NUMBER.includes(kind))) {
      column.values = column.values.map((value) => (value === "inf" ? Infinity : value));
    }
    const filled = this.columns.filter(({ values }) => values.some((value) => value !== null));
    this.across = filled.filter(({ kind }) => !KINDS_UNDER_THE_ROW.includes(kind));
    this.under = filled.filter(({ kind }) => KINDS_UNDER_THE_ROW.includes(kind));
    this.order = [...this.columns[0].rows.keys()];
    this.body = element("tbody");
    const table = element("table", {}, this.makeHead(), this.body);
    place.append(this.makeControls(), element("div", { className: "scroll" }, table));
    this.filter();
  }

  makeControls() {
    this.search = searchBox(() => this.filter());
    this.menus = this.across
      .filter(({ kind, values }) => KINDS_WITH_A_MENU.includes(kind) && values.length > 1)
      .map((column) => ({ column, select: this.makeMenu(column) }));
    this.count = element("output");
    this.previous = button("Previous", () => this.show(this.first - ROWS_A_PAGE));
    this.next = button("Next", () => this.show(this.first + ROWS_A_PAGE));
    const save = button("CSV", () => {
      download(`${this.name}.csv`, new Blob([this.csv()], { type: "text/csv" }));
    });
    save.title = "Saves every row that passes the filter";
    const menus = this.menus.map(({ select }) => select);
    const parts = [this.search, ...menus, this.count, this.previous, this.next, save];
    return element("div", { className: "controls" }, ...parts);
  }

  makeMenu(column) {
    const options = column.values.flatMap((value, index) =>
      value === null ? [] : [new Option(value, index)],
    );
    const properties = { ariaLabel: column.name, onchange: () => this.filter() };
    return element("select", properties, new Option(`any ${column.name}`, ""), ...options);
  }

  makeHead() {
    this.headings = this.across.map((column) => {
      const right = KINDS_OF_NUMBER.includes(column.kind) || column.kind === "digest";
      const heading = element("th", { scope: "col", className: right ? "" : "name" });
      heading.append(button(column.name, () => this.sort(column, heading)));
      return heading;
    });
    return element("thead", {}, element("tr", {}, ...this.headings));
  }

  // A number sorts largest first, since the worst is what one looks for. Absent values go last.
  sort(column, heading) {
    const descending = heading.ariaSort
      ? heading.ariaSort === "ascending"
      : KINDS_OF_NUMBER.includes(column.kind);
    for (const other of this.headings) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const ranks = ranksOf(column);
    const keys = ranks.map((rank) => (rank < 0 ? ranks.length : descending ? -rank : rank));
    this.order.sort((a, b) => keys[column.rows[a]] - keys[column.rows[b]]);
    this.filter();
  }

  // Tests each distinct value once, and not once a row. A word such as batch=8 asks for a count.
  rowsWith(word) {
    const columns = [...this.across, ...this.under].flatMap(({ name, kind, values, rows }) => {
      if (kind === "number" || kind === "share" || kind === "link") return [];
      const hits = values.map((value) => {
        if (value === null) return false;
        if (kind === "count") return word === `${name}=${value}`;
        if (kind === "digest") return word.length >= 6 && value.startsWith(word);
        return kind !== "code" && value.toLowerCase().includes(word);
      });
      return hits.includes(true) ? [{ hits, rows }] : [];
    });
    return (row) => columns.some(({ hits, rows }) => hits[rows[row]]);
  }

  filter() {
    const tests = wordsOf(this.search).map((word) => this.rowsWith(word));
    for (const { column, select } of this.menus.filter(({ select }) => select.value)) {
      const chosen = Number(select.value);
      tests.push((row) => column.rows[row] === chosen);
    }
    this.passing = this.order.filter((row) => tests.every((test) => test(row)));
    this.show(0);
  }

  show(first) {
    this.first = first;
    const rows = this.passing.slice(first, first + ROWS_A_PAGE);
    this.body.replaceChildren(...rows.flatMap((row) => this.makeRows(row)));
    const [from, to, of] = [first + 1, first + rows.length, this.passing.length].map((count) =>
      count.toLocaleString("en-US"),
    );
    this.count.value = rows.length ? `${from}–${to} of ${of}` : "No row matches";
    this.previous.disabled = first === 0;
    this.next.disabled = first + ROWS_A_PAGE >= this.passing.length;
  }

  makeRows(row) {
    const valueOf = (column) => column.values[column.rows[row]];
    const cells = this.across.map((column) => cellOf(column.kind, valueOf(column)));
    const lines = this.under
      .filter((column) => valueOf(column) !== null)
      .map((column) => lineOf(column, valueOf(column)));
    if (!lines.length) return [element("tr", {}, ...cells)];
    const below = element("td", { colSpan: cells.length }, ...lines);
    return [element("tr", {}, ...cells), element("tr", { className: "under" }, below)];
  }

  csv() {
    const fields = this.columns.map(({ values }) => values.map(csvField));
    const lines = this.passing.map((row) =>
      this.columns.map(({ rows }, index) => fields[index][rows[row]]).join(","),
    );
    return [this.columns.map(({ name }) => csvField(name)).join(","), ...lines, ""].join("\r\n");
  }
}
