// The server's time, and the nodes that change with it. The browser's own clock may be wrong.

let offset = Date.now() - performance.now();

export const now = () => offset + performance.now();

export function setClock(serverTime) {
  offset = serverTime - performance.now();
  tick();
}

/** Calls `update(node, now)` at once, and every second while the node is on the page. */
export function live(node, update) {
  node.classList.add("live");
  node.update = update;
  update(node, now());
  return node;
}

function tick() {
  const time = now();
  for (const node of document.querySelectorAll(".live")) node.update(node, time);
}

setInterval(() => document.hidden || tick(), 1000);
