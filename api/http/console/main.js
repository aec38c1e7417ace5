// Picks the page from the address's fragment, and runs the frame around it.

import { isName, token } from "./api.js";
import { clusterPage } from "./cluster.js";
import { fill, h } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { signInPage } from "./sign-in.js";
import { sqlPage } from "./sql.js";
import { subscriptionPage } from "./subscription.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";
import { empty, heading, link, note, problem } from "./widgets.js";

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");
let visit = new AbortController();

function leavePage() {
  visit.abort();
  visit = new AbortController();
  part("#sign-out").hidden = !token.get();
  return visit.signal;
}

/** @param {string[]} names @param {URLSearchParams} query @param {AbortSignal} signal @returns {Promise<Child[]>} */
async function pageFor([section, ...names], query, signal) {
  const [tenant, namespace, name, tab, subscription] = names;
  if (!section) return clusterPage(signal);
  if (names.every(isName)) {
    if (section === "sql") return sqlPage(query.get("query"), signal);
    if (section === "functions" && !name) return jobsPage(`${tenant ?? "public"}/${namespace ?? "default"}`, signal);
    if (["functions", "connectors"].includes(section) && name) return jobPage(section, `${tenant}/${namespace}`, name, signal);
    if (section === "topics" && !name) return topicsPage(tenant, namespace, signal);
    if (section === "topics" && !subscription) return topicPage(`${tenant}/${namespace}/${name}`, tab, signal);
    if (tab === "subscriptions" || (section === "subscriptions" && name && !tab)) return subscriptionPage([section, ...names].join("/"), signal);
  }
  return [heading("No such page"), empty("This address names nothing here.", link("topics", "Go to the topics"))];
}

/** @param {boolean} movesFocus */
async function navigate(movesFocus) {
  const signal = leavePage();
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const names = path.split("/").filter(Boolean);
  const section = `#/${{ subscriptions: "topics", connectors: "functions" }[names[0]] ?? names[0] ?? ""}`;
  for (const it of document.querySelectorAll("header nav a")) it.ariaCurrent = it.getAttribute("href") === section ? "page" : null;
  const slow = setTimeout(() => signal.aborted || fill(main, note("Loading…")), 400);
  const followed = main.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  const page = await pageFor(names, new URLSearchParams(query), signal).catch((error) => [
    problem(error),
    h("p", {}, link("topics", "Go to the topics")),
  ]);
  clearTimeout(slow);
  if (signal.aborted) return;
  fill(main, ...page);
  const again = [...main.querySelectorAll("a")].find((it) => it.ariaCurrent && it.getAttribute("href") === followed);
  if (movesFocus) (again ?? main).focus({ preventScroll: true });
}

/** @param {string} cause */
function askForToken(cause) {
  if (main.querySelector("#token")) return;
  const hadToken = token.get() !== null;
  token.forget();
  leavePage();
  fill(main, signInPage(hadToken ? cause : null, () => navigate(true)));
  part("#token").focus();
}

/** @param {string} theme */
function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  part("#theme").textContent = theme === "dark" ? "Light" : "Dark";
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => applyTheme(localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.addEventListener("change", followTheme);
followTheme();
part("#theme").addEventListener("click", () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  followTheme();
});
part("#skip").addEventListener("click", () => main.focus());
part("#sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  askForToken("");
});
addEventListener("unauthenticated", (event) => askForToken(/** @type {CustomEvent<string>} */ (event).detail));
addEventListener("hashchange", () => navigate(true));
addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement | null} */ (main.querySelector("[aria-keyshortcuts='/']"));
  if (event.key !== "/" || !target || document.activeElement?.matches("input, textarea, select")) return;
  event.preventDefault();
  target.focus();
});

navigate(false);
