(() => {
  "use strict";

  const REFRESH_MS = 3000;
  const PATIENCE_MS = 30000;
  const page = document.getElementById("cache");
  const confirmation = document.getElementById("cache-confirm");
  const formDialog = document.getElementById("cache-form");
  let latestRefresh = 0;

  // Nodes of one kind stand for each other. Text belongs to the element that follows it.
  function kindOf(node) {
    if (node.tagName) return `${node.tagName} ${node.id} ${node.dataset.key}`;
    return `text before ${node.nextElementSibling && kindOf(node.nextElementSibling)}`;
  }

  // Rows must not move under the pointer, a selection or a question about them. The rest of the page goes on.
  function isHeld(node) {
    const selection = getSelection();
    return node.nodeName === "TBODY" && (confirmation?.open || node.querySelector(".cache-action:hover, .cache-prompt:hover")
      || (!selection.isCollapsed && selection.containsNode(node, true)));
  }

  // Makes `node` equal to `fresh` in place, so that focus, scrolling and typed text stay.
  function patch(node, fresh, force) {
    if (node.isEqualNode(fresh) || (!force && isHeld(node))) return;
    if (node.nodeType !== Node.ELEMENT_NODE) {
      node.data = fresh.data;
      return;
    }
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) node.setAttribute(name, value);

    const spare = [...node.childNodes];
    const pairs = [...fresh.childNodes].map((wanted) => {
      const index = spare.findIndex((child) => kindOf(child) === kindOf(wanted));
      return [index < 0 ? wanted : spare.splice(index, 1)[0], wanted];
    });
    // A dropped match has left the server with its entry. Its row stays, to show that.
    for (const child of spare) if (!child.classList?.contains("cache-dropped")) child.remove();
    let next = node.firstChild;
    for (const [child, wanted] of pairs) {
      while (spare.includes(next)) next = next.nextSibling;
      if (child === next) next = next.nextSibling;
      else node.insertBefore(child, next);
      patch(child, wanted, force);
    }
  }

  // Says why the figures are old, until a refresh works again.
  function warn(text) {
    const warning = document.getElementById("cache-warning");
    if (warning.textContent !== text) warning.textContent = text;
  }

  async function refresh({ force = false } = {}) {
    const number = ++latestRefresh;
    const response = await fetch(location.origin + location.pathname + location.search,
      { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
    const html = await response?.text().catch(() => "");
    if (number !== latestRefresh) return;
    const fresh = new DOMParser().parseFromString(html ?? "", "text/html").getElementById("cache");
    if (fresh) {
      const focused = document.activeElement;
      patch(page, fresh, force);
      focused.focus({ preventScroll: true });  // its row may have moved
      warn("");
    } else if (response?.type === "opaqueredirect" || response?.status === 401) {
      warn("Your session has ended, so these figures are old. Reload the page to log in again.");
    } else {
      warn("Flower is not answering, so these figures are old.");
    }
  }

  async function keepRefreshing() {
    if (!document.hidden) await refresh();
    setTimeout(keepRefreshing, REFRESH_MS);
  }

  function toast({ message, entries }) {
    const element = document.createElement("div");
    element.className = `toast toast-body text-bg-${entries === 0 ? "warning" : "success"} border-0`;
    element.setAttribute("role", "status");
    element.textContent = message;
    element.addEventListener("hidden.bs.toast", () => element.remove());
    document.getElementById("toast-container").append(element);
    new bootstrap.Toast(element).show();
  }

  async function post(action, body) {
    const token = document.cookie.match(/(?:^|; )_xsrf=([^;]*)/)?.[1] ?? "";
    const response = await fetch(`${location.origin}${page.dataset.api}/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-XSRFToken": decodeURIComponent(token) },
      body,
    }).catch(() => null);
    if (response?.ok) return response.json();
    // Anything but plain text is a proxy's error page.
    const reason = response?.headers.get("Content-Type")?.startsWith("text/plain") && await response.text();
    throw new Error(reason || "Flower did not confirm this. It is safe to repeat.");
  }

  const mistakeIn = (field, message) => Object.assign(new Error(message), { field });

  // The dialog stays open unless `act` succeeds, with the reason below the field that it concerns.
  // Returns the function that shows such a reason.
  function open(dialog, act) {
    const form = dialog.querySelector("form");
    const problem = dialog.querySelector("[role=alert]");
    function show({ message = "", field } = {}) {
      for (const each of form.elements) {
        each.ariaInvalid = each === field ? "true" : null;
        each.classList.toggle("is-invalid", each === field);
      }
      (field ?? form.querySelector("footer").previousElementSibling).after(problem);
      problem.textContent = message;
      field?.focus();
    }
    show();
    form.onchange = (event) => event.target.name === "what" && show();
    dialog.querySelector("[data-close]").onclick = () => dialog.close();
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (form.ariaBusy) return;
      form.ariaBusy = "true";
      try {
        toast(await act());
        dialog.close();
        refresh({ force: true });
      } catch (error) {
        show(error);
      } finally {
        form.ariaBusy = null;
      }
    };
    dialog.showModal();
    return show;
  }

  function confirmAction(button) {
    const { action, body, question } = button.dataset;  // a refresh may change the button
    document.getElementById("cache-question").textContent = question;
    confirmation.querySelector("[type=submit]").textContent = button.textContent;
    open(confirmation, async () => {
      const reply = await post(action, body);
      if (button.closest("#cache-matches")) {
        button.closest("tr").classList.add("cache-dropped");
        Object.assign(button, { textContent: "Dropped", ariaDisabled: "true" });
      }
      return reply;
    });
  }

  // The text is sent as typed: parsing it would turn 1.0 into 1, which is another key.
  function json(field, empty) {
    const text = field.value.trim() || empty;
    try {
      JSON.parse(text);
      if (text[0] === empty[0]) return text;
    } catch {
      // explained below
    }
    throw mistakeIn(field, `Write this as JSON, with double quotes: ${field.placeholder}`);
  }

  async function invalidateTag(fields, scope) {
    const reply = await post("invalidate", JSON.stringify({ ...scope, tag: fields.tag.value }));
    if (!reply.entries) throw mistakeIn(fields.tag, "No stored entry has this tag. Is it spelt right?");
    return reply;
  }

  function callBody(fields, scope, more) {
    const tenant = scope.all_tenants ? { tenant: fields.tenant.value || undefined } : scope;
    const head = JSON.stringify({ ...tenant, task: fields.task.value, ...more }).slice(0, -1);
    return `${head}, "args": ${json(fields.args, "[]")}, "kwargs": ${json(fields.kwargs, "{}")}}`;
  }

  async function explainCall(fields, scope) {
    const { message } = await post("explain", callBody(fields, scope, { user: fields.user.value || undefined }));
    fields.explanation.value = message;
  }

  async function invalidateCall(fields, scope) {
    const reply = await post("invalidate", callBody(fields, scope));
    if (!reply.found && scope.all_tenants) throw mistakeIn(fields.tenant, reply.message);
    if (!reply.entries) throw mistakeIn(fields.args, "No stored entry answers this call. Are its arguments right?");
    return reply;
  }

  function openForm(button) {
    const scope = JSON.parse(button.dataset.scope);
    const fields = formDialog.querySelector("form").elements;
    const chosen = fields.task.value;
    fields.task.replaceChildren(...JSON.parse(button.dataset.tasks).map((task) => new Option(task, task, false, task === chosen)));
    formDialog.querySelector("#cache-form-tenant").hidden = !scope.all_tenants;
    fields.what.onchange = () => {
      const isCall = fields.what.value === "call";
      fields.tagFields.hidden = fields.tagFields.disabled = isCall;
      fields.callFields.hidden = fields.callFields.disabled = !isCall;
      formDialog.querySelector("bdi").textContent = isCall && scope.all_tenants ? "one tenant" : button.dataset.scopeName;
    };
    fields.what.onchange();
    const show = open(formDialog, () => (fields.what.value === "call" ? invalidateCall : invalidateTag)(fields, scope));
    formDialog.oninput = formDialog.onclose = () => { fields.explanation.value = ""; };
    fields.explain.onclick = () => explainCall(fields, scope).then(() => show(), show);
    fields.user.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();  // which would invalidate the call
      fields.explain.click();
    };
  }

  // A dialog about the page's tenant. It keeps nothing that was typed. `bodyOf` gets its fields.
  function openForTenant(button, id, action, bodyOf) {
    const dialog = document.getElementById(id);
    const form = dialog.querySelector("form");
    const scope = JSON.parse(button.dataset.scope);
    dialog.querySelector("bdi").textContent = button.dataset.scopeName;
    dialog.onclose = () => form.reset();
    open(dialog, () => post(action, JSON.stringify({ ...scope, ...bodyOf(form.elements) })));
    return form.elements;
  }

  function openForget(button) {
    openForTenant(button, "cache-forget", "forget_user", ({ user }) => ({ user: user.value }));
  }

  function openQuota(button) {
    const fields = openForTenant(button, "cache-quota", "quota", ({ max_bytes, max_entries }) => ({
      max_bytes: max_bytes.value.trim() || null,
      max_entries: max_entries.value ? max_entries.valueAsNumber : null,
    }));
    for (const [name, limit] of Object.entries(JSON.parse(button.dataset.limits))) fields[name].value = limit;
  }

  const OPENERS = { "cache-open-form": openForm, "cache-open-forget": openForget, "cache-open-quota": openQuota };
  page.addEventListener("click", (event) => {
    const button = event.target.closest("button:not([aria-disabled])");
    if (button?.dataset.action) confirmAction(button);
    else OPENERS[button?.id]?.(button);
  });
  if (page.dataset.refresh === "1") setTimeout(keepRefreshing, REFRESH_MS);
})();
