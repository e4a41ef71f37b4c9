// The page's half of the field in telling.py, which inlines this file without its comment lines.

// deno-lint-ignore no-unused-vars
function connect(form) {
  const view = form.closest(".kx");
  if (!view) return;
  const field = form.querySelector("input");
  // A class of our own would not do: a widget gets it only some time after it is attached.
  const carrier = () => [...view.querySelectorAll(":scope > .widget-text input")].at(-1);
  const sending = () => [...form.querySelectorAll(".kx-sending")];
  // A turn may end while the user types. The notebook's next field then begins with that text.
  const notebook = view.closest(".jp-Notebook") ?? document.body;
  field.value = notebook.kxDraft ?? "";
  field.oninput = () => notebook.kxDraft = field.value;
  const send = (target) => {
    target.value = JSON.stringify(sending().map((each) => [each.dataset.ticket, each.textContent]));
    target.dispatchEvent(new Event("change", { bubbles: true }));
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!carrier() || !field.value.trim()) return;
    const line = form.appendChild(document.createElement("div"));
    line.className = "kx-sending";
    line.textContent = field.value.toWellFormed?.() ?? field.value;
    line.dataset.ticket = crypto.getRandomValues(new Uint32Array(2)).join("-");
    send(carrier());
    field.value = notebook.kxDraft = "";
    field.focus();
  };
  new MutationObserver(() => {
    const confirmed = carrier()?.placeholder.split(" ") ?? [];
    for (const line of sending()) if (confirmed.includes(line.dataset.ticket)) line.remove();
    // The rest may be held back in the carrier before.
    if (sending().length && carrier()) send(carrier());
  }).observe(view, { childList: true });
  form.hidden = false;
}
