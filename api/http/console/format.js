// Figures as people read them.

/** @param {number} value */
export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
const rounded = (value) => String(Number(value.toPrecision(value < 1000 ? 3 : 4)));

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @param {string} time In UTC, as the server gives it. */
export const instant = (time) => time.replace("T", " ").replace(/Z$/, "");

/** A position for the server. A date or time without a zone is in UTC, as every time here is. @param {string} typed */
export function position(typed) {
  const text = typed.trim();
  const [, day, minute = "00:00", second = ":00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d(?:\.\d+)?)?)?$/.exec(text) ?? [];
  if (day) return `${day}T${minute}${second}Z`;
  return /^\d{1,3}(,\d{3})+$/.test(text) ? text.replaceAll(",", "") : text;
}

/** @param {string} name TENANT/NAMESPACE/NAME */
export const localName = (name) => name.slice(name.lastIndexOf("/") + 1);

/** @param {string} text @param {number} most */
export const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Indents JSON without touching its tokens, so that 12.50 and long integers stay. Other text stays whole. @param {string} text */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ("{[,".includes(token) && token.length === 1) return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}
