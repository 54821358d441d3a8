// The timeline's card: which part is in view, and what the pointer and the keys do.

import { Axis, lastWhere } from "./axis.js";
import { fill, h } from "./dom.js";
import { hasEnded, plural, usd } from "./format.js";
import { describe } from "./lanes.js";
import { LANE, LEFT, RIGHT, paintHead, paintLanes, palette } from "./paint.js";

const HINT = "Click to go to a checkpoint, drag to pan, Ctrl + wheel to zoom. Arrow keys walk through the steps.";
const TALLEST = 330;
const LEGEND = [
  ["step", "step"],
  ["call", "call"],
  ["retry", "fail"],
  ["wait", "wait"],
  ["conflict", "amber", ".dot"],
  ["barrier", "edge", ".rule"],
  ["restart", "violet", ".rule"],
];
const natural = new Intl.Collator("en", { numeric: true }).compare;
const inOrder = (one, other) =>
  (other.agent === "supervisor") - (one.agent === "supervisor") || natural(one.agent, other.agent);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Timeline {
  #from = 0; // the part in view, as places on the axis
  #span = 1;
  #lanes = [];
  #sorted = null;
  #chosen = null; // {lane, mark}
  #checkpoint = null;
  #scene = null;
  #tones = palette();
  #head = h("canvas", { "aria-hidden": true });
  #body = h("canvas");
  #spacer = h("div", this.#body);
  #scroller = h("div.lanes", { tabIndex: 0, role: "application", "aria-label": `Timeline. ${HINT}` }, this.#spacer);
  #filter = h("input.push", { type: "search", placeholder: "Filter agents", "aria-label": "Filter agents" });
  #size = h("span.muted");
  #foot = h("footer", { role: "status" }, HINT);

  /** `onPick` gets the number of a checkpoint. */
  constructor(feed, signal, onPick, { title = "Timeline", legend = true } = {}) {
    [this.feed, this.onPick] = [feed, onPick];
    const zoom = (words, name, factor) =>
      h("button.quiet", { "aria-label": name, onclick: () => this.#zoom(factor) }, words);
    const zooms = h("span", zoom("−", "Zoom out", 2), zoom("+", "Zoom in", 0.5), zoom("Fit", "Fit", Infinity));
    const header = h(
      "header.row",
      h("h2", title),
      this.#size,
      legend && h("span.row.legend", LEGEND.map(swatch)),
      this.#filter,
      zooms,
    );
    this.element = h("section.card.timeline", header, this.#head, this.#scroller, this.#foot);
    this.#filter.oninput = this.#scroller.onscroll = () => this.#draw();
    this.#scroller.onkeydown = (event) => this.#key(event);
    for (const canvas of [this.#head, this.#body]) this.#track(canvas);
    const resized = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
    resized.observe(this.element);
    signal.addEventListener("abort", () => resized.disconnect());
    addEventListener("themed", () => ((this.#tones = palette()), this.#draw()), { signal });
    const growing = setInterval(() => feed.run.busy > 0 && !document.hidden && this.#draw(), 250);
    signal.addEventListener("abort", () => clearInterval(growing));
    feed.listen(() => this.#draw());
  }

  showCheckpoint(number) {
    this.#checkpoint = number;
    this.#draw();
  }

  #draw() {
    if (!this.element.isConnected) return;
    const { feed } = this;
    this.element.ariaBusy = feed.behind;
    this.#sort();
    const height = Math.max(this.#lanes.length, 1) * LANE;
    this.#spacer.style.height = `${height}px`;
    const width = this.#scroller.clientWidth;
    const axis = new Axis(feed.lanes.busy, hasEnded(feed.run) ? null : Date.now() / 1000, feed.run.busy > 0);
    const [from, span, room] = [this.#from, this.#span, Math.max(width - LEFT - RIGHT, 1)];
    const x = (time) => LEFT + ((axis.place(time) - from) / span) * room;
    const timeAt = (left) => axis.time(from + ((left - LEFT) / room) * span);
    const [lanes, chosen, checkpoint, tones] = [this.#lanes, this.#chosen, this.#checkpoint, this.#tones];
    this.#scene = { feed, axis, x, timeAt, span, room, width, lanes, chosen, checkpoint, tones };
    paintHead(this.#head, this.#scene);
    paintLanes(this.#body, this.#scene, this.#scroller.scrollTop, Math.min(height, TALLEST));
  }

  #sort() {
    const [all, wanted] = [this.feed.lanes.byAgent, this.#filter.value.toLowerCase()];
    const key = `${all.size} ${wanted}`;
    if (this.#sorted === key) return;
    this.#sorted = key;
    this.#lanes = [...all.values()].filter(({ agent }) => agent.toLowerCase().includes(wanted)).sort(inOrder);
    fill(this.#size, wanted && `${this.#lanes.length} of `, plural(all.size, "agent"));
  }

  #view(from, span) {
    this.#span = clamp(span, 1e-6, 1);
    this.#from = clamp(from, 0, 1 - this.#span);
    this.#draw();
  }

  /** `around` is the share of the width that stays put: the chosen mark's, unless given. */
  #zoom(factor, around = null) {
    const { x, room } = this.#scene;
    around ??= this.#chosen?.mark ? clamp((x(this.#chosen.mark.start) - LEFT) / room, 0, 1) : 0.5;
    const span = clamp(this.#span * factor, 1e-6, 1);
    this.#view(this.#from + (this.#span - span) * around, span);
  }

  #tell(words) {
    fill(this.#foot, words ?? HINT).classList.toggle("told", words != null);
    this.#foot.title = words ?? "";
  }

  #under({ target, offsetX, offsetY }) {
    const lane = target === this.#body && this.#lanes[Math.floor((offsetY + this.#scroller.scrollTop) / LANE)];
    if (!lane) return null;
    const { x } = this.#scene;
    const near =
      offsetX < LEFT - 4 ? [] : lane.marks.filter(({ start, end }) => x(start) - 3 <= offsetX && offsetX <= x(end) + 3);
    const shortest = (best, mark) => (best && best.end - best.start <= mark.end - mark.start ? best : mark);
    return { lane, mark: near.find(({ kind }) => kind === "fail") ?? near.reduce(shortest, null) };
  }

  #words(place, left = 0) {
    if (place?.mark) return describe(place.lane.agent, place.mark);
    if (left < LEFT - 4) return place?.lane.agent;
    const { x, timeAt, feed } = this.#scene;
    const restart = feed.lanes.restarts.find(({ at }) => Math.abs(x(at) - left) < 4);
    if (restart) return `Restarted from ${restart.snapshot}`;
    const line = feed.history[this.#before(timeAt(left + 3))];
    return line?.time >= this.#scene.axis.start - 0.001
      ? `After checkpoint ${line.checkpoint}: ${plural(line.steps, "step")}, ${usd(line.spent_usd)} spent`
      : null;
  }

  #before(time) {
    return lastWhere(this.feed.history, (line) => line.time <= time + 0.001);
  }

  /** The first checkpoint that can hold what a mark did. */
  #after({ end }) {
    const { barriers } = this.feed.lanes;
    return barriers[lastWhere(barriers, ({ at }) => at < end) + 1]?.number ?? this.feed.run.checkpoint;
  }

  #track(canvas) {
    let grip = null;
    canvas.onpointerdown = (event) => {
      grip = { left: event.clientX, from: this.#from, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!grip) return this.#tell(this.#words(this.#under(event), event.offsetX));
      grip.moved ||= Math.abs(event.clientX - grip.left) > 4;
      if (grip.moved) this.#view(grip.from - ((event.clientX - grip.left) / this.#scene.room) * this.#span, this.#span);
    };
    canvas.onpointerup = (event) => {
      if (grip && !grip.moved && event.offsetX >= LEFT - 4) {
        this.#chosen = this.#under(event);
        const mark = this.#chosen?.mark;
        this.onPick(mark ? this.#after(mark) : Math.max(this.#before(this.#scene.timeAt(event.offsetX + 3)), 0));
        this.#draw();
      }
      grip = null;
    };
    canvas.onpointercancel = () => (grip = null);
    canvas.onpointerleave = () => this.#tell(this.#words(this.#chosen));
    canvas.onwheel = (event) => {
      const zooming = event.ctrlKey || event.metaKey;
      if (!zooming && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      if (zooming) this.#zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), (event.offsetX - LEFT) / this.#scene.room);
      else this.#view(this.#from + (event.deltaX / this.#scene.room) * this.#span, this.#span);
    };
  }

  #key(event) {
    const lanes = { ArrowUp: -1, ArrowDown: 1, PageUp: -14, PageDown: 14 }[event.key];
    const marks = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (factor) this.#zoom(factor);
    else if (event.key === "Enter" && this.#chosen?.mark) this.onPick(this.#after(this.#chosen.mark));
    else if ((lanes || marks) && this.#lanes.length) this.#walk(lanes ?? 0, marks ?? 0);
    else return;
    event.preventDefault();
  }

  #walk(byLanes, byMarks) {
    const was = this.#lanes.indexOf(this.#chosen?.lane);
    const row = was < 0 ? 0 : clamp(was + byLanes, 0, this.#lanes.length - 1);
    const lane = this.#lanes[row];
    const marks = lane.marks.toSorted((one, other) => one.start - other.start);
    const since = this.#chosen?.mark?.start ?? 0;
    const index =
      row === was ? marks.indexOf(this.#chosen.mark) + byMarks : lastWhere(marks, ({ start }) => start <= since);
    this.#chosen = { lane, mark: marks[clamp(index, 0, marks.length - 1)] };
    const scroller = this.#scroller;
    scroller.scrollTop = clamp(scroller.scrollTop, (row + 1) * LANE - scroller.clientHeight, row * LANE);
    const place = this.#scene.axis.place(this.#chosen.mark?.start ?? Infinity);
    const inView = place >= this.#from && place <= this.#from + this.#span;
    this.#view(inView ? this.#from : place - this.#span / 2, this.#span);
    this.#tell(this.#words(this.#chosen));
  }
}

function swatch([words, tone, shape = ""]) {
  const mark = h(`i${shape}`);
  mark.style.setProperty("--tone", `var(--${tone})`);
  return h("span", mark, words);
}
