// Requests to the server that served this page. The token lasts as long as the tab.

export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {...number} statuses */
export const isRefusal = (error, ...statuses) => error instanceof Refusal && statuses.includes(error.status);

/** @typedef {{signal?: AbortSignal, query?: Record<string, string | number | null | undefined>, method?: string, body?: string, accept?: string}} Options */

/** @param {string} path Below /v1. @param {Options} options A body makes it a POST, unless they say otherwise. */
export async function send(path, { signal, query = {}, body, method = body === undefined ? "GET" : "POST", accept = "application/json" } = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]]));
  const headers = new Headers({ accept });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  if (body !== undefined) headers.set("content-type", "application/json");
  const url = `v1/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
  const answer = await fetch(url, { method, headers, body, signal, cache: "no-store" }).catch((error) => {
    const doubt = method !== "GET" ? " It may have carried out the request." : "";
    throw signal?.aborted ? error : new Refusal(0, `The server does not answer.${doubt}`);
  });
  if (answer.ok) return answer;
  const message = await answer.json().then((it) => it.error.message).catch(() => `HTTP status ${answer.status}`);
  if (answer.status === 401) dispatchEvent(new CustomEvent("unauthenticated", { detail: message }));
  throw new Refusal(answer.status, message);
}

/** @param {string} path @param {Options} [options] @returns {Promise<any>} */
export const ask = async (path, options) => (await send(path, options)).json();

/**
 * For `catch`: null in place of these refusals.
 * @param {...number} statuses @returns {(error: unknown) => null}
 */
export const unless = (...statuses) => (error) => {
  if (isRefusal(error, ...statuses)) return null;
  throw error;
};

/** A streamed answer's text, piece by piece. @param {Response} answer */
export async function* pieces(answer) {
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  if (!reader) return;
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) yield piece.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @param {string} text */
export const isName = (text) => /^[\w.=:-]{1,249}$/.test(text) && text !== "." && text !== "..";
