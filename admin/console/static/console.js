// The server renders every page. These modules add what needs a script.
import { all } from "./dom.js";
import { watchCopyButtons } from "./copy.js";
import { watchDecision, watchKeys, watchPlan } from "./deciding.js";
import { watchForms } from "./forms.js";
import { keepLive } from "./live.js";
import { tune } from "./tuner.js";
import { readLink } from "./welcome.js";

const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done"); // A reload must not repeat the notice.
  history.replaceState(null, "", address);
}
watchForms();
watchCopyButtons();
watchKeys();
all("#decide").forEach(watchDecision);
all("[data-plan]").forEach(watchPlan);
all("#mode").forEach(keepLive);
all("#tuner").forEach(tune);
all("#welcome").forEach(readLink);
