import { ask, token } from "./api.js";
import { h } from "./dom.js";
import { field, form, heading, note, problem, submit } from "./widgets.js";

/** @param {string | null} cause Why the last token was given up. @param {() => unknown} proceed */
export function signInPage(cause, proceed) {
  const input = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const earlier = cause ? problem(cause) : null;
  async function signIn() {
    earlier?.remove();
    const typed = input.value.trim().replace(/^Bearer\s+/i, "");
    if (!/^[!-~]+$/.test(typed)) throw new Error("A token is one word of letters, digits and dots.");
    token.set(typed);
    await ask("tenants").catch((error) => {
      token.forget();
      throw error;
    });
    proceed();
    return undefined;
  }
  return h(
    "div",
    { class: "card narrow" },
    heading("Sign in"),
    earlier,
    form(signIn, h("div", { class: "row" }, field("Token", input, true), submit("Sign in"))),
    note("It is kept until this tab is closed. Ask an admin for one, or make one from the server's secret:"),
    h("pre", {}, "esker token create --auth-secret-file FILE --subject NAME --admin"),
  );
}
