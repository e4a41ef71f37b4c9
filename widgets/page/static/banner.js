// Drawing attention to a waiting card that is out of sight, and showing one that no cell holds.

import { button, element, marksOf } from "./notebook.js";

export const SHOW_CARD = "kernel-ext:show-card";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";
const TITLE_MARK = "● ";
const LOOK_EVERY_MS = 400;
const PATIENCE = 3; // looks; a cell's own view takes a moment to draw

/** Owns one notebook's banner, and the marks on its tab and on the browser's tab. */
export class Banner {
  #lab;
  #app;
  #panel;
  #link;
  #anyWaiting;
  #cards = [];
  #view = ""; // the model id of a widget that shows the cards
  #hidden = new Set(); // the cards for which the user has put the banner away
  #misses = 0;
  #timer = null;
  #shortcut = null;
  #shown = null;

  constructor(lab, app, panel, link, anyWaiting) {
    this.#lab = lab;
    this.#app = app;
    this.#panel = panel;
    this.#link = link;
    this.#anyWaiting = anyWaiting;
    const none = () => this.#update({ cards: [], view: "" });
    const endings = [link.on("cards", (news) => this.#update(news)), link.on("gone", none)];
    panel.disposed.connect(() => {
      endings.forEach((end) => end());
      none();
    });
  }

  get isWaiting() {
    return this.#cards.length > 0;
  }

  /** Scroll to the first card, and give it the keyboard. */
  async showCard() {
    const notebook = this.#panel.content;
    const { task } = this.#cards[0];
    const index = this.#cellIndex(task);
    this.#hidden.clear();
    if (index >= 0) {
      this.#app.shell.activateById(this.#panel.id);
      notebook.activeCellIndex = index;
      notebook.widgets[index].outputHidden = false;
      await notebook.scrollToItem(index);
      await new Promise(requestAnimationFrame);
    }
    const card = (index < 0 ? this.#shown?.node : notebook.node)?.querySelector(`.kx-asks-${task}`);
    card?.scrollIntoView({ block: "center" });
    card?.setAttribute("tabindex", "-1");
    card?.focus({ preventScroll: true });
  }

  #update({ cards, view }) {
    [this.#cards, this.#view] = [cards, view];
    if (this.isWaiting) {
      this.#timer ??= setInterval(() => this.#look(), LOOK_EVERY_MS);
      const binding = { command: SHOW_CARD, keys: ["Alt Shift A"], selector: "body" };
      this.#shortcut ??= this.#app.commands.addKeyBinding(binding);
    } else {
      clearInterval(this.#timer);
      this.#shortcut?.dispose();
      this.#timer = this.#shortcut = null;
      this.#misses = 0;
      this.#close();
    }
    this.#markTitles();
  }

  #markTitles() {
    const { title } = this.#panel;
    const others = title.className.split(" ").filter((name) => name !== "kx-waiting");
    title.className = [...others, ...(this.isWaiting ? ["kx-waiting"] : [])].join(" ");
    const plain = document.title.replace(TITLE_MARK, "");
    document.title = this.#anyWaiting() ? TITLE_MARK + plain : plain;
  }

  #look() {
    this.#markTitles(); // Jupyter writes the browser's title anew now and then
    const unseen = this.#cards.filter((card) =>
      !this.#hidden.has(card.id) && !this.#isAnswered(card) && !this.#isInSight(card)
    );
    this.#misses = unseen.length ? this.#misses + 1 : 0;
    if (this.#misses < PATIENCE) return this.#close();
    const isHomeless = unseen.some(({ task }) => this.#cellIndex(task) < 0);
    if (isHomeless && !this.#view) return this.#link.send("cardless");
    const view = isHomeless ? this.#view : "";
    if (this.#shown?.view !== view) this.#open(view);
  }

  #cellIndex(task) {
    const holds = (cell) => marksOf(cell).some((mark) => mark.live && mark.task === task);
    return [...this.#panel.model.cells].findIndex(holds);
  }

  /** A click waits for a kernel that is busy, which until then counts the card as open. */
  #isAnswered({ task }) {
    const isOnly = this.#cards.filter((card) => card.task === task).length === 1;
    const pressed = `.kx-asks-${task} .kx-press.mod-active`;
    return isOnly && Boolean(this.#panel.content.node.querySelector(pressed));
  }

  #isInSight({ task }) {
    if (!this.#panel.isVisible) return false;
    const { node } = this.#panel.content;
    const frame = node.getBoundingClientRect();
    return [...node.querySelectorAll(`.kx-asks-${task} .kx-title`)].some((title) => {
      const card = title.closest(".kx-card").getBoundingClientRect();
      const height = Math.min(card.bottom, frame.bottom) - Math.max(card.top, frame.top);
      return card.height > 0 && height >= Math.min(card.height, frame.height) * 0.8;
    });
  }

  #open(view) {
    this.#close();
    const node = element("aside", "kx-banner");
    const heading = element("header", "");
    const name = this.#panel.context.localPath.split("/").pop();
    node.setAttribute("role", "alert");
    heading.append(element("span", "", `The agent in ${name} is waiting for you`));
    if (!view) heading.append(button("Show (Alt+Shift+A)", () => this.showCard()));
    heading.append(button("Hide", () => {
      this.#cards.forEach((card) => this.#hidden.add(card.id));
      this.#close();
    }));
    node.append(heading);
    if (!document.querySelector(".kx-banners")) document.body.append(element("div", "kx-banners"));
    document.querySelector(".kx-banners").append(node);
    this.#shown = { node, view, renderer: view ? this.#render(view, node) : null };
  }

  #render(model_id, node) {
    const { rendermime } = this.#panel.content;
    const renderer = rendermime.createRenderer(WIDGET_VIEW);
    const data = { [WIDGET_VIEW]: { model_id, version_major: 2, version_minor: 0 } };
    this.#lab.Widget.attach(renderer, node);
    renderer.renderModel(rendermime.createModel({ data, trusted: true }));
    return renderer;
  }

  #close() {
    this.#shown?.renderer?.dispose();
    this.#shown?.node.remove();
    this.#shown = null;
  }
}
