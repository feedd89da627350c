// The events of a conversation, or what a whole namespace forgot: those that are kept, then live ones.

import { live } from "./clock.js";
import { card, el, emptyRow, setText, sync } from "./dom.js";
import { preview } from "./items.js";
import { follow, linkTo } from "./server.js";
import { ago, count, explain, number } from "./words.js";

// Of each sort, so that a flood of writes does not push out what was forgotten.
const KEPT = 2000;
// The server sends no more than this from each page of a namespace's log, so older ones would have gaps.
const KEPT_FOR_NAMESPACE = 200;
const ROWS = 100;

const isLoss = (event) => event.replaced || !["item_stored", "item_promoted", "context_updated"].includes(event.kind);
// They arrive in order only within a conversation.
const inOrder = (a, b) => a.time - b.time || a.place - b.place;

function eventRow(event, item, [word, why], withLink) {
  const when = el("time", { title: `${new Date(event.time).toLocaleString()}, revision ${event.revision}` });
  return el(
    `article.row.event.${word}`,
    el(
      "div.facts",
      el("span.kind", word),
      withLink && el("a", { href: linkTo(event.conversation) }, el("bdi", event.conversation)),
      live(when, (node, time) => setText(node, ago(time - event.time))),
    ),
    item && preview(item),
    event.context && preview({ ...event.context, kind: "json" }),
    el("p.why", why, event.purged && " A purge has erased what it held."),
  );
}

/** With no conversation, the namespace's. `onChange` hears of each page that has events. */
export function eventsCard(conversation, signal, onChange = () => {}) {
  let [losses, others, arrived, rows] = [[], [], 0, ROWS];
  let [policy, held, gap, trimmed, drawing] = [null, [], false, false, false];
  // The items that are known to be there, so that a second write to one shows as a replacement.
  const stored = new Map();

  const state = el("span.state", { role: "status" }, "connecting");
  const notice = el("p.notice", { hidden: true });
  const find = el("input", { type: "search", placeholder: "Find in what was forgotten…", ariaLabel: "Find in events" });
  const all = el("input", { type: "checkbox" });
  const list = el("div.rows");
  const controls = el("div.controls", find, conversation && el("label", all, "All events"));
  const node = card("events", conversation ? "What it forgot, and why" : "Recently forgotten", controls, notice, list);
  node.firstChild.append(state);

  /** A stored or promoted event has no payload, so its item comes from the lanes or from a later event. */
  function itemOf(event, known) {
    const item = event.item ?? known.get(event.item_id);
    if (event.kind !== "item_stored" || !item || item.revision === event.revision) return item;
    return { key: item.key, text: "" };
  }

  function draw() {
    drawing = false;
    const known = new Map([...losses.map((event) => event.item), ...held].filter(Boolean).map((item) => [item.id, item]));
    const wanted = find.value.trim().toLowerCase();
    const matching = (all.checked ? [...losses, ...others] : losses)
      .map((event) => [event, itemOf(event, known)])
      .filter(([event, item]) =>
        [item?.key, item?.text, event.context?.text, event.item_id, conversation ? "" : event.conversation].some(
          (text) => text?.toLowerCase().includes(wanted),
        ),
      )
      .sort(([a], [b]) => inOrder(b, a));
    const older = matching.length - rows;
    const showOlder = () => ((rows += ROWS), draw());
    sync(list, [
      ...matching.slice(0, rows).map(([event, item]) => {
        const words = explain(event, policy);
        return [[event.place, words, item?.text, item?.key], () => eventRow(event, item, words, !conversation)];
      }),
      older > 0 && [older + " older", () => el("button.wide", { onclick: showOlder }, `Show older (${number(older)})`)],
      !matching.length && emptyRow(wanted ? "No event matches." : "Nothing, in the events that the server still keeps."),
      trimmed && older <= 0 && emptyRow(`This page holds only the newest ${count(limit, "event")} of each sort.`),
    ]);
  }

  function drawSoon() {
    if (!drawing) setTimeout(draw, 50);
    drawing = true;
  }

  function take(event) {
    event.place = ++arrived;
    if (conversation && event.kind === "item_stored") {
      event.replaced = stored.has(event.item_id);
      stored.set(event.item_id, event.lane);
    } else if (event.kind === "conversation_cleared") {
      for (const [id, lane] of stored) if (!event.lane || lane === event.lane) stored.delete(id);
    } else if (isLoss(event)) {
      stored.delete(event.item_id);
    }
    (isLoss(event) ? losses : others).push(event);
  }

  const limit = conversation ? KEPT : KEPT_FOR_NAMESPACE;
  find.oninput = all.onchange = draw;
  follow(conversation ? { conversation } : {}, signal, {
    onEvents(events) {
      events.forEach(take);
      trimmed ||= losses.length >= limit || others.length >= limit;
      [losses, others] = [losses.sort(inOrder).slice(-limit), others.slice(-limit)];
      drawSoon();
      if (events.length) onChange();
    },
    onState(problem) {
      setText(state, problem ? "reconnecting" : "live");
      state.classList.toggle("on", !problem);
      setText(notice, problem || (gap ? "Some events were missed: the server restarted, or this page fell behind." : ""));
      notice.hidden = !notice.textContent;
    },
    onGap() {
      [losses, others, gap] = [[], [], true];
      stored.clear();
    },
  });

  return {
    node,
    /** The conversation's present policy and items, for the explanations. */
    know(presentPolicy, items) {
      [policy, held] = [presentPolicy, items];
      if (arrived) drawSoon();
    },
  };
}
