// Drawing a timeline. Only the lanes in view are drawn, and no pixel of a lane twice.

import { server } from "./api.js";
import { lastWhere } from "./axis.js";
import { h, visible } from "./dom.js";
import { duration, usd } from "./format.js";

export const LANE = 22;
export const LEFT = 132;
export const RIGHT = 18;
const HEAD = 78;
const BAR = {
  wait: ["wait", 6],
  backoff: ["fail", 2],
  step: ["step", 14],
  fail: ["fail", 14],
  call: ["call", 6],
  failedCall: ["red", 6],
};
const TONES = [
  "ink",
  "muted",
  "line",
  "edge",
  "shade",
  "card",
  "blue",
  "red",
  "violet",
  "amber",
  "step",
  "call",
  "wait",
  "fail",
  "spend",
];

/** A canvas cannot read the theme's variables, so an element resolves them. */
export function palette() {
  const probe = document.body.appendChild(h("i"));
  const resolve = (tone) => {
    probe.style.color = `var(--${tone})`;
    return [tone, getComputedStyle(probe).color];
  };
  const tones = Object.fromEntries(TONES.map(resolve));
  probe.remove();
  return { ...tones, font: `12px ${getComputedStyle(document.body).fontFamily}` };
}

function prepare(canvas, { width, tones }, height) {
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: tones.font, textBaseline: "middle" });
}

function box(pen, colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

function write(pen, colour, text, x, y, align = "left") {
  Object.assign(pen, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}

function clip(pen, { width }, height) {
  pen.beginPath();
  pen.rect(LEFT - 4, 0, width - LEFT - RIGHT + 8, height);
  pen.clip();
}

/** What runs down through every lane: folds, barriers, restarts and the chosen checkpoint. */
function rules(pen, scene, top, height) {
  const { x, tones, axis, feed, width } = scene;
  for (const [start, end] of axis.folds) box(pen, tones.shade, x(start), top, x(end) - x(start), height);
  const { barriers, restarts } = feed.lanes;
  const first = lastWhere(barriers, ({ at }) => x(at) < LEFT - 1) + 1;
  const shown = barriers.slice(first, lastWhere(barriers, ({ at }) => x(at) <= width) + 1);
  if (shown.length < width / 8) for (const { at } of shown) box(pen, tones.line, Math.round(x(at)), top, 1, height);
  for (const { at } of restarts) box(pen, tones.violet, Math.round(x(at)) - 1, top, 2, height);
}

function cursor(pen, { x, tones, feed, checkpoint, axis }, top, height) {
  const time = feed.history[checkpoint]?.time;
  if (time === undefined || time < axis.start - 0.001) return null;
  box(pen, tones.ink, Math.round(x(time)), top, 1, height);
  return Math.round(x(time));
}

/** The scale of time, and the spend so far. */
export function paintHead(canvas, scene) {
  const { x, timeAt, tones, axis, feed, width } = scene;
  const pen = prepare(canvas, scene, HEAD);
  const [top, floor] = [28, HEAD - 1];
  const total = feed.run.spent_usd;
  write(pen, tones.muted, "Spend", 14, top + 12);
  write(pen, tones.spend, usd(total), 14, top + 30);
  box(pen, tones.line, 0, floor, width, 1);
  clip(pen, scene, HEAD);
  rules(pen, scene, top - 4, floor - top + 4);
  for (const [left, label] of ticks(scene)) {
    write(pen, tones.muted, label, left + 4, 13);
    box(pen, tones.edge, Math.round(left), 7, 1, 12);
  }
  const y = (spent) => floor - 1 - (total ? (spent / total) * (floor - top - 2) : 0);
  const { lastCall } = feed.lanes;
  pen.beginPath();
  for (let left = LEFT; left <= width - RIGHT; left++) {
    const time = timeAt(left + 1);
    const line = feed.history[lastWhere(feed.history, (one) => one.time <= time + 0.001)];
    const spent = line?.time >= axis.start ? line.spent_usd : 0; // what a fork inherits, its parent paid for
    pen.lineTo(left, y(lastCall && time >= lastCall ? total : spent));
  }
  Object.assign(pen, { strokeStyle: tones.spend, fillStyle: tones.spend, lineWidth: 1.5 }).stroke();
  pen.lineTo(width - RIGHT, floor);
  pen.lineTo(LEFT, floor);
  pen.globalAlpha = 0.12;
  pen.fill();
  pen.globalAlpha = 1;
  for (const [start, end] of axis.folds) {
    const label = `${duration(end - start)} idle`;
    if (x(end) - x(start) > pen.measureText(label).width + 6)
      write(pen, tones.muted, label, (x(start) + x(end)) / 2, floor - 12, "center");
  }
  const at = cursor(pen, scene, top - 4, floor);
  if (at !== null) write(pen, tones.ink, "▼", at + 0.5, top - 3, "center");
}

/** Round times, in each stretch between two folds. */
function ticks({ x, timeAt, axis, width, span }) {
  const rough = (axis.length * span * 110) / (width - LEFT - RIGHT);
  const [unit, name] =
    [
      [3600, "h"],
      [60, "min"],
      [1, "s"],
    ].find(([size]) => rough >= size) ?? (axis.end - axis.start < 1 ? [0.001, "ms"] : [1, "s"]);
  const decade = 10 ** Math.floor(Math.log10(rough / unit));
  const step = [1, 2, 5, 10].find((factor) => factor * decade * unit >= rough) * decade;
  const found = [];
  for (let left = LEFT; left < width - RIGHT; left += 8) {
    const value = Math.ceil((timeAt(left) - axis.start) / unit / step) * step;
    const time = axis.start + value * unit;
    const folded = axis.folds[lastWhere(axis.folds, ([start]) => start < time)]?.[1] > time;
    if (folded || time > axis.end || x(time) > width - RIGHT - 44 || x(time) - found.at(-1)?.[0] < 80) continue;
    const long = unit === 1 && value >= 600;
    found.push([x(time), long ? clock(value) : `${+value.toPrecision(9)} ${name}`]);
  }
  return found;
}

function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), String(Math.floor(seconds / 60) % 60).padStart(2, "0")];
  return `${hours}:${minutes}:${seconds % 60 < 10 ? "0" : ""}${+(seconds % 60).toFixed(3)}`;
}

export function paintLanes(canvas, scene, scrolled, height) {
  const { tones, lanes, width, chosen } = scene;
  const pen = prepare(canvas, scene, height);
  const first = Math.floor(scrolled / LANE);
  const shown = lanes
    .slice(first, first + Math.ceil(height / LANE) + 1)
    .map((lane, row) => [lane, (first + row + 0.5) * LANE - scrolled]);
  for (const [lane, y] of shown) {
    if (lane === chosen?.lane) box(pen, tones.shade, 0, y - LANE / 2, width, LANE);
    write(pen, lane === chosen?.lane ? tones.ink : tones.muted, shorten(pen, visible(lane.agent), LEFT - 24), 14, y);
  }
  clip(pen, scene, height);
  rules(pen, scene, 0, height);
  for (const [lane, y] of shown) paintMarks(pen, scene, lane, y);
  cursor(pen, scene, 0, height);
}

function paintMarks(pen, { x, tones, width, chosen, feed }, lane, y) {
  const paths = {};
  const reached = {};
  for (const { kind, start, end } of lane.marks) {
    const [left, right] = [Math.max(x(start), 0), Math.min(x(end), width)];
    if (right < LEFT - 4 || left > width || right < reached[kind]) continue;
    const path = (paths[kind] ??= new Path2D());
    const length = Math.max(right - left - 1, 2);
    reached[kind] = left + length;
    if (kind === "conflict")
      for (const [dx, dy] of [
        [0, -5],
        [5, 0],
        [0, 5],
        [-5, 0],
      ])
        path[dy < 0 ? "moveTo" : "lineTo"](left + dx, y + dy);
    else path.roundRect(left, y - BAR[kind][1] / 2, length, BAR[kind][1], length > 6 ? 2 : 0);
  }
  for (const kind of [...Object.keys(BAR), "conflict"].filter((kind) => paths[kind])) {
    pen.fillStyle = tones[BAR[kind]?.[0] ?? "amber"];
    pen.fill(paths[kind]);
  }
  if (feed.lanes.running.has(lane.agent)) {
    const since = feed.lanes.since(lane, feed.run.app === server.app?.name && server.app.pace === "lockstep");
    const left = Math.min(Math.max(x(since), 0), x(Infinity) - 4);
    pen.setLineDash([3, 2]);
    Object.assign(pen, { strokeStyle: tones.call, lineWidth: 1 }).strokeRect(
      left,
      y - 6.5,
      Math.min(x(Infinity), width) - left,
      13,
    );
    pen.setLineDash([]);
  }
  if (lane !== chosen?.lane || !chosen.mark) return;
  const [left, right] = [Math.max(x(chosen.mark.start), 0), Math.min(x(chosen.mark.end), width)];
  Object.assign(pen, { strokeStyle: tones.ink, lineWidth: 1.5 }).strokeRect(left - 2, y - 9, right - left + 4, 18);
}

/** The middle goes, since the end is what tells the members of a role apart. */
function shorten(pen, text, room) {
  let label = text.length > 40 ? "" : text;
  for (let kept = 14; (!label || pen.measureText(label).width > room) && kept > 1; kept--) {
    label = `${text.slice(0, kept)}…${text.slice(-kept)}`;
  }
  return label;
}
