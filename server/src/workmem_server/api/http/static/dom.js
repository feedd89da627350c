// Builds the page from nodes. Text only ever becomes a text node.

// Controls would be invisible, and direction overrides would reorder what stands beside them.
const INVISIBLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const visible = (text) =>
  text.replace(INVISIBLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const byId = (id) => document.getElementById(id);

/** el("p.note", {title: "…"}, "text", child). The properties may be left out. */
export function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  return fill(node, rest);
}

/** Replaces a node's children, leaving out null, false and "". */
export function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return node;
}

export function setText(node, text) {
  if (node.textContent !== visible(text)) fill(node, text);
}

/**
 * Makes a node's children match `rows`, each [key, build]. A child whose key is unchanged is left alone,
 * so that a refresh keeps the selection, the focus and the scroll position.
 */
export function sync(parent, rows) {
  const wanted = new Map(rows.filter(Boolean).map(([key, build]) => [JSON.stringify(key), build]));
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(child.rowKey)) kept.set(child.rowKey, child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const [rowKey, build] of wanted) {
    const child = kept.get(rowKey) ?? Object.assign(build(), { rowKey });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export const emptyRow = (text) => [text, () => el("p.empty", text)];

export function card(name, title, ...children) {
  const node = el("section.card", { id: name }, el("div.heading", el("h2", title)), children);
  node.setAttribute("aria-label", name);
  return node;
}
