// The page's half of the field in telling.py, which inlines this file without its comment lines.

// deno-lint-ignore no-unused-vars
function connect(form) {
  const view = form.closest(".kx");
  if (!view) return;
  const field = form.querySelector("input");
  const carrier = () => [...view.querySelectorAll(".kx-carrier input")].at(-1);
  const sending = () => [...form.querySelectorAll(".kx-sending")];
  // A turn may end while the user types. The notebook's next field then begins with that text.
  const notebook = view.closest(".jp-Notebook") ?? document.body;
  field.value = notebook.kxDraft ?? "";
  field.oninput = () => notebook.kxDraft = field.value;
  form.onsubmit = (event) => {
    event.preventDefault();
    const target = carrier();
    if (!target || !field.value.trim()) return;
    const line = form.appendChild(document.createElement("div"));
    line.className = "kx-sending";
    line.textContent = field.value.toWellFormed?.() ?? field.value;
    line.dataset.ticket = crypto.getRandomValues(new Uint32Array(2)).join("-");
    target.value = JSON.stringify(sending().map((each) => [each.dataset.ticket, each.textContent]));
    target.dispatchEvent(new Event("change", { bubbles: true }));
    field.value = notebook.kxDraft = "";
    field.focus();
  };
  new MutationObserver(() => {
    const confirmed = carrier()?.placeholder.split(" ") ?? [];
    for (const line of sending()) if (confirmed.includes(line.dataset.ticket)) line.remove();
  }).observe(view, { childList: true });
  form.hidden = false;
}
