// The Undo button under an answer, and the report that an undo leaves there.

import { button, element, marksOf } from "./notebook.js";

const TICKET = /^[0-9a-f]{1,32}$/;

/** A notebook's metadata is anybody's text, so only a number and a ticket go into this code. */
const request = ({ id, ticket }, force) =>
  `__import__("kernel_ext.kernel.api", fromlist=["_"]).press_undo(${id}, "${ticket}", ${force})`;

/** Put the reports of a turn's undos below its answer, once each, however they came about. */
export function showUndos(link, saver) {
  link.on("undone", ({ ticket, outputs }) => {
    for (const cell of link.model.cells) {
      const marks = marksOf(cell);
      if (!marks.some((mark) => mark.ticket === ticket)) continue;
      const held = new Set(marks.map((mark) => mark.undone));
      const news = outputs.filter(({ metadata }) => !held.has(metadata.kernel_ext.undone));
      saver.change(() => news.forEach((output) => cell.outputs.add(output)));
      if (news.length) saver.soon();
    }
  });
}

/** Give each answer in this cell its button, as long as there is something to take back. */
export function offerUndo(panel, cell) {
  const marks = marksOf(cell.model);
  const reports = marks.flatMap((mark, index) => mark.undone ? [{ ...mark, index }] : []);
  marks.forEach((answer, index) => {
    if (!answer.undo || !Number.isSafeInteger(answer.id) || !TICKET.test(answer.ticket)) return;
    const last = reports.findLast((report) => report.of === answer.ticket);
    const host = (last && !last.left) ? null : cell.outputArea.widgets[last?.index ?? index]?.node;
    const bars = [...cell.node.querySelectorAll(`.kx-undo[data-ticket="${answer.ticket}"]`)];
    for (const bar of bars) if (!host?.contains(bar)) bar.remove();
    if (host && !bars.some((bar) => host.contains(bar))) {
      host.querySelector(".jp-RenderedMarkdown")?.append(undoBar(panel, answer, Boolean(last)));
    }
  });
}

function undoBar(panel, answer, isRetry) {
  const [bar, status] = [element("div", "kx-undo"), element("span", "kx-undo-status")];
  const settle = (text) => {
    status.textContent = text;
    for (const each of bar.querySelectorAll("button")) each.disabled = false;
  };
  const press = (force) => async () => {
    const kernel = panel.sessionContext.session?.kernel;
    if (!kernel) return settle("This notebook has no kernel. Start one, and click again.");
    for (const each of bar.querySelectorAll("button")) each.disabled = true;
    status.textContent = kernel.status === "busy" ? "Waiting for the kernel…" : "Undoing…";
    const content = { code: request(answer, force), silent: true, stop_on_error: false };
    const reply = await kernel.requestExecute(content).done.catch(() => null);
    if (!reply) return settle("The kernel went away before it answered. Click again.");
    const { status: how, evalue } = reply.content;
    settle(
      how === "ok" ? "" : evalue ?? "A cell before it failed, so it did not run. Click again.",
    );
  };
  bar.dataset.ticket = answer.ticket;
  bar.append(button(isRetry ? "Try again" : "Undo", press("False")));
  if (isRetry) bar.append(button("Undo, and lose my later changes", press("True")));
  bar.append(status);
  return bar;
}
