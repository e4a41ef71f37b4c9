// Saving the notebook once it holds something that was paid for, as autosave would a little later.

const DELAY_MS = 300;

/** Owns the wish to save, and tells the kernel what each save held. */
export class Saver {
  /** Each of these gives a part of a `holds` message: what the page holds at this moment. */
  holdings = [];
  #link;
  #documents;
  #isLead = false;
  #isWanted = false;
  #hasUnsaved = false; // unlike `model.dirty`, true on a second page too
  #timer = null;

  constructor(link, documents) {
    this.#link = link;
    this.#documents = documents;
    this.#takeTurns(link.context);
    link.on("owed", ({ lead }) => {
      this.#isLead = lead === link.kernel.clientId;
      if (this.#isWanted) this.soon();
    });
    link.model.contentChanged.connect(() => this.#hasUnsaved = true);
    // The server may be stopping too, and a save that it cuts off would leave half a file.
    link.on("gone", () => this.#isLead = false);
    link.on("linked", () => this.report());
    let held;
    link.context.saveState.connect((_, state) => {
      if (state === "started") [held, this.#hasUnsaved] = [this.#held(), false];
      if (state === "failed") this.#hasUnsaved = true;
      if (state === "completed") link.send("holds", { ...held, saved: true });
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
    const saved = !this.#link.model.dirty && !this.#hasUnsaved;
    this.#link.send("holds", { answers: [], executions: [], ...news, saved });
  }

  soon() {
    this.#isWanted = true;
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      // With no network this fails, and the wish stands until the kernel is heard again.
      this.#save().catch(() => this.#isWanted = true);
    }, DELAY_MS);
  }

  async #save() {
    const { context, model } = this.#link;
    if (context.isDisposed || !this.#isLead || !this.#documents.autosave) return;
    this.#isWanted = false;
    await this.#turn;
    if (!model.dirty && !this.#hasUnsaved) return this.report();
    if (!context.contentsModel.writable || !await this.#isAsLoaded()) return;
    if (this.#isLead) await context.save();
    else this.#isWanted = true;
  }

  /** If another page or program has written the file, it is for the user to choose between them. */
  async #isAsLoaded() {
    const { context } = this.#link;
    const options = { content: false, hash: true };
    const now = await this.#documents.services.contents.get(context.path, options);
    await this.#turn;
    const then = context.contentsModel;
    return now.hash && then.hash
      ? now.hash === then.hash
      : now.last_modified === then.last_modified;
  }

  #turn = Promise.resolve();

  /** If the user's save overlapped with ours, Jupyter would warn that the file has changed. */
  #takeTurns(context) {
    const save = context.save.bind(context);
    context.save = () => {
      const saving = this.#turn.then(save);
      this.#turn = saving.catch(() => {});
      return saving;
    };
  }

  #held() {
    return Object.assign({}, ...this.holdings.map((give) => give()));
  }
}
