// The page of a one-time link. The link's code follows its #, so only a script can give it to the server.
import { one } from "./dom.js";

export async function readLink(form) {
  addEventListener("hashchange", () => location.reload());
  const { code } = form.elements;
  if (!location.hash) return;
  code.value = location.hash.slice(1);
  code.parentElement.hidden = true;
  const { status } = await fetch("/welcome/check", { method: "POST", body: new URLSearchParams({ code: code.value }) });
  form.hidden = status === 403;
  one("#used-link").hidden = !form.hidden;
}
