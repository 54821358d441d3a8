// Everything that waits for a person, across runs.

import { getPage } from "./api.js";
import { openAsks, showAsks } from "./asks.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { poll } from "./poll.js";

const RUNS = 100;
const CARDS = 50;

async function load(signal) {
  const { items, more } = await getPage("runs", { asking: true, limit: RUNS }, signal);
  const asks = items.flatMap(openAsks);
  fill(document.getElementById("inbox-count"), count(asks.length), more && "+").hidden = !asks.length;
  return { asks, more };
}

export const watchInbox = (signal) => poll(signal, 3, () => load(signal));

export function inboxView(main, signal) {
  const cards = h("div.stack");
  const rest = h("p.empty", "Loading…");
  let before = null;
  fill(main, h("div.narrow.stack", h("h1", "Inbox"), cards, rest));
  poll(signal, 1, async () => {
    const { asks, more } = await load(signal);
    // Newcomers go last, so that a card never moves from under a pointer that is about to click.
    const place = new Map([...cards.children].map((card, index) => [card.dataset.key, index]));
    const rank = (one) => place.get(`${one.run} ${one.id}`) ?? CARDS;
    showAsks(cards, asks.sort((one, other) => rank(one) - rank(other)).slice(0, CARDS));
    const words = !asks.length
      ? "Nothing waits for you. Approvals and calls in doubt appear here."
      : (more || asks.length > CARDS) && "More will appear as you answer these.";
    if (words !== before) fill(rest, (before = words));
  });
}
