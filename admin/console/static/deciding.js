// A radiologist's choices: the keys, marking a lesion in the viewer, and the fields of a plan.
import { all, one } from "./dom.js";

/** A plain letter presses the control whose data-key it is. No key signs: that takes a press on its own page. */
export function watchKeys() {
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("textarea, select, input:not([type=radio], [type=checkbox], [type=range])");
    if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const controls = all("[data-key]").filter((each) => each.dataset.key === event.key.toLowerCase() && each.checkVisibility());
    const isUndecided = (radio) => radio.name && !one(`[name="${radio.name}"]:checked`);
    (controls.find(isUndecided) ?? controls.at(-1))?.click();
  });
}

export function watchDecision() {
  const arm = (button) => all("[data-mark]").forEach((each) => each.setAttribute("aria-pressed", each === button));
  const armed = () => one('[data-mark][aria-pressed="true"]');
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-mark]")) arm(target === armed() ? null : target);
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && arm(null));
  document.addEventListener("viewer:point", ({ detail }) => {
    const form = armed()?.form;
    if (!form) return;
    const [x, y] = detail.pixel;
    for (const [name, value] of Object.entries({ ...detail, x, y })) {
      if (form.elements[name]) Object.assign(form.elements[name], { value, disabled: value === null });
    }
    arm(null);
    form.requestSubmit();
  });

  // The place in the queue is in the page's address, which a refreshed region does not always know.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.id !== "decision") return;
    for (const [name, value] of new URLSearchParams(location.search)) formData.set(name, value);
  });

  // A choice outlasts a refresh, but not a new report.
  let chosen = { report: null, ids: [] };
  document.addEventListener("change", () => {
    chosen = { report: one("#decide").dataset.report, ids: all("#decide :checked").map((radio) => radio.id) };
  });
  document.addEventListener("page:refreshed", () => {
    if (chosen.report !== one("#decide").dataset.report) return;
    for (const id of chosen.ids) Object.assign(document.getElementById(id) ?? {}, { checked: true });
  });
}

/** The fields of a follow-up are needed only when one is chosen. */
export function watchPlan(plan) {
  const fields = one("fieldset", plan);
  const update = () => (fields.disabled = one("[value=none]", plan).checked);
  plan.addEventListener("change", update);
  update();
}
