// Outputs that Jupyter would not give this page: those of cells that an earlier page ran, and those
// that were sent while the network was down.

import { cellById, findCell, indexOf, insertCell, sourceOf } from "./notebook.js";

const OUTPUTS = ["stream", "display_data", "execute_result", "error"];
const CHANGES = [...OUTPUTS, "update_display_data", "clear_output"];

/** Owns the record of this page's own requests, and of the executions that the kernel has named. */
export class Executions {
  /** These are called when a cell has ended, or has been given outputs that it had missed. */
  listeners = [];
  #link;
  #saver;
  #own = new Map(); // this page's latest request, by cell id
  #known = new Map(); // by request id
  #crossed = new Set(); // requests with an output that a snapshot now on its way may lack
  #restored = new Set(); // cells that this page has had, so that a deleted one stays deleted
  #savesWhenQuiet = false;

  constructor(link, saver) {
    this.#link = link;
    this.#saver = saver;
    saver.holdings.push(() => ({ executions: this.#whole() }));
    link.on("request", (request) => this.#noteRequest(request));
    link.on("began", (execution) => this.#begin(execution));
    link.on("execution", (execution) => this.#catchUp(execution));
    link.on("iopub", (message) => this.#take(message));
    link.on("listing", ({ executions }) => {
      this.#want(executions.filter((request) => !this.#known.get(request)?.isWhole));
    });
    link.on("cut", () => {
      for (const each of this.#known.values()) each.isWhole &&= each.ended;
    });
    link.on("connected", () => this.#settleLostRequests());
    link.on("gone", () => this.#forgetAll());
  }

  /** The ids of the cells that are running or queued. */
  get busy() {
    const own = [...this.#own].filter(([, request]) => request.isPending).map(([cell]) => cell);
    const running = [...this.#known.values()].filter((each) => !each.ended);
    return new Set([...own, ...running.map((each) => each.cell)]);
  }

  /** Save once the cells that are queued now have run. */
  saveWhenQuiet() {
    this.#savesWhenQuiet = true;
  }

  #whole() {
    return [...this.#known].filter(([, each]) => each.ended && each.isWhole).map(([id]) => id);
  }

  #want(executions) {
    if (executions.length) this.#link.send("want", { executions, answers: [] });
  }

  #noteRequest({ cell, future }) {
    const request = { id: future.msg.header.msg_id, future, isPending: true };
    this.#own.set(cell, request);
    this.#restored.add(cell);
    for (const each of this.#known.values()) each.isAdopted &&= each.cell !== cell;
    future.done.catch(() => {}).then(() => {
      request.isPending = false;
      this.#notify();
    });
  }

  #notify() {
    if (this.#savesWhenQuiet && !this.busy.size) {
      this.#savesWhenQuiet = false;
      this.#saver.soon();
    }
    for (const listener of this.listeners) listener();
  }

  /** Begin a record, and give the cell that is to show the execution, if there is one. */
  #enter(execution, isWhole) {
    const cell = this.#cellFor(execution);
    const id = cell?.id ?? execution.cell;
    const own = this.#own.get(id);
    const isLive = own?.id === execution.request && !own.future.isDisposed;
    for (const [request, each] of this.#known) if (each.cell === id) this.#known.delete(request);
    const { count, ended } = execution;
    const record = { cell: id, count, ended, isWhole, isAdopted: Boolean(cell) && !isLive };
    this.#known.set(execution.request, { ...record, displays: new Map() });
    return cell;
  }

  #cellFor(execution) {
    const { model } = this.#link;
    const hasSource = (cell) => sourceOf(cell) === execution.source;
    const cell = findCell(model, execution.cell, hasSource) ?? this.#restore(execution, hasSource);
    if (cell?.type !== "code") return null;
    this.#restored.add(execution.cell);
    const own = this.#own.get(cell.id);
    if (own?.id === execution.request) return cell;
    if (own?.isPending) return null;
    if (this.#known.get(execution.request)?.isAdopted) return cell; // even if edited since it began
    if (execution.earlier) return cell.outputs.length || cell.executionCount ? null : cell;
    return hasSource(cell) || execution.asked_in ? cell : null;
  }

  /** Put back a question whose cell had not been saved when the page was reloaded. */
  #restore({ cell: id, source, asked_in: tag }, hasSource) {
    const { model, path } = this.#link;
    if (tag?.path !== path || this.#restored.has(id)) return null;
    if (!tag.saves_ids && [...model.cells].some(hasSource)) return null;
    const index = tag.above ? indexOf(model, tag.above) + 1 || model.cells.length : 0;
    this.#saver.change(() => insertCell(model, index, source, { id }));
    return model.cells.get(index);
  }

  #begin(execution) {
    const cell = this.#enter(execution, true);
    if (this.#known.get(execution.request).isAdopted) this.#show(cell, execution);
  }

  #catchUp(execution) {
    // Outputs may cross a snapshot of a cell that is running, so that cell is asked for again.
    const cell = this.#enter(execution, execution.ended);
    if (cell) this.#show(cell, execution);
    // A cell can get outputs after its end too, as one that shares its kernel does.
    if (this.#crossed.delete(execution.request) && execution.ended) this.#want([execution.request]);
    if (execution.ended) this.#saver.report({ executions: [execution.request] });
    if (cell && execution.ended) this.#saver.soon();
    this.#notify();
  }

  #show(cell, { request, source, outputs, count, ended, clears_next }) {
    this.#saver.change(() => {
      cell.outputs.clear();
      cell.trusted = true;
      for (const output of outputs) this.#add(this.#known.get(request), cell, output);
      if (clears_next) cell.outputs.clear(true);
      cell.executionCount = ended ? count : null;
      cell.executionState = ended ? "idle" : "running";
      cell.isDirty = sourceOf(cell) !== source;
    });
  }

  #add({ displays }, cell, { transient, ...output }) {
    cell.outputs.add(output);
    const index = cell.outputs.length - 1;
    if (index === 0) displays.clear();
    if (transient?.display_id) displays.set(index, transient.display_id);
  }

  #take({ header: { msg_type: kind }, parent_header: { msg_id: request }, content }) {
    const execution = this.#known.get(request);
    if (CHANGES.includes(kind) && (!execution || execution.ended)) this.#crossed.add(request);
    if (kind === "update_display_data") return this.#update(content);
    if (!execution) return;
    const cell = execution.isAdopted && cellById(this.#link.model, execution.cell);
    if (kind === "status" && content.execution_state === "idle") {
      this.#end(request, execution, cell);
    } else if (cell?.outputs && OUTPUTS.includes(kind)) {
      this.#saver.change(() => this.#add(execution, cell, { output_type: kind, ...content }));
    } else if (cell?.outputs && kind === "clear_output") {
      this.#saver.change(() => cell.outputs.clear(content.wait));
    }
  }

  #update({ transient, data, metadata }) {
    for (const execution of this.#known.values()) {
      for (const [index, id] of execution.isAdopted ? execution.displays : []) {
        const cell = id === transient?.display_id && cellById(this.#link.model, execution.cell);
        if (index < (cell?.outputs?.length ?? 0)) {
          const output = { output_type: "display_data", data, metadata };
          this.#saver.change(() => cell.outputs.set(index, output));
        }
      }
    }
  }

  #end(request, execution, cell) {
    execution.ended = true;
    if (cell?.outputs) {
      this.#saver.change(() => {
        cell.executionCount = execution.count;
        cell.executionState = "idle";
      });
      this.#saver.soon();
    }
    if (execution.isWhole) this.#saver.report({ executions: [request] });
    else this.#want([request]);
    this.#notify();
  }

  /** A request whose reply was lost would show `[*]` for ever. */
  async #settleLostRequests() {
    const pending = [...this.#own].filter(([, request]) => request.isPending);
    if (!pending.length) return;
    // The kernel answers in order, so after this it is done with each earlier request.
    const answered = await this.#link.kernel.requestIsComplete({ code: "" }).catch(() => null);
    for (const [, request] of answered ? pending : []) {
      if (request.isPending) request.future.dispose();
    }
  }

  #forgetAll() {
    for (const { cell, ended, isAdopted } of this.#known.values()) {
      const model = isAdopted && !ended && cellById(this.#link.model, cell);
      if (model) model.executionState = "idle";
    }
    this.#known.clear();
    this.#crossed.clear();
  }
}
