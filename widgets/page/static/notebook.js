// Small questions about a notebook's cells, and the parts that several modules draw.

const PROMPT = /^(?:\s*#.*\n)*\s*%%(?:agent|delegate)\b/;
const ASKING_LINE = /^[ \t]*(?:\w+ *= *)?%agent\b|\bkernel_ext\.(?:ask|delegate)\(/m;

export const sourceOf = (cell) => cell.sharedModel.getSource();

export const isPrompt = (cell) => cell.type === "code" && PROMPT.test(sourceOf(cell));

/** Whether running this cell would begin a task. */
export const asks = (cell) =>
  cell.type === "code" && (isPrompt(cell) || ASKING_LINE.test(sourceOf(cell)));

export const indexOf = (model, id) => [...model.cells].findIndex((cell) => cell.id === id);

export const cellById = (model, id) => [...model.cells].find((cell) => cell.id === id);

/** Before nbformat 4.5 a file has no ids, and each page makes up its own. */
export const savesIds = (model) => model.nbformat > 4 || model.nbformatMinor >= 5;

/** Give a cell by its id or, where ids do not last, the only one that `resembles` accepts. */
export function findCell(model, id, resembles) {
  const alike = savesIds(model) ? [] : [...model.cells].filter(resembles);
  return cellById(model, id) ?? (alike.length === 1 ? alike[0] : undefined);
}

export const outputsOf = (cell) =>
  Array.from({ length: cell.outputs?.length ?? 0 }, (_, index) => cell.outputs.get(index));

/** What kernel-ext has noted in the metadata of each of a cell's outputs. */
export const marksOf = (cell) => outputsOf(cell).map((output) => output.metadata?.kernel_ext ?? {});

export function insertCell(model, index, source, { id, kind = "code" } = {}) {
  const metadata = kind === "code" ? { trusted: true } : {};
  model.sharedModel.insertCell(index, { id, cell_type: kind, source, metadata });
  return model.cells.get(index);
}

export function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

export function button(label, onclick) {
  const made = Object.assign(element("button", "kx-page-button", label), {
    type: "button",
    onclick,
  });
  // Or the notebook would take Enter, and any letter, for a command of its own.
  made.toggleAttribute("data-lm-suppress-shortcuts", true);
  return made;
}
