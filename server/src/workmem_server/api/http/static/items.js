// One item: as a row, and whole in the dialog.

import { live, now } from "./clock.js";
import { byId, el, fill, setText } from "./dom.js";
import { read } from "./server.js";
import { NOUNS, count, duration, number } from "./words.js";

// A browser takes seconds to lay out megabytes of text.
const CHUNK = 50_000;
const SOON = 60_000;
const FLAGS = { hidden: "hidden", volatile: "volatile", consolidation_candidate: "queued" };

export function preview({ text, more, kind, key }) {
  return el(
    kind === "json" || kind === "bytes" ? "div.text.data" : "div.text",
    key && el("bdi.key", key),
    el("bdi", text),
    more > 0 && el("span.more", `… ${count(more, "more character")}`),
  );
}

export function countdown(deadline, before) {
  return live(el("span.countdown"), (node, time) => {
    const left = deadline - time;
    node.classList.toggle("soon", left < SOON);
    setText(node, left > 0 ? `${before} ${duration(Math.ceil(left / 1000) * 1000)}` : "expiring");
  });
}

function attention(item, halfLife) {
  const [bar, peak, figure, then] = [el("i.level"), el("i.peak"), el("span.figure"), now()];
  peak.style.width = `${item.importance * 100}%`;
  const title = `Attention. An access restores it to the importance, ${item.importance}.`;
  const meter = el("span.attention", { title, role: "meter", ariaLabel: "attention", ariaValueMax: "1" });
  return live(fill(meter, el("span.bar", peak, bar), figure), (node, time) => {
    const level = item.attention * 0.5 ** (Math.max(0, time - then) / halfLife);
    bar.style.width = `${level * 100}%`;
    setText(figure, (node.ariaValueNow = level.toFixed(2)));
  });
}

function lifetime(item) {
  if (item.expires_at !== null) return countdown(item.expires_at, "expires in");
  return item.ttl_never && el("span", "never expires");
}

export const openButton = (onclick) => el("button.link", { onclick }, "Open");

/** With a `halfLife`, a note has its attention bar. */
export function itemRow(conversation, item, { halfLife, mark } = {}) {
  return el(
    "article.row.item",
    preview(item),
    el(
      "div.facts",
      item.lane === "notes" && halfLife && attention(item, halfLife),
      (item.lane === "messages" || !halfLife) && el("bdi.role", item.role || NOUNS[item.lane]),
      lifetime(item),
      el("span", count(item.tokens, "token")),
      item.category && el("bdi.tag", item.category),
      item.flags.map((flag) => el("span.tag", FLAGS[flag])),
      mark && el("span.tag.warning", mark),
    ),
    openButton(() => openWhole(NOUNS[item.lane], "item", { conversation, id: item.id })),
  );
}

function longText(text) {
  const [body, more] = [el("pre"), el("button")];
  let shown = 0;
  more.onclick = () => {
    // Not between the halves of a surrogate pair.
    const end = shown + CHUNK + (text.codePointAt(shown + CHUNK - 1) > 0xffff ? 1 : 0);
    body.append(el("span", text.slice(shown, end)));
    shown = end;
    more.hidden = shown >= text.length;
    setText(more, `Show more (${count(Math.max(0, text.length - shown), "character")} left)`);
  };
  more.onclick();
  return [body, more];
}

function fields(whole) {
  const time = (value) => value && new Date(value).toLocaleString();
  const shown = {
    id: whole.id,
    key: whole.key,
    kind: whole.kind === "bytes" ? "bytes, shown in base64" : whole.kind,
    sequence: whole.sequence,
    revision: whole.revision,
    importance: whole.importance?.toString(),
    tokens: whole.id && number(whole.tokens),
    category: whole.category,
    source: whole.source,
    tool_name: whole.tool_name,
    created_at: time(whole.created_at),
    accessed_at: time(whole.accessed_at),
    expires_at: time(whole.expires_at),
    metadata: whole.metadata && longText(whole.metadata),
  };
  return el("dl", Object.entries(shown).map(([name, value]) => value && [el("dt", name), el("dd", value)]));
}

let opening = new AbortController();

export async function openWhole(title, route, query) {
  opening.abort();
  const { signal } = (opening = new AbortController());
  setText(byId("detail-title"), title);
  fill(byId("detail"), el("p.empty", "Loading…"));
  document.querySelector("dialog").showModal();
  try {
    const whole = await read(route, query, signal);
    fill(byId("detail"), fields(whole), longText(whole.text));
  } catch (error) {
    if (!signal.aborted) fill(byId("detail"), el("p.empty", error.message));
  }
}

export function closeWhole() {
  opening.abort();
  document.querySelector("dialog").close();
  fill(byId("detail"));
}
