// One conversation: its policy, its three lanes and its context, beside its events and its prompt.

import { setClock } from "./clock.js";
import { card, el, emptyRow, setText, sync } from "./dom.js";
import { eventsCard } from "./events.js";
import { countdown, itemRow, openButton, openWhole, preview } from "./items.js";
import { promptCard } from "./prompt.js";
import { poll, read } from "./server.js";
import { byAttention, count, number, policyFacts, size } from "./words.js";

const ROWS = 100;
const LANES = {
  notes: { title: "Notes", bound: "max_items", none: "No notes." },
  pinned: { title: "Pinned", bound: "max_pinned", none: "No pinned items." },
  messages: { title: "Messages", bound: "max_messages", none: "No messages." },
};

function laneCard(conversation, name, onMore) {
  const { title, bound, none } = LANES[name];
  const [tally, list] = [el("small"), el("div.rows")];
  const node = card(name, [title, tally], list);

  function draw({ count: total, items }, policy) {
    const ranked = name === "notes" && byAttention(policy);
    const older = total - items.length;
    // They arrive newest first, and a tie evicts the oldest, so the last note is the next to go.
    if (ranked) items.sort((a, b) => b.attention - a.attention);
    const doomed = name === "notes" && !older && BigInt(total) >= BigInt(policy.max_items) && items.at(-1);
    const order = total < 2 ? "" : ranked ? ", most attention first" : ", newest first";
    setText(tally, `${number(total)} of ${number(policy[bound])}${order}`);
    sync(list, [
      ...items.map((item) => {
        const options = { halfLife: policy.half_life, mark: item === doomed && "next to go" };
        const key = [item.id, item.revision, item.accessed_at, item.expires_at, item.flags, options];
        return [key, () => itemRow(conversation, item, options)];
      }),
      older > 0 && [older, () => el("button.wide", { onclick: onMore }, `Show older (${number(older)})`)],
      !total && emptyRow(none),
    ]);
  }
  return { node, draw };
}

function contextRows(context) {
  if (!context) return [emptyRow("No context.")];
  return [
    ...context.members.map((member, place) => [
      [place, member],
      () => el("div.member", el("bdi", member.name), preview({ ...member, kind: "json" })),
    ]),
    context.more && emptyRow(`And ${count(context.more, "more key")}.`),
  ];
}

function summary({ stats, idle_at: idleAt, revision }) {
  if (stats.conversations === "0") {
    return el("p.summary", "This conversation holds nothing: it has expired, was cleared, or was never written to.");
  }
  return el(
    "p.summary.facts",
    el("span", `${count(stats.count, "item")}, ${count(stats.tokens, "token")}, ${size(stats.bytes)}`),
    el("span", `${number(stats.evicted)} evicted, ${number(stats.expired)} expired, ${number(stats.promoted)} promoted`),
    idleAt !== null && countdown(idleAt, "goes idle in"),
    el("span", `revision ${revision}`),
  );
}

const policyRow = (policy) =>
  el("p.policy", policyFacts(policy).map(([name, value]) => el("span", el("code", name), " ", value)));

export function conversationPage(conversation, signal, onProblem) {
  const limits = { notes: ROWS, pinned: ROWS, messages: ROWS };
  const lanes = Object.keys(LANES).map((name) => {
    const showOlder = () => ((limits[name] += 2 * ROWS), refreshing.now());
    return { name, ...laneCard(conversation, name, showOlder) };
  });
  const [about, members] = [el("div.about"), el("div.rows")];
  const context = card("context", "Context", members);
  const open = openButton(() => openWhole("context", "context", { conversation }));
  context.firstChild.append(Object.assign(open, { hidden: true }));
  const events = eventsCard(conversation, signal, () => refreshing.soon());
  const prompt = promptCard(conversation, signal);
  let revision;

  async function refresh() {
    const state = await read("conversation", { conversation, ...limits }, signal);
    const { stats, policy } = state;
    setClock(state.now);
    sync(about, [
      [[state.revision, state.idle_at, stats.count], () => summary(state)],
      [policy, () => policyRow(policy)],
    ]);
    for (const lane of lanes) lane.draw(state[lane.name], policy);
    sync(members, contextRows(state.context));
    open.hidden = !state.context;
    // An absent conversation reports the server's defaults, which may not be what it had.
    events.know(stats.conversations === "0" ? null : policy, lanes.flatMap(({ name }) => state[name].items));
    if (revision !== state.revision) await prompt.refresh();
    revision = state.revision;
  }
  const refreshing = poll(signal, refresh, onProblem);

  const [notes, pinned, messages] = lanes.map((lane) => lane.node);
  return [
    el("h1", el("bdi", conversation)),
    about,
    el("div.columns", el("div", notes, pinned, context, messages), el("div", events.node, prompt.node)),
  ];
}
