// The slider over a run's checkpoints, and what each holds.

import { fork, isOurs } from "./actions.js";
import { get } from "./api.js";
import { fill, h, pagedRows, refill } from "./dom.js";
import { badge, compareHref, count, plural, runHref, usd } from "./format.js";
import { show } from "./value.js";

const natural = new Intl.Collator("en", { numeric: true }).compare;
const byName = (table) => Object.entries(table).sort(([one], [other]) => natural(one, other));
const stated = ([name, value]) => [name, value, () => show(value, 0)];

/** Each tab's rows: a name, the value to search, and how to draw it. */
const TABS = {
  States: ({ agents }) => byName(agents).map(stated),
  Findings: ({ findings }) => byName(findings).map(stated),
  Mailboxes: ({ mailboxes }) =>
    byName(mailboxes).flatMap(([address, box]) => box.map((mail) => [address, mail, () => letter(mail)])),
  Assignments: ({ assignments }) => assignments.map((one) => [one.agent ?? one.role, one, () => task(one)]),
};

function letter({ type, sender, message, due }) {
  const delayed = due && `, due ${new Date(due * 1000).toLocaleString()}`;
  return [h("div.muted", type ?? "Mail", sender && ` from ${sender}`, delayed), show(message, 0)];
}

function task({ status, task, value, error }) {
  const outcome = status === "done" ? [h("span.muted", "gave"), show(value, 0)] : error && h("span.bad", error);
  return h("div.row", badge(status), show(task, 0), outcome);
}

export class Checkpoints {
  #pinned; // the number chosen, or null to follow the latest
  #content = null;
  #loading = false;
  #tab = "States";
  #range = h("input", { type: "range", min: 0, "aria-label": "Checkpoint" });
  #number = h("input", { type: "number", min: 0, "aria-label": "Checkpoint number" });
  #total = h("span.muted");
  #latest = h("button.quiet", { onclick: () => this.pick(null) }, "Latest");
  #changes = h("a.button.push", "What changed");
  #caption = h("p.muted");
  #tabs = h("span");
  #filter = h("input.push", { type: "search", placeholder: "Filter", "aria-label": "Filter this checkpoint" });
  #table = h("div.content.scroll.tall");

  constructor(feed, signal, at, onShow) {
    Object.assign(this, { feed, signal, onShow });
    this.#pinned = at;
    const forkHere = isOurs(feed.run) && h("button", { onclick: () => fork(feed.run, this.at) }, "Fork from here");
    this.element = h(
      "section.card",
      h("header.row", h("h2", "Checkpoints"), this.#changes, forkHere),
      h("div.body.stack", h("div.row.slider", this.#range, this.#number, this.#total, this.#latest), this.#caption),
      h("div.row.tabs", this.#tabs, this.#filter),
      this.#table,
    );
    this.#range.oninput = this.#number.oninput = ({ target }) => target.value && this.pick(target.valueAsNumber);
    this.#range.onchange = this.#number.onchange = () => this.#remember();
    this.#filter.oninput = () => this.#list();
    this.shown = this.#load();
    feed.listen(() => this.#update());
  }

  get at() {
    return Math.min(this.#pinned ?? Infinity, this.feed.run.checkpoint);
  }

  pick(number) {
    this.#pinned = number === null ? null : Math.max(Math.floor(number), 0);
    this.#update();
    if (document.activeElement !== this.#range) this.#remember();
  }

  #remember() {
    history.replaceState(null, "", runHref(this.feed.run.id, this.#pinned === null ? null : this.at));
  }

  #update() {
    const { at, feed } = this;
    const { id, checkpoint: max } = feed.run;
    Object.assign(this.#range, { max, value: at });
    this.#number.max = max;
    if (document.activeElement !== this.#number) this.#number.value = at;
    fill(this.#total, `of ${count(max)}`);
    this.#latest.setAttribute("aria-pressed", this.#pinned === null);
    this.#changes.href = compareHref(`${id}@${Math.max(at - 1, 0)}`, `${id}@${at}`);
    const line = feed.history[at];
    refill(this.#caption, [at, !line], () => (line ? caption(line) : `${id}@${at}`));
    this.onShow(at);
    this.#load();
  }

  /** One request at a time, always for the newest wish, so dragging the slider never builds a queue. */
  async #load() {
    if (this.#loading || this.#content?.checkpoint === this.at) return;
    this.#table.ariaBusy = this.#loading = true;
    const [at, began] = [this.at, performance.now()];
    try {
      this.#content = await get(`runs/${this.feed.run.id}`, { at }, this.signal);
      this.#list();
    } catch (error) {
      this.#content = null;
      fill(this.#table, h("p.empty.bad", error.message));
    }
    this.#table.ariaBusy = false;
    if (this.#pinned === null && at !== this.at)
      await new Promise((go) => setTimeout(go, 3 * (performance.now() - began)));
    this.#loading = false;
    if (this.#content) this.#load();
  }

  #list() {
    if (!this.#content) return;
    const content = this.#content;
    const rows = (content.rows ??= Object.fromEntries(
      Object.entries(TABS).map(([name, list]) => [name, list(content)]),
    ));
    const sizes = Object.values(rows).map(({ length }) => length);
    const tab = (name, index) => {
      const onclick = () => ((this.#tab = name), this.#list());
      return h(
        "button.quiet",
        { "aria-pressed": name === this.#tab, onclick },
        name,
        " ",
        h("span.muted", count(sizes[index])),
      );
    };
    refill(this.#tabs, [sizes, this.#tab], () => Object.keys(TABS).map(tab));
    const wanted = this.#filter.value.toLowerCase();
    const found = rows[this.#tab].filter(
      ([name, value]) => !wanted || `${name} ${JSON.stringify(value)}`.toLowerCase().includes(wanted),
    );
    const row = ([name, , draw]) => h("tr", h("th.mono", { scope: "row" }, name), h("td", draw()));
    const none = wanted ? "Nothing matches." : `No ${this.#tab.toLowerCase()} at checkpoint ${content.checkpoint}.`;
    fill(this.#table, found.length ? h("table.fixed", pagedRows(found, row)) : h("p.empty", none));
    this.#table.dataset.checkpoint = content.checkpoint;
  }
}

function caption({ snapshot, digest, at, ran, note, steps, spent_usd }) {
  const did = Object.entries(ran).map(([role, times]) => `${role} × ${count(times)}`);
  const parts = [
    new Date(at).toLocaleTimeString(),
    did.join(", "),
    note,
    `${plural(steps, "step")} and ${usd(spent_usd)} so far`,
  ];
  return [h("code", { title: `digest ${digest}` }, snapshot), parts.filter(Boolean).map((part) => ` · ${part}`)];
}
