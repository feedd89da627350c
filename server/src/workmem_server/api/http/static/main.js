// The frame of the page: the key, the namespace, the list of conversations, and which page shows.

import { setClock } from "./clock.js";
import { conversationPage } from "./conversation.js";
import { byId, el, emptyRow, fill, setText, sync } from "./dom.js";
import { eventsCard } from "./events.js";
import { closeWhole } from "./items.js";
import { access, linkTo, poll, read, setKey } from "./server.js";
import { duration, number, size } from "./words.js";

const main = document.querySelector("main");
const totals = el("div");
const problems = { list: "", page: "" };
// What is running for the namespace, and for the page within it.
let [listing, page] = [null, null];
let [conversation, listed, refreshing] = ["", null, null];
// The token of each page of the list, up to the one that shows.
let tokens = [""];

const reporter = (source) => (problem) => {
  problems[source] = problem;
  setText(byId("problem"), problems.list || problems.page);
  byId("problem").hidden = !byId("problem").textContent;
};

function tiles({ stats, queue_depth: queued }) {
  const figures = {
    conversations: number(stats.conversations),
    items: number(stats.count),
    held: size(stats.bytes),
    evicted: number(stats.evicted),
    expired: number(stats.expired),
    "to hand over": number(queued),
  };
  const tile = ([name, value]) => el("div.card", el("b", value), name);
  return [figures, () => el("div.tiles", Object.entries(figures).map(tile))];
}

const CHOOSE = "Choose a conversation to see what it holds.";
const firstStep = () => [
  "This namespace holds nothing now. A conversation appears at its first write, such as ",
  el("code", 'workmem add c-42 "Allergic to nuts" --ttl 20s'),
  ".",
];

function drawList() {
  const { conversation_ids: ids, prefix } = listed;
  const link = (id) => el("a", { href: linkTo(id), ariaCurrent: id === conversation ? "page" : null }, el("bdi", id));
  sync(byId("conversations"), [
    ...ids.map((id) => [[id, id === conversation], () => link(id)]),
    !ids.length && emptyRow(prefix ? "No live conversation. Press Enter to see the events of this id." : "None yet."),
  ]);
  setText(byId("total"), number(listed.stats.conversations));
  byId("previous").disabled = tokens.length === 1;
  byId("next").disabled = !listed.next_page_token;
  byId("pager").hidden = byId("previous").disabled && byId("next").disabled;
  const empty = listed.stats.conversations === "0";
  const kept = ` Events are kept for up to ${duration(listed.event_retention)}.`;
  sync(totals, [[[empty, kept], () => el("p.summary", empty ? firstStep() : CHOOSE, kept)], tiles(listed)]);
}

async function readList(signal) {
  const [prefix, token] = [byId("prefix").value, tokens.at(-1)];
  const answer = await read("namespace", { prefix, page_token: token }, signal).catch((error) => {
    // A restart makes the tokens worthless.
    if (error.reason === "INVALID_ARGUMENT") tokens = [""];
    throw error;
  });
  if (prefix !== byId("prefix").value || token !== tokens.at(-1)) return;
  listed = { ...answer, prefix };
  setClock(answer.now);
  if (document.activeElement !== byId("namespace")) byId("namespace").value = answer.namespace;
  byId("namespace").readOnly = Boolean(access.key);
  byId("forget-key").hidden = !access.key;
  byId("app").hidden = byId("namespace-label").hidden = false;
  drawList();
  if (!page) showPage();
}

function showPage() {
  page?.abort();
  const { signal } = (page = new AbortController());
  closeWhole();
  reporter("page")("");
  document.title = `${conversation ? `${conversation} · ` : ""}workmem inspector`;
  fill(
    main,
    conversation
      ? conversationPage(conversation, signal, reporter("page"))
      : [el("h1", "Why did my agent forget that?"), totals, eventsCard("", signal).node],
  );
}

function stop() {
  listing?.abort();
  page?.abort();
  [listing, page, listed, tokens] = [null, null, null, [""]];
  closeWhole();
  for (const node of [main, totals, byId("conversations")]) fill(node);
  for (const source in problems) reporter(source)("");
}

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  const namespace = place.get("namespace") ?? "";
  conversation = place.get("conversation") ?? "";
  if (namespace !== access.namespace) stop();
  access.namespace = namespace;
  byId("home").href = linkTo("");
  if (listed) {
    drawList();
    showPage();
  } else if (!listing) {
    byId("sign-in").hidden = true;
    const { signal } = (listing = new AbortController());
    refreshing = poll(signal, () => readList(signal), reporter("list"));
  }
}

function askForKey(problem) {
  stop();
  setKey("");
  for (const id of ["app", "namespace-label", "forget-key"]) byId(id).hidden = true;
  setText(byId("key-problem"), problem);
  byId("sign-in").hidden = false;
  byId("key").focus();
}

function turnTo(newTokens) {
  tokens = newTokens;
  // Until the page comes, so that a second click cannot use the same token.
  byId("next").disabled = true;
  byId("conversations").scrollTop = 0;
  refreshing.now();
}

access.onRefused = () => askForKey(access.key ? "The server does not accept that key." : "");
byId("forget-key").onclick = () => askForKey("");
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  byId("key").value = "";
  // A header could not carry anything else.
  if (!/^[!-~]+$/.test(key)) return askForKey("A key has only ASCII letters, digits and punctuation.");
  setKey(key);
  route();
};
byId("namespace").onchange = ({ target }) => (location.hash = new URLSearchParams({ namespace: target.value }));
byId("prefix").oninput = () => turnTo([""]);
byId("previous").onclick = () => turnTo(tokens.length > 1 ? tokens.slice(0, -1) : tokens);
byId("next").onclick = () => turnTo([...tokens, listed.next_page_token]);
byId("find").onsubmit = (event) => {
  event.preventDefault();
  location.hash = linkTo(byId("prefix").value);
};
byId("close").onclick = closeWhole;
addEventListener("hashchange", route);
route();
