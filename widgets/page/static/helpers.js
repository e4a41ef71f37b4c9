// Three small things that only the page can do.

import { asks, button, element, insertCell, isPrompt, outputsOf, sourceOf } from "./notebook.js";

const FIX = "%agent Fix the error in the cell above, and run it.";
// Our own errors say what to do, and most would stop the agent too, as a spent quota does.
const NOT_IN_THE_CODE = ["KeyboardInterrupt", "AgentError"];
const PLAIN = "text/plain";

/** Call `visit` once for each cell that the notebook has or gets. */
function forEachCell(panel, visit) {
  const visited = new WeakSet();
  const visitNew = () => {
    for (const widget of panel.isDisposed ? [] : panel.content.widgets) {
      if (!visited.has(widget) && widget.model?.type === "code") visit(widget);
      visited.add(widget);
    }
  };
  panel.model.cells.changed.connect(() => queueMicrotask(visitNew));
  visitNew();
}

/** A prompt is prose, in which an apostrophe opens no string. */
export function plainPrompts(panel) {
  forEachCell(panel, ({ model }) => {
    const update = () => {
      if (panel.isDisposed) return;
      const isProse = isPrompt(model) || /^%agent [^\n]*\s*$/.test(sourceOf(model));
      if (isProse) model.mimeType = PLAIN;
      else if (model.mimeType === PLAIN) model.mimeType = panel.content.codeMimetype;
    };
    model.sharedModel.changed.connect((_, change) => change.sourceChange && update());
    model.mimeTypeChanged.connect(() => queueMicrotask(update));
    update();
  });
}

/** ipykernel 6 hears no click while it runs code, but it does hear an interrupt. */
export function interruptOnStop(panel) {
  panel.content.node.addEventListener("click", ({ target }) => {
    if (target.closest("button.kx-stop.kx-interrupts")) {
      panel.sessionContext.session?.kernel?.interrupt();
    }
  });
}

export function offerFixes(lab, panel, link) {
  const offers = new WeakMap();
  const fix = (widget) => {
    const notebook = panel.content;
    const index = notebook.widgets.indexOf(widget) + 1;
    const below = notebook.widgets[index]?.model;
    if (!below || sourceOf(below) !== FIX) insertCell(panel.model, index, FIX);
    notebook.activeCellIndex = index;
    notebook.deselectAll();
    lab.NotebookActions.run(notebook, panel.sessionContext);
  };
  const update = (widget) => {
    if (widget.isDisposed || widget.model?.type !== "code") return;
    const error = outputsOf(widget.model).find((output) => output.type === "error")?.toJSON().ename;
    const isWanted = link.isLinked && error && !NOT_IN_THE_CODE.includes(error) &&
      !asks(widget.model);
    if (!isWanted) return offers.get(widget)?.remove();
    if (!offers.has(widget)) {
      offers.set(widget, element("div", "kx-fix"));
      offers.get(widget).append(button("Fix with the agent", () => fix(widget)));
    }
    widget.node.append(offers.get(widget));
  };
  forEachCell(panel, (widget) => {
    widget.model.outputs.changed.connect(() => update(widget));
    widget.ready.then(() => update(widget));
  });
  for (const name of ["linked", "gone"]) {
    link.on(name, () => panel.isDisposed || panel.content.widgets.forEach(update));
  }
}
