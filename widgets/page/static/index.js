// The plug-in: it builds the other modules' parts for each notebook that is opened.

import { Answers } from "./answers.js";
import { Banner, SHOW_CARD } from "./banner.js";
import { CellTools, noteTyping } from "./cells.js";
import { Executions } from "./executions.js";
import { interruptOnStop, offerFixes, plainPrompts } from "./helpers.js";
import { Link } from "./link.js";
import { Saver } from "./saver.js";
import { decorateSteps } from "./steps.js";
import { showUndos } from "./undo.js";

export async function makePlugin(shared) {
  const packages = ["apputils", "coreutils", "docmanager", "notebook", "services"];
  const lab = Object.assign(
    {},
    ...await Promise.all(packages.map((name) => shared(`@jupyterlab/${name}`))),
    await shared("@lumino/widgets"),
  );
  return {
    id: "kernel-ext:page",
    description: "Connects each notebook with the kernel-ext agent in its kernel.",
    autoStart: true,
    requires: [lab.INotebookTracker, lab.IDocumentManager],
    optional: [lab.ICommandPalette],
    activate: (...given) => activate(lab, ...given),
  };
}

function activate(lab, app, tracker, documents, palette) {
  const href = new URL("style.css", import.meta.url);
  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));

  const banners = new Map();
  const waiting = () =>
    [banners.get(tracker.currentWidget), ...banners.values()].find((each) => each?.isWaiting);
  app.commands.addCommand(SHOW_CARD, {
    label: "Go to the Agent's Waiting Card",
    isEnabled: () => Boolean(waiting()),
    execute: () => waiting()?.showCard(),
  });
  palette?.addItem({ command: SHOW_CARD, category: "Notebook Operations" });

  // Two views of one notebook share their cells and their kernel, so only one of them talks.
  const links = new WeakMap();
  const connect = (panel) => {
    const link = new Link(lab, panel.context);
    const saver = new Saver(link, documents);
    const executions = new Executions(link, saver);
    new Answers(link, saver, executions);
    new CellTools(
      link,
      saver,
      executions,
      () => tracker.filter((view) => view.context === panel.context),
    );
    showUndos(link, saver);
    links.set(panel.context, link);
    return link;
  };
  const attach = async (panel) => {
    await panel.context.ready;
    if (panel.isDisposed) return;
    const link = links.get(panel.context) ?? connect(panel);
    banners.set(panel, new Banner(lab, app, panel, link, waiting));
    panel.disposed.connect(() => banners.delete(panel));
    noteTyping(panel);
    plainPrompts(panel);
    interruptOnStop(panel);
    offerFixes(lab, panel, link);
    decorateSteps(panel);
    link.start();
  };
  tracker.forEach(attach);
  tracker.widgetAdded.connect((_, panel) => attach(panel));
}
