// Calls to the server. The key goes in a header, and is kept for this tab alone.

const KEY = "workmem.key";
const POLL = 2000;
const SOONEST = 250;

export const access = {
  key: stored(() => sessionStorage.getItem(KEY)) ?? "",
  namespace: "",
  onRefused: () => {},
};

/** A browser may forbid storage. The key then lasts until the page is reloaded. */
function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export function setKey(key) {
  access.key = key;
  stored(() => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY)));
}

function failure({ reason, message, metadata }) {
  if (reason === "UNAUTHENTICATED") access.onRefused();
  return Object.assign(new Error(message), { reason, metadata });
}

async function send(route, query, signal, body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  if (access.key) headers.Authorization = `Bearer ${access.key}`;
  else if (access.namespace) headers["workmem-namespace"] = encodeURIComponent(access.namespace);
  const options = { method: body ? "POST" : "GET", headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`inspector/data/${route}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  signal?.throwIfAborted();
  throw failure(answer.error ?? { message: `The server answered ${response.status}.` });
}

export async function read(route, query, signal, body) {
  const answer = await (await send(route, query, signal, body)).json();
  signal?.throwIfAborted();
  return answer;
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Runs `refresh` again and again, one at a time, until `signal` aborts: an access changes attention, and has
 * no event. `now` is for a person's request. `soon` is for events, which may come by the thousand, so it
 * keeps the rest that follows a slow refresh.
 */
export function poll(signal, refresh, onProblem) {
  let [wanted, wake] = ["later", () => {}];
  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      wanted = "later";
      try {
        await refresh();
        onProblem("");
      } catch (error) {
        if (!signal.aborted) onProblem(error.message);
      }
      const rested = performance.now() + Math.min(10 * POLL, 4 * (performance.now() - began));
      const left = () => ({ now: 0, soon: rested + SOONEST, later: rested + POLL })[wanted] - performance.now();
      while (left() > 0) await new Promise((resolve) => setTimeout((wake = resolve), left()));
      await untilVisible();
    }
  })();
  const want = (when) => {
    wanted = when;
    wake();
  };
  return { now: () => want("now"), soon: () => wanted === "later" && want("soon") };
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop();
    for (const line of whole) yield JSON.parse(line);
  }
}

/**
 * Follows the events from the oldest one kept, and resumes after a break. A hidden tab lets its stream go,
 * since a browser allows only six connections to a server.
 */
export async function follow(query, signal, { onEvents, onState, onGap }) {
  let cursor = "";
  while (!signal.aborted) {
    const attempt = new AbortController();
    const stop = () => attempt.abort();
    signal.addEventListener("abort", stop, { signal: attempt.signal });
    document.addEventListener("visibilitychange", () => document.hidden && stop(), { signal: attempt.signal });
    let problem = "The stream ended.";
    try {
      for await (const page of lines(await send("events", { ...query, cursor }, attempt.signal))) {
        attempt.signal.throwIfAborted();
        if (page.error) throw failure(page.error);
        cursor = page.cursor;
        onState("");
        onEvents(page.events);
      }
    } catch (error) {
      problem = error.reason ? error.message : "The server cannot be reached.";
      if (error.reason === "CURSOR_EXPIRED") {
        cursor = "";
        onGap();
      }
    }
    if (!attempt.signal.aborted) {
      stop();
      onState(problem);
      await pause(1000);
    }
    await untilVisible();
  }
}

export function linkTo(conversation) {
  const place = new URLSearchParams();
  if (access.namespace) place.set("namespace", access.namespace);
  if (conversation) place.set("conversation", conversation);
  return `#${place}`;
}
