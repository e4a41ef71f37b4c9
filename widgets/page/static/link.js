// The comm to the kernel. docs/protocol.md lists its messages.

import { indexOf, savesIds } from "./notebook.js";

const VERSION = 2;
const COMM = "kernel-ext.page";
const PART = 2 ** 20; // characters; the server hangs up on a message of over 10 MB

/**
 * Owns one notebook's side of the comm. `on` takes the verb of a message, or one of these:
 *
 * - `linked`: the kernel has kernel-ext, and was greeted. This recurs after each reconnection.
 * - `absent`: the kernel lacks kernel-ext.
 * - `gone`: the kernel has ended, or is being restarted.
 * - `cut`, `connected`: messages may be lost from the one until the other.
 * - `request`, `iopub`: this page has sent a cell; the kernel has published something.
 */
export class Link {
  isLinked = false;
  #lab;
  #listeners = new Map();
  #hasStarted = false;
  #hasWarned = false;
  #ended = ""; // the session of a kernel whose last words must not link it again

  constructor(lab, context) {
    this.#lab = lab;
    this.context = context;
    this.model = context.model;
  }

  get kernel() {
    return this.context.sessionContext.session?.kernel;
  }

  get path() {
    return `${this.#lab.PageConfig.getOption("serverRoot")}/${this.context.localPath}`;
  }

  /** Give a function that ends the listening. */
  on(name, listener) {
    const listeners = this.#listeners.get(name) ?? new Set();
    this.#listeners.set(name, listeners.add(listener));
    return () => listeners.delete(listener);
  }

  /**
   * Answer a request of the kernel with what `respond` gives, or with what it throws.
   * After a reconnection the kernel repeats its request, which must not be carried out twice.
   */
  serve(verb, respond) {
    let last = { id: "", parts: [] };
    this.on(verb, (request) => {
      if (request.id !== last.id) {
        last = { id: request.id, parts: inParts(reply(respond, request)) };
      }
      const { id, parts } = last;
      parts.forEach((part, index) => this.send("reply", { id, index, total: parts.length, part }));
    });
  }

  send(verb, fields = {}) {
    const kernel = this.kernel;
    if (this.isLinked && kernel && !kernel.isDisposed && kernel.status !== "dead") {
      this.#post(kernel, { verb, ...fields });
    }
  }

  start() {
    if (this.#hasStarted) return;
    this.#hasStarted = true;
    const session = this.context.sessionContext;
    const leave = () => this.send("bye");
    session.kernelChanged.connect((_, { oldValue, newValue }) => {
      if (oldValue) this.#lose();
      if (newValue) this.#watch(newValue);
    });
    this.context.pathChanged.connect(() => this.send("here"));
    // A closing tab disposes of the session, and with it the connection, before any signal fires.
    const dispose = session.dispose.bind(session);
    session.dispose = () => {
      leave();
      this.isLinked = false;
      removeEventListener("pagehide", leave);
      this.#listeners.clear();
      dispose();
    };
    addEventListener("pagehide", leave);
    if (this.kernel) this.#watch(this.kernel);
  }

  #watch(kernel) {
    this.#tagRequests(kernel);
    kernel.iopubMessage.connect((_, message) => this.#take(kernel, message));
    kernel.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.#lose();
    });
    kernel.connectionStatusChanged.connect((_, status) => {
      if (status === "connected") this.#connect(kernel);
      else this.#emit("cut");
    });
    if (kernel.connectionStatus === "connected") this.#connect(kernel);
  }

  /** With this in each request, a kernel knows its page from the moment of `%load_ext`. */
  #tagRequests(kernel) {
    const requestExecute = kernel.requestExecute.bind(kernel);
    kernel.requestExecute = (content, disposeOnDone, metadata = {}) => {
      const index = indexOf(this.model, metadata.cellId);
      const above = index > 0 ? this.model.cells.get(index - 1).id : "";
      const tag = { version: VERSION, path: this.path, saves_ids: savesIds(this.model), above };
      const future = requestExecute(content, disposeOnDone, { ...metadata, kernel_ext_page: tag });
      if (index >= 0) this.#emit("request", { cell: metadata.cellId, future });
      return future;
    };
  }

  async #connect(kernel) {
    this.#emit("connected");
    if (this.isLinked) this.#greet();
    const reply = await kernel.requestCommInfo({ target_name: COMM }).catch(() => null);
    if (!reply || kernel !== this.kernel) return;
    if (!reply.content.comms?.[COMM]) {
      this.#lose();
      this.#emit("absent");
    } else if (!this.isLinked) {
      this.#greet();
    }
  }

  #greet() {
    this.isLinked = true;
    this.send("hello");
    this.#emit("linked");
  }

  #lose() {
    this.isLinked = false;
    this.#emit("gone");
  }

  #take(kernel, message) {
    if (message.header.msg_type === "shutdown_reply") {
      this.#ended = message.header.session;
      return this.#lose();
    }
    if (message.header.msg_type !== "comm_msg") return this.#emit("iopub", message);
    const { comm_id, data } = message.content;
    if (comm_id !== COMM || (data.to && data.to !== kernel.clientId)) return;
    if (message.header.session === this.#ended) return;
    if (data.version !== VERSION) return this.#warn();
    if (data.verb === "unloaded") return this.#lose();
    if (!this.isLinked) this.#greet();
    if (data.verb === "roll") this.send("here");
    this.#emit(data.verb, data);
  }

  #warn() {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    this.#lab.Notification.warning(
      "This page and its kernel have different releases of kernel-ext.",
    );
  }

  #post(kernel, data) {
    const message = this.#lab.KernelMessage.createMessage({
      msgType: "comm_msg",
      channel: "shell",
      session: kernel.clientId,
      username: kernel.username,
      content: { comm_id: COMM, data: { version: VERSION, path: this.path, ...data } },
    });
    kernel.sendShellMessage(message, false, true).dispose();
  }

  #emit(name, data) {
    for (const listener of this.#listeners.get(name) ?? []) listener(data);
  }
}

function reply(respond, request) {
  try {
    return JSON.stringify({ value: respond(request) ?? null });
  } catch (error) {
    return JSON.stringify({ problem: error.message });
  }
}

/** Cut a text, but not between the two halves of a surrogate pair. */
function inParts(text) {
  const parts = [];
  for (let start = 0; start < text.length; start += parts.at(-1).length) {
    const endsInPair = text.codePointAt(start + PART - 1) > 0xffff;
    parts.push(text.slice(start, start + PART + Number(endsInPair)));
  }
  return parts;
}
