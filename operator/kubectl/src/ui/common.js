// Agents write much of what is shown here, so it only ever becomes text nodes, with hidden characters spelt out.
const HIDDEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const TIMEOUT_MS = 30_000;

export const byId = (id) => document.getElementById(id);

export const spelt = (text) => String(text).replace(HIDDEN, (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: spelt(text), className });
}

// A screen reader reads an alert again whenever it is written, so an unchanged one is left alone.
export function notice(id, text) {
  const node = byId(id);
  if (node.textContent !== spelt(text)) node.textContent = spelt(text);
  node.hidden = !text;
}

export function clock(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

export async function call(path, body, timeout = TIMEOUT_MS) {
  const headers = { authorization: `Bearer ${location.hash.slice(1)}`, "content-type": "application/json" };
  const options = { method: body ? "POST" : "GET", headers, body: body ? JSON.stringify(body) : undefined };
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(timeout) }).catch(() => {
    throw new Error("`kubectl outrider ui` does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Each cell is its text, or its text, class and tag. An unchanged row is left alone, to keep the selection and the focus.
export function showRows(id, rows) {
  const body = byId(id);
  const table = body.closest("table");
  const wanted = new Map(rows.map((cells) => [JSON.stringify(cells), cells]));
  for (const row of [...body.rows]) if (!wanted.has(row.key)) row.remove();
  const known = new Map([...body.rows].map((row) => [row.key, row]));
  [...wanted].forEach(([key, cells], at) => {
    const row = known.get(key) ?? Object.assign(newRow(cells, table.tHead.rows[0].cells), { key });
    if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
  });
  table.parentElement.hidden = !rows.length;
}

function newRow(cells, headings) {
  const row = element("tr");
  cells.forEach((content, at) => {
    const [text, className, tag] = [content ?? ""].flat();
    const cell = row.appendChild(element("td", tag ? "" : text, className));
    if (tag) cell.append(element(tag, text));
    cell.dataset.label = headings[at].textContent;
  });
  return row;
}
