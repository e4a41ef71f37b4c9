// Getting each answer into its cell, and replacing a live view that nothing paints any more.

import { asks, findCell, isPrompt, marksOf, sourceOf } from "./notebook.js";

const DEAD = "This view is no longer live, but the agent's work is kept. ";
const RUN_AGAIN = "Once kernel-ext is loaded, a finished answer appears here by itself. " +
  "To go on with an unfinished one, run `%load_ext kernel_ext`, and then this cell again. " +
  "That does not ask anew, unless this notebook is a copy: the work stays with the original.";
const ATTACH = "To get it, run `%load_ext kernel_ext`, and then `%session attach`.";
const MAP_AGAIN = "To get the answers, run the cells that this one needs, and then this one " +
  "again. That asks about no row twice.";
const NOT_SHARED = "This view is no longer live. `%outcome list` has what became of the call. " +
  "A kernel that was restarted is not shared until you run this cell again.";

// Only this fixed text is ever sent to a kernel unasked. It registers no magic, and resumes no task.
const FETCH_ANSWERS = `try:
    __import__("kernel_ext.kernel.extension", fromlist=["_"]).load(get_ipython(), for_page=True)
except Exception:
    pass`;

const standsIn = (mark) => Boolean(mark.live || mark.dead);

/** Running a magic or a map again finds its task. Calling another Python function does not. */
function adviceFor(cell) {
  const source = sourceOf(cell);
  if (isPrompt(cell) || /^\s*%agent\b/m.test(source)) return RUN_AGAIN;
  return /\bask_many\(/.test(source) ? MAP_AGAIN : ATTACH;
}

function deadView(cell) {
  const [source, advice] = [sourceOf(cell), adviceFor(cell)];
  const text = /^\s*%session +share\b/m.test(source) ? NOT_SHARED : DEAD + advice;
  const isSaid = marksOf(cell).some((mark) => mark.dead); // a step's map has a view of its own
  const data = isSaid ? { "text/plain": "" } : { "text/markdown": `*${text}*`, "text/plain": text };
  return { output_type: "display_data", data, metadata: { kernel_ext: { dead: true } } };
}

/** Owns the list of the answers that the kernel owes, and of those that this page has held. */
export class Answers {
  #link;
  #saver;
  #executions;
  #owed = [];
  #wanted = new Set(); // task ids
  #held = new Set(); // tickets; an answer that the user has cleared since is not put back
  #viewsAtGreeting = new Set();

  constructor(link, saver, executions) {
    this.#link = link;
    this.#saver = saver;
    this.#executions = executions;
    saver.holdings.push(() => ({ answers: [...this.#look().held] }));
    executions.listeners.push(() => this.#owed.length && this.#reconcile());
    link.on("owed", ({ owed }) => {
      this.#owed = owed;
      this.#reconcile();
    });
    link.on("answer", (answer) => this.#put(answer));
    link.on("iopub", ({ content }) => this.#take(content.metadata?.kernel_ext));
    link.on("linked", () => {
      this.#wanted.clear();
      this.#viewsAtGreeting = new Set(this.#cells.flatMap(marksOf).map((mark) => mark.live));
    });
    link.on("listing", ({ views }) => {
      this.#bury((view) => this.#viewsAtGreeting.has(view) && !views.includes(view));
    });
    link.on("gone", () => {
      this.#owed = [];
      this.#bury(() => true);
    });
    link.on("absent", () => this.#fetchAnswers());
    this.#look(); // Run All would clear the answers before a new kernel could hear of them
  }

  get #cells() {
    return [...this.#link.model.cells];
  }

  #take(mark) {
    if (!mark?.live && !mark?.ticket) return;
    this.#reconcile();
    this.#saver.soon(); // a question is saved as soon as it is under way, and again with its answer
    this.#executions.saveWhenQuiet();
  }

  /** Note the answers that the cells hold. A copy under `%session attach` does not count. */
  #look() {
    const places = new Map(this.#owed.map((owed) => [owed.ticket, owed.cell]));
    const news = this.#cells.flatMap((cell) =>
      marksOf(cell).map((mark) => mark.ticket).filter((ticket) =>
        ticket && !this.#held.has(ticket) && (asks(cell) || places.get(ticket) === cell.id)
      )
    );
    for (const ticket of news) this.#held.add(ticket);
    return { news, held: this.#held };
  }

  #reconcile() {
    if (!this.#link.isLinked) return;
    const { news } = this.#look();
    if (news.length) {
      this.#saver.report({ answers: news });
      this.#saver.soon();
    }
    const lacking = this.#owed.filter((owed) =>
      !this.#wanted.has(owed.task) && this.#cellFor(owed)
    );
    for (const { task } of lacking) this.#wanted.add(task);
    if (lacking.length) {
      this.#link.send("want", { executions: [], answers: lacking.map((owed) => owed.task) });
    }
  }

  /** The cell that lacks this answer, unless it is running or has been put to another use. */
  #cellFor(owed) {
    if (this.#held.has(owed.ticket)) return null;
    const start = owed.prompt.replace(/…$/, "");
    const resembles = (cell) => asks(cell) && sourceOf(cell).replace(/\s+/g, " ").includes(start);
    const cell = findCell(this.#link.model, owed.cell, resembles);
    const isFree = cell && !this.#executions.busy.has(cell.id);
    return isFree && (asks(cell) || marksOf(cell).some(standsIn)) ? cell : null;
  }

  #put({ task, outputs }) {
    this.#wanted.delete(task);
    const owed = this.#owed.find((each) => each.task === task);
    const cell = owed && this.#cellFor(owed);
    if (!cell) return;
    // Outputs beside a view are of the same run. Any others are of an earlier one.
    const view = cell.trusted && !isPrompt(cell) ? marksOf(cell).findIndex(standsIn) : -1;
    const all = view < 0 ? outputs : cell.outputs.toJSON().toSpliced(view, 1, ...outputs);
    this.#saver.change(() => {
      cell.outputs.clear();
      cell.trusted = true;
      cell.outputs.fromJSON(all);
    });
    this.#reconcile();
    this.#held.add(owed.ticket);
  }

  #bury(isDead) {
    for (const cell of this.#cells) {
      marksOf(cell).forEach(({ live }, index) => {
        if (live && isDead(live)) this.#saver.change(() => cell.outputs.set(index, deadView(cell)));
      });
    }
  }

  /** A notebook from somebody else is not trusted, so opening one sends the kernel nothing. */
  async #fetchAnswers() {
    const { kernel } = this.#link;
    if (!this.#cells.some((cell) => cell.trusted && marksOf(cell).some(standsIn))) return;
    if ((await kernel.info).language_info.name !== "python" || kernel.isDisposed) return;
    const request = {
      code: FETCH_ANSWERS,
      silent: true,
      store_history: false,
      stop_on_error: false,
    };
    kernel.requestExecute(request).done.catch(() => {});
  }
}
