// Reads the first rows of a query's result, with every digit of its numbers.

import { pieces } from "./api.js";

const [MOST_ROWS, MOST_CHARACTERS] = [1000, 8_000_000];

export class Numeral {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toJSON() {
    return JSON.rawJSON?.(this.text) ?? Number(this.text);
  }
}

/** @typedef {{columns: {name: string, type: string}[], rows: unknown[][], isCut: boolean}} Result */

/** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
const exactly = (_, value, context) => (typeof value === "number" ? new Numeral(context?.source ?? String(value)) : value);

/** @param {unknown} cell */
export function cellText(cell) {
  if (cell instanceof Numeral) return cell.text;
  return typeof cell === "string" ? cell : JSON.stringify(cell);
}

/** Stops reading at the limit, which cancels the query. @param {Response} answer @returns {Promise<Result>} */
export async function readResult(answer) {
  let [text, depth, rows, lastRowEnd, inString, escaped] = ["", 0, 0, 0, false, false];
  try {
    for await (const piece of pieces(answer)) {
      const before = text.length;
      text += piece;
      for (let index = 0; index < piece.length; index++) {
        const character = piece[index];
        if (escaped) escaped = false;
        else if (inString) [escaped, inString] = [character === "\\", character !== '"'];
        else if (character === '"') inString = true;
        else if (character === "{" || character === "[") {
          // Only a row opens a bracket at this depth.
          const isOneTooMany = character === "[" && depth === 2 && (rows >= MOST_ROWS || lastRowEnd > MOST_CHARACTERS);
          if (isOneTooMany) return { ...JSON.parse(`${text.slice(0, lastRowEnd)}]}`, exactly), isCut: true };
          depth += 1;
        } else if (character === "}" || character === "]") {
          depth -= 1;
          if (character === "]" && depth === 2) [rows, lastRowEnd] = [rows + 1, before + index + 1];
        }
      }
    }
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    const fault = /\n(\{"error".*)\n?$/.exec(text.slice(-100_000));
    throw new Error(fault ? JSON.parse(fault[1]).error.message : "The query failed before its last row.");
  }
  return { ...JSON.parse(text, exactly), isCut: false };
}
