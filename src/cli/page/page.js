"use strict";

// The address names a view or a node, so links and the browser's Back button move through the graph.
function showTarget() {
  const target = document.getElementById(location.hash.slice(1) || "view-0");
  const view = target?.closest(".view");
  if (!view) return;
  const wasHidden = view.hidden;
  document.querySelector(".view:not([hidden])").hidden = true;
  view.hidden = false;
  document.querySelector(".selected")?.classList.remove("selected");
  if (target !== view) {
    target.classList.add("selected");
    document.getElementById("details").textContent = target.querySelector("title").textContent;
  }
  if (wasHidden) centre(view);
  if (location.hash) {
    const place = wasHidden ? "center" : "nearest";
    if (target !== view) target.scrollIntoView({ block: place, inline: place });
    document.getElementById("graph").scrollIntoView({ block: "nearest" });
  }
}

// Scrolls a large drawing to its first diverging node, or else to its top box.
function centre(view) {
  const canvas = view.querySelector(".canvas");
  const box = canvas.querySelector(".first") ?? canvas.querySelector("g");
  if (!box) return;
  const [inner, outer] = [box, canvas].map((element) => element.getBoundingClientRect());
  canvas.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 2);
}

// The browser's own jump would scroll the whole page to each box that is selected.
function go(hash) {
  history.pushState(null, "", hash);
  showTarget();
}

function findNext(field) {
  const wanted = field.value.toLowerCase();
  const matches = (node) => node.querySelector("title").textContent.split("\n", 2).join(" ").toLowerCase().includes(wanted);
  const found = [...document.querySelectorAll("[id^=node-]")].filter(matches);
  field.setCustomValidity(found.length ? "" : "No node has this in its name or operator.");
  const current = found.findIndex((node) => node.classList.contains("selected"));
  if (found.length) go("#" + found[(current + 1) % found.length].id);
}

// A cell with a key sorts by that number, and any other by its text.
function sortBy(header) {
  const order = header.ariaSort ?? (header.classList.contains("number") ? "ascending" : "descending");
  const sign = order === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const keyOf = (cell) => (cell.dataset.key === undefined ? cell.textContent : Number(cell.dataset.key));
  const rows = [...body.rows].map((row) => ({ row, key: keyOf(row.cells[header.cellIndex]) }));
  const collator = new Intl.Collator("en", { numeric: true });
  rows.sort((a, b) => sign * (typeof a.key === "string" ? collator.compare(a.key, b.key) : a.key - b.key || 0));
  body.replaceChildren();
  for (const { row } of rows) body.append(row);
}

document.addEventListener("click", (event) => {
  const [link, header] = ["a", "th"].map((name) => event.target.closest(name));
  if (header) sortBy(header);
  if (link) {
    event.preventDefault();
    go(link.getAttribute("href"));
  }
});
document.getElementById("find").addEventListener("keydown", (event) => {
  if (event.key === "Enter") findNext(event.target);
});
window.addEventListener("popstate", showTarget);
centre(document.getElementById("view-0"));
showTarget();
