// Buttons on each step of a turn, and folding of failed attempts and of steps that only looked.
// All of it is drawn over the outputs, so the saved notebook keeps every step in full.

import { button, element, insertCell, marksOf, sourceOf } from "./notebook.js";
import { offerUndo } from "./undo.js";

const bars = new WeakMap(); // by the block that shows a step
const squeezed = (text) => String(text).replace(/\s+/g, "");

export function decorateSteps(panel) {
  const observer = new MutationObserver((records) => {
    const areas = records.map(({ target }) => target.closest(".jp-Cell-outputArea"));
    const nodes = new Set(areas.filter(Boolean).map((area) => area.closest(".jp-Cell")));
    if (nodes.size) decorate(panel, panel.content.widgets.filter(({ node }) => nodes.has(node)));
  });
  observer.observe(panel.content.node, { childList: true, subtree: true });
  panel.disposed.connect(() => observer.disconnect());
  // A cell may be drawn while it is out of the document, where the observer does not see it.
  panel.content.cellInViewportChanged.connect((_, cell) => decorate(panel, [cell]));
  decorate(panel, panel.content.widgets);
}

function decorate(panel, cells) {
  for (const cell of cells.filter((each) => each.model?.type === "code")) {
    const steps = marksOf(cell.model).flatMap((mark, index) =>
      mark.live ? liveSteps(cell.outputArea.widgets[index]) : savedSteps(cell, mark, index)
    );
    for (const step of steps) {
      if (!bars.has(step.block)) addBar(panel, cell, step);
      bars.get(step.block).fold(step.parts);
    }
    offerUndo(panel, cell);
  }
}

function liveSteps(output) {
  return [...output?.node.querySelectorAll(".kx-head") ?? []].map((block) => {
    const listing = block.dataset.code && !block.querySelector("mark") &&
      block.querySelector("pre");
    const head = block.closest(".widget-html");
    const shown = [...head.parentElement.children].filter((part) => part !== head);
    const code = listing ? listing.textContent : "";
    return { block, code, label: block.dataset.fold, parts: [block, ...shown] };
  });
}

/** Find a display's steps in its Markdown, from the end: the model's prose may quote their code. */
function savedSteps(cell, { steps }, index) {
  if (!Array.isArray(steps)) return [];
  const outputs = cell.outputArea.widgets;
  const blocks = [...outputs[index]?.node.querySelector(".jp-RenderedMarkdown")?.children ?? []];
  const own = blocks.filter((block) => !block.matches(".kx-step-bar"));
  let end = own.length;
  return steps.toReversed().flatMap((step) => {
    const [tag, text] = step.code ? ["pre", step.code] : ["blockquote", step.summary];
    const at = own.slice(0, end).findLastIndex((block) =>
      block.matches(tag) && squeezed(block.textContent) === squeezed(text)
    );
    if (at < 0) return [];
    end = at;
    const shown = outputs.slice(index + 1, index + 1 + step.outputs).map(({ node }) => node);
    const parts = [...own.slice(at, at + step.blocks), ...shown];
    return [{
      block: own[at],
      code: step.code ? own[at].textContent : "",
      label: step.fold,
      parts,
    }];
  });
}

function addBar(panel, cell, { block, code, label }) {
  const bar = element("div", "kx-step-bar");
  let [isOpen, folded] = [!label, []];
  const fold = (parts = folded) => {
    folded = parts;
    bar.querySelector("[aria-expanded]")?.setAttribute("aria-expanded", isOpen);
    for (const part of parts) part.classList.toggle("kx-folded", !isOpen);
  };
  if (label) {
    const toggle = button(label, () => {
      isOpen = !isOpen;
      fold();
    });
    toggle.setAttribute("aria-expanded", isOpen);
    bar.append(toggle);
  }
  if (code) bar.append(codeButtons(panel, cell, code.replace(/\n$/, "")));
  bars.set(block, { fold });
  if (bar.children.length) block.before(bar);
}

function codeButtons(panel, cell, code) {
  const buttons = element("span", "kx-step-buttons");
  const copy = button("Copy", async () => {
    // A page that is served over plain HTTP has no clipboard.
    const isCopied = await navigator.clipboard?.writeText(code).then(() => true, () => false);
    copy.textContent = isCopied ? "Copied" : "The browser refused";
    setTimeout(() => copy.textContent = "Copy", 2000);
  });
  buttons.append(copy, button("Keep as cell", () => keep(panel, cell, code)));
  return buttons;
}

const kept = new WeakMap(); // the ids of the cells that were kept from each cell's steps

/** Put code into a cell below the answer, after any kept before. It is not run, nor kept twice. */
function keep(panel, cell, code) {
  const notebook = panel.content;
  const cells = [...panel.model.cells];
  const ids = kept.get(cell) ?? kept.set(cell, new Set()).get(cell);
  let index = notebook.widgets.indexOf(cell) + 1;
  while (ids.has(cells[index]?.id) && sourceOf(cells[index]) !== code) index += 1;
  if (!cells[index] || sourceOf(cells[index]) !== code) {
    ids.add(insertCell(panel.model, index, code).id);
  }
  notebook.activeCellIndex = index;
}
