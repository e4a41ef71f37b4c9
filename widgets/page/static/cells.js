// Reading and editing cells for the kernel. Their text is only ever data here.

import { cellById, indexOf, insertCell, outputsOf, sourceOf } from "./notebook.js";

const TOP = "start";
const TYPING_MS = 10_000;
// A model gets far less than this of a cell's outputs, so the rest need not travel.
const LONGEST_TEXT = 100_000;
const LONGEST_IMAGE = 4 * 2 ** 20;
const MOST_OUTPUTS = 100;
const MOST_IMAGES = 3;

const typedAt = new WeakMap(); // by cell

export function noteTyping({ content: notebook }) {
  const note = ({ target, type, key }) => {
    const isTyping = type !== "keydown" || key.length === 1 ||
      ["Backspace", "Delete"].includes(key);
    if (isTyping && target.closest(".cm-content")) {
      typedAt.set(notebook.activeCell.model, Date.now());
    }
  };
  for (const type of ["keydown", "input", "paste"]) {
    notebook.node.addEventListener(type, note, true);
  }
}

/** Serves the kernel's requests for one notebook. `views` gives the panels that show it. */
export class CellTools {
  #model;
  #executions;
  #views;
  #last = { id: "", places: new Map() }; // of the last outline, and of each cell in it by its JSON

  constructor(link, saver, executions, views) {
    this.#model = link.model;
    this.#executions = executions;
    this.#views = views;
    link.serve("outline", (request) => this.#outline(request));
    link.serve("read", ({ cells }) => {
      const wanted = new Set(cells);
      return [...link.model.cells].filter((cell) => wanted.has(cell.id)).map(shortened);
    });
    link.serve("whole", () => link.model.sharedModel.toJSON());
    link.serve("edit", (plan) => {
      this.#check(plan);
      const overwritten = this.#overwritten(plan.steps);
      this.#apply(plan.steps);
      saver.soon();
      return overwritten;
    });
  }

  /** A cell that is as it was in the outline `since` is given by its place there. */
  #outline({ id, since }) {
    const { busy } = this.#executions;
    const cells = [...this.#model.cells].map((cell) => outline(cell, busy));
    const texts = cells.map((cell) => JSON.stringify(cell));
    const earlier = since === this.#last.id ? this.#last.places : new Map();
    this.#last = { id, places: new Map(texts.map((text, place) => [text, place])) };
    return { id, cells: cells.map((cell, place) => earlier.get(texts[place]) ?? cell) };
  }

  #isBeingTypedIn(cell) {
    const isFocused = ({ content: { activeCell } }) =>
      activeCell?.model === cell && activeCell.editor?.hasFocus();
    // The focus alone proves nothing: Shift+Enter leaves it in the next cell.
    return Date.now() - (typedAt.get(cell) ?? 0) < TYPING_MS && this.#views().some(isFocused);
  }

  #check({ steps, expected }) {
    const { busy } = this.#executions;
    for (const [id, source] of Object.entries(expected)) {
      const cell = cellById(this.#model, id);
      if (!cell || sourceOf(cell) !== source || busy.has(id)) {
        throw new Error(`The user has just changed or run cell ${id}. Read it again.`);
      }
      if (this.#isBeingTypedIn(cell)) {
        throw new Error(`The user is typing in cell ${id}. Leave it to them.`);
      }
    }
    const ids = new Set([TOP, ...[...this.#model.cells].map((cell) => cell.id)]);
    for (const { action, cell, after } of steps) {
      if (after && !ids.has(after)) throw new Error(`The user has just deleted cell ${after}.`);
      if (action === "insert" && ids.has(cell)) throw new Error(`Cell ${cell} is there already.`);
      if (action === "delete") ids.delete(cell);
      else ids.add(cell);
    }
  }

  /** Give the cells that these steps replace or delete, whole, so that an undo can restore them. */
  #overwritten(steps) {
    const ids = steps.filter(({ action }) => action !== "move").map(({ cell }) => cell);
    const cells = ids.map((id) => cellById(this.#model, id)).filter(Boolean);
    return Object.fromEntries(cells.map((cell) => [cell.id, cell.toJSON()]));
  }

  /** A step of an undo may have the `whole` cell, with its outputs and metadata. */
  #apply(steps) {
    const model = this.#model;
    const shared = model.sharedModel;
    // One call is one step of the notebook's undo, apart from what the user did before and after.
    shared.undoManager.stopCapturing();
    for (const { action, cell: id, kind, source, after, whole } of steps) {
      const index = indexOf(model, id);
      const below = after === TOP ? 0 : indexOf(model, after) + 1;
      if (action === "insert" && whole) {
        shared.insertCell(below, { ...whole, id });
      } else if (action === "insert") {
        insertCell(model, below, source, { id, kind });
      } else if (action === "delete") {
        shared.deleteCell(index);
      } else if (action === "move") {
        this.#views()[0].content.moveCell(index, below > index ? below - 1 : below);
      } else if (kind === model.cells.get(index).type) {
        setSource(model.cells.get(index).sharedModel, source);
        if (whole?.outputs) setOutputs(model.cells.get(index), whole);
      } else {
        const tags = model.cells.get(index).getMetadata("tags");
        shared.transact(() => {
          shared.deleteCell(index);
          const made = { cell_type: kind, source, metadata: tags ? { tags } : {} };
          shared.insertCell(index, { ...whole ?? made, id });
        });
      }
    }
    shared.undoManager.stopCapturing();
  }
}

function setSource(cell, source) {
  cell.undoManager?.stopCapturing();
  cell.setSource(source);
  cell.undoManager?.stopCapturing();
}

function setOutputs(cell, { outputs, execution_count, metadata }) {
  cell.outputs.clear();
  cell.trusted = Boolean(metadata.trusted);
  cell.setMetadata("trusted", cell.trusted); // or a save would vouch for outputs of a stranger
  cell.outputs.fromJSON(outputs);
  cell.executionCount = execution_count;
}

function outline(cell, busy) {
  const outputs = outputsOf(cell);
  const attachments = cell.attachments?.keys.map((name) => cell.attachments.get(name)) ?? [];
  const kinds = [...outputs, ...attachments].flatMap((each) =>
    each.type === "stream" ? ["stream"] : Object.keys(each.data)
  );
  const { editable, deletable } = cell.metadata;
  // What is undefined is not sent.
  return {
    id: cell.id,
    kind: cell.type,
    source: sourceOf(cell),
    count: cell.executionCount ?? undefined,
    shows: kinds.length ? [...new Set(kinds)] : undefined,
    error: outputs.find((output) => output.type === "error")?.toJSON().ename,
    edited: cell.isDirty || undefined,
    busy: busy.has(cell.id) || undefined,
    locked: editable === false || deletable === false || undefined,
  };
}

function shortened(cell) {
  const { attachments, cell_type, source } = cell.type === "code"
    ? { cell_type: "code", source: sourceOf(cell) }
    : cell.toJSON();
  const all = outputsOf(cell);
  const half = MOST_OUTPUTS / 2;
  const kept = all.length > MOST_OUTPUTS
    ? [...all.slice(0, half - 1), null, ...all.slice(-half)]
    : all;
  const figures = kept.filter((output) => Object.keys(output?.data ?? {}).some(isImage));
  const sent = new Set(figures.slice(-MOST_IMAGES));
  const text = `[… ${all.length - kept.length + 1} outputs left out …]\n`;
  const gap = { output_type: "stream", name: "stdout", text };
  const outputs = kept.map((output) =>
    output ? shortOutput(output.toJSON(), sent.has(output)) : gap
  );
  return {
    id: cell.id,
    cell_type,
    source,
    execution_count: cell.executionCount,
    outputs,
    attachments,
  };
}

const isImage = (type) => type.startsWith("image/");

function shortOutput(output, withImage) {
  if (output.text) return { ...output, text: shortText([output.text].flat().join("")) };
  if (!output.data) return output;
  const entries = Object.entries(output.data).map(([type, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    if (!isImage(type)) return [type, shortText(text)];
    return [type, withImage && text.length <= LONGEST_IMAGE ? text : ""];
  });
  return { ...output, data: Object.fromEntries(entries), metadata: {} };
}

function shortText(text) {
  if (text.length <= LONGEST_TEXT) return text;
  const half = LONGEST_TEXT / 2;
  return `${text.slice(0, half)}\n[… left out …]\n${text.slice(-half)}`;
}
