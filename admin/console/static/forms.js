// Forms that change something. data-ask asks first. data-in-place sends without leaving the page.
import { fetchPage, showAnswer } from "./live.js";

const DOUBLE_CLICK_MS = 3000;

export function watchForms() {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    if (form.dataset.sent || (form.dataset.ask && !confirm(form.dataset.ask))) return event.preventDefault();
    form.dataset.sent = "yes";
    setTimeout(() => delete form.dataset.sent, DOUBLE_CLICK_MS);
    if (!("inPlace" in form.dataset)) return;
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const page = await fetchPage(form.action, { method: "POST", body });
    if (page) showAnswer(page);
    else document.getElementById("offline").scrollIntoView({ block: "nearest" });
  });
}
