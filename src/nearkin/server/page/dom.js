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

/** An event handler that runs one at a time, and tells what goes wrong. */
export function handler(action) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    say("");
    $("main").ariaBusy = "true";
    try {
      await action(event?.target);
    } catch (error) {
      say(error.message, true);
    } finally {
      busy = false;
      $("main").ariaBusy = null;
    }
  };
}
