const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function showBudget() {
  const input = document.querySelector(".slider input");
  const steps = all(".step");
  if (!input || steps.length < 2) return;
  const budget = steps[input.value].dataset.budget;
  steps.forEach((step, number) => { step.hidden = number !== Number(input.value); });
  all("#gallery output").forEach((label) => { label.textContent = budget; });
  input.setAttribute("aria-valuetext", budget);
  input.closest(".slider").hidden = false;
}

function filterImages() {
  const controls = document.querySelector(".filter");
  if (!controls) return;
  controls.hidden = false;
  const label = controls.querySelector("select").value;
  const words = controls.querySelector("input").value.trim().toLowerCase();
  const isFiltered = Boolean(label || words);
  for (const entry of all("#images [data-class]")) {
    const name = entry.querySelector(".file").textContent.toLowerCase();
    entry.hidden = (label !== "" && entry.dataset.class !== label) || !name.includes(words);
  }
  if (isFiltered) all("#images details").forEach((details) => { details.open = true; });
  const count = all("#images tr[data-class]:not([hidden])").length;
  controls.querySelector("output").textContent = isFiltered ? `${count} found` : "";
}

function markWideTables() {
  for (const box of all(".scroll")) {
    const isWide = box.scrollWidth > box.clientWidth + 1;
    box.previousElementSibling.hidden = !isWide;
    box.tabIndex = isWide ? 0 : -1;
  }
}

function enlarge(event) {
  const dialog = document.querySelector("#enlarged");
  if (event.target === dialog) dialog.close();
  const figure = event.target.closest("main .zoom")?.closest("figure");
  if (!figure) return;
  const copy = figure.cloneNode(true);
  all("button", copy).forEach((button) => button.replaceWith(...button.childNodes));
  dialog.className = document.querySelector("main").className;
  dialog.querySelector("div").replaceChildren(copy);
  dialog.showModal();
}

function refresh() {
  showBudget();
  filterImages();
  markWideTables();
}

// A verified file that is on the page as a picture is saved from that very picture.
for (const link of all("a[data-from-picture]")) {
  link.href = link.closest("figure").querySelector(".attacked").src;
}
document.addEventListener("input", refresh);
document.addEventListener("click", enlarge);
document.addEventListener("toggle", markWideTables, true);
addEventListener("resize", markWideTables);
// After Back, a browser puts the controls back as they were only once the page is shown.
addEventListener("pageshow", () => setTimeout(refresh));
refresh();

// Each word of a command is a box, since a browser would break the line inside --out.
for (const command of all("pre")) {
  const box = (word) => Object.assign(document.createElement("span"), { textContent: word });
  command.replaceChildren(...command.textContent.split(/( )/).map((part) => (part === " " ? part : box(part))));
}
