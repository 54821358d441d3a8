// From the address to a view.

import { start } from "./actions.js";
import { get, hasToken, server, setToken } from "./api.js";
import { compareView } from "./compare.js";
import { fill, h } from "./dom.js";
import { inboxView, watchInbox } from "./inbox.js";
import { offerKeys } from "./keys.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { offerThemes } from "./theme.js";

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let view = new AbortController();
let greeted = false;

function leave() {
  view.abort();
  view = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  return view.signal;
}

async function route() {
  const signal = leave();
  if (location.hash.startsWith("#token=")) {
    setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
    history.replaceState(null, "", "#/"); // out of the address bar, the history and screenshots
  }
  const [path, search] = location.hash.slice(2).split("?");
  const [section, id] = path ? path.split("/") : ["runs"];
  const [title, show] =
    section === "inbox"
      ? ["Inbox", inboxView]
      : section === "compare"
        ? ["Compare", compareView]
        : id
          ? [id, runView]
          : ["Runs", runsView];
  document.title = `${title} · swarm`;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  try {
    if (!greeted) await greet(signal);
    if (show !== inboxView) watchInbox(signal);
    main.focus({ preventScroll: true });
    await show(main, signal, new URLSearchParams(search), id);
    if (!signal.aborted) scrollTo(0, 0);
  } catch (error) {
    if (signal.aborted) return;
    fill(
      main,
      h("div.card.empty", h("p", { role: "alert" }, error.message), h("button.link", { onclick: route }, "Try again")),
    );
  }
}

async function greet(signal) {
  server.app = await get("app", {}, signal);
  fill(byId("app-name"), server.app?.name);
  byId("new-run").hidden = !server.app;
  greeted = true;
}

function lock() {
  leave();
  greeted = false;
  const token = h("input", { type: "password", required: true, autocomplete: "off", "aria-label": "Token" });
  const words =
    "Open the link that `swarm serve` printed, or give its token here. If this page is part of another site, sign in there.";
  const form = h(
    "form.body.stack",
    h("h1", "A token is needed"),
    h("p.muted", words),
    hasToken() && h("p.bad", { role: "alert" }, "That token was refused."),
    token,
    h("div", h("button.primary", { type: "submit" }, "Open")),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    setToken(token.value);
    route();
  };
  fill(main, h("div.card.narrow", form));
  token.focus();
}

byId("new-run").onclick = start;
offerThemes(byId("theme"));
offerKeys(byId("keys"));
addEventListener("hashchange", route);
addEventListener("locked", lock);
route();
