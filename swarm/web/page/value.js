// Any JSON value, as a tree that is built only as far as it is opened.

import { fill, h, paged } from "./dom.js";
import { plural } from "./format.js";

const LONG_TEXT = 600;
const ONE_LINE = 90;

const isLeaf = (value) => value === null || typeof value !== "object" || JSON.isRawJSON?.(value);

/** `depth` is how many levels start open. */
export const show = (value, depth = 1) => h("div.value", node(null, value, depth));

function node(key, value, depth) {
  const label = key === null ? null : h("span.key", key, ": ");
  if (isLeaf(value) || glimpse(value, ONE_LINE).length < ONE_LINE) return h("div", label, inline(value));
  const entries = () => paged(h("div"), Object.keys(value), (name) => node(name, value[name], depth - 1));
  if (key === null && depth > 0) return entries();
  const size = Array.isArray(value) ? plural(value.length, "item") : plural(Object.keys(value).length, "field");
  const inside = h("div.inside");
  const summary = h("summary", label, size, h("span", ` ${glimpse(value, 160)}`));
  const fold = h("details", { open: depth > 0 }, summary, inside);
  fold.ontoggle = () => {
    summary.lastChild.hidden = fold.open;
    if (fold.open && !inside.firstChild) fill(inside, entries());
  };
  fold.ontoggle();
  return fold;
}

function inline(value) {
  if (typeof value === "string") return text(value);
  if (isLeaf(value)) return h("span.scalar", JSON.stringify(value));
  const isList = Array.isArray(value);
  const part = ([key, item], index) => [index > 0 && ", ", !isList && h("span.key", key, ": "), inline(item)];
  return [isList ? "[" : "{", Object.entries(value).map(part), isList ? "]" : "}"];
}

function text(value) {
  const element = h("span.text");
  const all = () => fill(element, `"${value}"`);
  if (value.length <= LONG_TEXT) return all();
  const more = h("button.link", { onclick: all }, `Show all ${plural(value.length, "character")}`);
  return fill(element, `"${value.slice(0, LONG_TEXT)}…`, more);
}

/** The start of a value's JSON, at a cost that does not grow with the value. */
function glimpse(value, room) {
  if (isLeaf(value)) return JSON.stringify(typeof value === "string" ? value.slice(0, Math.max(room, 0)) : value);
  const isList = Array.isArray(value);
  let words = "";
  for (const key of isList ? value.keys() : Object.keys(value)) {
    if (words.length >= room) break;
    words += `${words && ", "}${isList ? "" : `${key.slice(0, room)}: `}`;
    words += glimpse(value[key], room - words.length - 1);
  }
  return isList ? `[${words}]` : `{${words}}`;
}
