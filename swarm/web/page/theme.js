// Light, dark, or as the system says.

import { fill } from "./dom.js";

const THEMES = ["auto", "light", "dark"];
const KEY = "swarm theme";

export function offerThemes(button) {
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    fill(button, `Theme: ${theme}`);
    dispatchEvent(new Event("themed"));
  };
  const current = () => localStorage.getItem(KEY) ?? "auto";
  button.onclick = () => {
    localStorage.setItem(KEY, THEMES[(THEMES.indexOf(current()) + 1) % THEMES.length]);
    apply(current());
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => apply(current()));
  apply(current());
}
