// Saving the notebook once it holds something that was paid for, as autosave would a little later.

const DELAY_MS = 300;
const LONGEST_TURN_MS = 10_000; // a save that hangs must not hold up the next for ever

const textOf = (cells) => JSON.stringify(cells.map(({ source }) => [source].flat().join("")));

/** Owns the wish to save, and tells the kernel what each save held. */
export class Saver {
  /** Each of these gives a part of a `holds` message: what the page holds at this moment. */
  holdings = [];
  #link;
  #documents;
  #isLead = false;
  #isWanted = false;
  #hasUnsaved = false; // unlike `model.dirty`, true on a second page too
  #unconfirmed = new Set(); // the text of each save whose response has not come
  #turn = Promise.resolve();
  #timer = null;

  constructor(link, documents) {
    this.#link = link;
    this.#documents = documents;
    this.#takeTurns(link.context);
    link.model.contentChanged.connect(() => this.#hasUnsaved = true);
    link.on("owed", ({ lead }) => {
      this.#isLead = lead === link.kernel.clientId;
      if (this.#isWanted) this.soon();
    });
    // The server may be stopping too, and a save that it cuts off would leave half a file.
    link.on("gone", () => this.#isLead = false);
    link.on("linked", () => {
      this.#isWanted ||= this.#unconfirmed.size > 0;
      this.report();
    });
  }

  /** Change the cells. A second page stays clean, or its autosave would clash with the first's. */
  change(action) {
    const { model } = this.#link;
    const wasDirty = model.dirty;
    action();
    if (!this.#isLead) model.dirty = wasDirty;
  }

  /** Tell the kernel what this page holds, or only the part `news`. */
  report(news = this.#held()) {
    this.#link.send("holds", { answers: [], executions: [], ...news, saved: this.#isSaved });
  }

  soon() {
    this.#isWanted = true;
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      // With no network this fails, and the wish stands until the kernel is heard again.
      this.#save().catch(() => this.#isWanted = true);
    }, DELAY_MS);
  }

  get #isSaved() {
    return !this.#link.model.dirty && !this.#hasUnsaved && !this.#unconfirmed.size;
  }

  async #save() {
    const { context } = this.#link;
    await this.#turn;
    if (context.isDisposed || !this.#isLead || !this.#documents.autosave) return;
    const maySave = !this.#isSaved && context.contentsModel.writable && await this.#isOurFile();
    if (!this.#isLead || !this.#isWanted) return;
    this.#isWanted = false;
    if (this.#isSaved) this.report();
    else if (maySave) await context.save();
  }

  /** If another page or program has written the file, it is for the user to choose between them. */
  async #isOurFile() {
    const { context } = this.#link;
    const content = this.#unconfirmed.size > 0;
    const turn = this.#turn;
    const now = await this.#documents.services.contents.get(context.path, { content, hash: true });
    if (turn !== this.#turn) return this.#turn.then(() => this.#isOurFile()); // a save came between
    if (content && this.#unconfirmed.has(textOf(now.content.cells))) {
      // The network lost only the response to our save. No public method tells the page so.
      context._updateContentsModel?.(now);
    }
    const then = context.contentsModel;
    const key = now.hash && then.hash ? "hash" : "last_modified";
    return now[key] === then[key];
  }

  /** If the user's save overlapped with ours, Jupyter would warn that the file has changed. */
  #takeTurns(context) {
    const save = context.save.bind(context);
    const saveAndReport = async () => {
      const held = this.#held();
      const cells = context.model.sharedModel.cells.map((cell) => ({ source: cell.getSource() }));
      this.#unconfirmed.add(textOf(cells));
      this.#hasUnsaved = false;
      await save();
      this.#unconfirmed.clear();
      this.#link.send("holds", { ...held, saved: true });
    };
    context.save = () => {
      const saving = this.#turn.then(saveAndReport);
      const patience = new Promise((resolve) => setTimeout(resolve, LONGEST_TURN_MS));
      this.#turn = Promise.race([saving.catch(() => {}), patience]);
      return saving;
    };
  }

  #held() {
    return Object.assign({}, ...this.holdings.map((give) => give()));
  }
}
