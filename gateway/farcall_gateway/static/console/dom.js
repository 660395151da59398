// Building the page. Every string becomes a text node, with nothing in it that a person cannot see.

const HIDDEN = /(?![ \n])([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;

function visible(text) {
  return text.split(HIDDEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const mark = document.createElement("mark");
    mark.textContent = `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
    return mark;
  });
}

export const $ = (id) => document.getElementById(id);

/** `el("p.hint", "text", node)`. A plain object among the children holds attributes, and `onclick`. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const drawn = tag === "svg" || tag === "rect";
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const child of children.flat(2)) {
    if (child === null || child === undefined || child === false) continue;
    if (child instanceof Node) node.append(child);
    else if (typeof child !== "object") for (const part of visible(String(child))) node.append(part);
    else {
      const { onclick, ...attributes } = child;
      if (onclick) node.onclick = onclick;
      for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    }
  }
  return node;
}

/** Leaves alone the children that have not changed, so that focus, a selection or a click survives a refresh. */
export function show(parent, ...children) {
  const wanted = children.flat();
  for (const [index, child] of wanted.entries()) {
    const there = parent.children[index];
    if (!there) parent.append(child);
    else if (!there.isEqualNode(child)) there.replaceWith(child);
  }
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}

export const status = (state) => el("span.status", { "data-state": state }, state.replaceAll("_", " "));
export const empty = (text) => el("p.empty", text);
export const count = (number) => number.toLocaleString("en");
export const clock = (ms) => (ms ? new Date(ms).toLocaleString("sv") : null);

export function facts(named) {
  const given = Object.entries(named).filter(([, value]) => value);
  return el("dl", given.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

export function table(headings, rows) {
  return el(
    "table",
    el("thead", el("tr", headings.map((each) => el("th", each)))),
    el("tbody", rows.map((cells) => el("tr", cells.map((each) => el("td", each))))),
  );
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}
