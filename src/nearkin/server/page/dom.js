export const $ = (selector) => document.querySelector(selector);

/** A string among the children becomes text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text, isWrong = false) {
  Object.assign($("#message"), { textContent: text, className: isWrong ? "wrong" : "" });
}

/** Rises with each action and each change of the item. An answer to an earlier turn is of no use. */
export const turn = { number: 0 };
export class Overtaken extends Error {}

/** An event handler that tells what goes wrong. */
export function handler(action) {
  return async (event) => {
    event?.preventDefault();
    turn.number++;
    say("");
    $("main").ariaBusy = "true";
    try {
      await action(event?.target);
    } catch (error) {
      if (!(error instanceof Overtaken)) say(error.message, true);
    } finally {
      $("main").ariaBusy = null;
    }
  };
}
