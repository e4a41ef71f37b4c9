// Shows the kernel's cards in a corner of any page whose document does not hold them.

const LOOK_EVERY_MS = 400;
const PATIENCE = 4; // looks; a cell's own view takes a moment to draw

function initialize({ model }) {
  let panel = null;
  let view = null;
  let cards = null; // the widget model that `view` draws
  let misses = 0;

  const inDocument = (root) =>
    [...document.querySelectorAll(`.kx-asks-${root}`)].some((card) => !card.closest(".kx-banner"));

  async function open() {
    const mine = (panel = document.createElement("aside"));
    const heading = document.createElement("header");
    mine.className = "kx kx-banner";
    mine.setAttribute("role", "alert");
    heading.textContent = `The agent in ${model.get("notebook") || "this notebook"} is waiting for you`;
    const hide = Object.assign(document.createElement("button"), { textContent: "Hide" });
    hide.className = "jupyter-button kx-quiet";
    hide.onclick = end;
    heading.append(hide);
    mine.append(heading);

    const manager = model.widget_manager;
    cards = await manager.get_model(model.get("view"));
    const made = await manager.create_view(cards);
    if (panel !== mine) return made.remove();
    view = made;
    document.body.append(mine);
    view.luminoWidget.constructor.attach(view.luminoWidget, mine);
  }

  function close() {
    view?.remove();
    panel?.remove();
    panel = view = null;
  }

  function look() {
    const kernelGone = cards && !cards.comm_live;
    misses = kernelGone || model.get("roots").every(inDocument) ? 0 : misses + 1;
    if (misses < PATIENCE) close();
    else if (model.get("view")) panel || open();
    else if (misses === PATIENCE) model.send({ missed: true });
  }

  function end() {
    clearInterval(timer);
    close();
  }

  const timer = setInterval(look, LOOK_EVERY_MS);
  model.on("comm:close", end);
  return end;
}

export default { initialize };
