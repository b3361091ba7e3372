// Conveniences only: every page and form works without this.
"use strict";

const REFRESH_SECONDS = 20, SLOW_MILLISECONDS = 400;
const loading = document.getElementById("loading");
let isLeaving = false;

function showLoading() {
  isLeaving = true;
  setTimeout(() => { loading.hidden = !isLeaving; }, SLOW_MILLISECONDS);
}

addEventListener("beforeunload", () => { document.activeElement.hasAttribute("download") || showLoading(); });
addEventListener("pageshow", () => { isLeaving = false; loading.hidden = true; });

// An element's `data-key` presses it.
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  const isOwnEnter = event.key === "Enter" && event.target.matches("a, button");
  // A key that is held down, or pressed before the next picture is there, must not label what nobody has seen.
  if (isTyping || isOwnEnter || isLeaving || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key.toLowerCase() === key);
  if (!target) return;
  event.preventDefault();
  target.matches("[type=search]") ? target.focus() : target.click();
});

for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  const code = command.querySelector("code");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    // Over plain HTTP, away from localhost, there is no clipboard.
    const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
  });
  command.append(button);
}

if (document.querySelector("[data-refresh]")) {
  setInterval(() => {
    const isInUse = document.activeElement !== document.body || !getSelection().isCollapsed;
    if (!document.hidden && !isInUse && !isLeaving) location.reload();
  }, REFRESH_SECONDS * 1000);
}
