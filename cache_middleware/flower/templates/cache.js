(() => {
  "use strict";

  const REFRESH_MS = 3000;
  const page = document.getElementById("cache");
  const confirmation = document.getElementById("cache-confirm");
  const formDialog = document.getElementById("cache-form");
  let latestRefresh = 0;

  // Rows must not move under the pointer, a selection or a half-typed search.
  function isInUse() {
    return document.hidden || document.querySelector("dialog[open]") || !getSelection().isCollapsed
      || page.querySelector("input:focus, :focus-visible, .cache-action:hover, .cache-prompt:hover");
  }

  function setStatus(text) {
    const status = document.getElementById("cache-status");
    if (status) status.textContent = text;
  }

  async function refresh({ force = false } = {}) {
    const number = ++latestRefresh;
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      const html = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = [...html.getElementById("cache").childNodes];
      if (number !== latestRefresh || (!force && isInUse())) return;
      const offsets = [...page.querySelectorAll(".table-responsive")].map((box) => [box.scrollLeft, box.scrollTop]);
      page.replaceChildren(...fresh);
      page.querySelectorAll(".table-responsive").forEach((box, index) => box.scrollTo(...(offsets[index] ?? [0, 0])));
    } catch {
      setStatus("Flower is not answering");
    }
  }

  async function keepRefreshing() {
    if (isInUse()) setStatus("Paused while you work");
    else await refresh();
    setTimeout(keepRefreshing, REFRESH_MS);
  }

  function toast(message) {
    const element = document.createElement("div");
    element.className = "toast toast-body text-bg-success border-0";
    element.setAttribute("role", "status");
    element.textContent = message;
    element.addEventListener("hidden.bs.toast", () => element.remove());
    document.getElementById("toast-container").append(element);
    new bootstrap.Toast(element).show();
  }

  // The dialog stays open, with the reason, unless the action is done.
  function open(dialog, action, makeBody) {
    const problem = dialog.querySelector("[role=alert]");
    const submit = dialog.querySelector("[type=submit]");
    problem.textContent = "";
    dialog.querySelector("[data-close]").onclick = () => dialog.close();
    dialog.querySelector("form").onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = true;
      try {
        const token = document.cookie.match(/(?:^|; )_xsrf=([^;]*)/)?.[1] ?? "";
        const response = await fetch(`${location.origin}${page.dataset.api}/${action}`, {
          method: "POST",
          headers: { "Content-Type": "application/json", "X-XSRFToken": decodeURIComponent(token) },
          body: makeBody(),
        });
        if (!response.ok) throw new Error(await response.text() || response.statusText);
        toast((await response.json()).message);
        dialog.close();
        await refresh({ force: true });
      } catch (error) {
        problem.textContent = error.message;
      } finally {
        submit.disabled = false;
      }
    };
    dialog.showModal();
  }

  function confirmAction(button) {
    document.getElementById("cache-question").textContent = button.dataset.question;
    confirmation.querySelector("[type=submit]").textContent = button.textContent;
    open(confirmation, button.dataset.action, () => button.dataset.body);
  }

  // Arguments are sent as typed: parsing them here would turn 1.0 into 1, which is another key.
  function callBody(fields, scope) {
    const tenant = scope.all_tenants ? { tenant: fields.tenant.value || undefined } : scope;
    const head = JSON.stringify({ ...tenant, task: fields.task.value }).slice(0, -1);
    const [args, kwargs] = [fields.args.value.trim() || "[]", fields.kwargs.value.trim() || "{}"];
    for (const text of [args, kwargs]) JSON.parse(text);
    return `${head}, "args": ${args}, "kwargs": ${kwargs}}`;
  }

  function openForm(button) {
    const scope = JSON.parse(button.dataset.scope);
    const fields = formDialog.querySelector("form").elements;
    formDialog.querySelector("#cache-form-tenant").hidden = !scope.all_tenants;
    fields.what.onchange = () => {
      const isCall = fields.what.value === "call";
      fields.tagFields.hidden = fields.tagFields.disabled = isCall;
      fields.callFields.hidden = fields.callFields.disabled = !isCall;
      formDialog.querySelector("bdi").textContent = isCall && scope.all_tenants ? "one tenant" : button.dataset.scopeName;
    };
    fields.what.onchange();
    open(formDialog, "invalidate", () => fields.what.value === "call"
      ? callBody(fields, scope) : JSON.stringify({ ...scope, tag: fields.tag.value }));
  }

  page.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button?.dataset.action) confirmAction(button);
    if (button?.dataset.scope) openForm(button);
  });
  if (page.dataset.refresh === "1") setTimeout(keepRefreshing, REFRESH_MS);
})();
