// Finding, making and wording the page's elements. Text only ever goes in as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a screen reader does not repeat it and a selection survives. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** One paragraph for each line, under the same rule as `setText`. */
export function setLines(target, lines) {
  if (target.textContent !== lines.join("")) target.replaceChildren(...lines.map((line) => element("p", {}, line)));
}

/** Moves only the children that must move, since moving one takes the focus from it. */
export function setChildren(target, children) {
  for (const child of [...target.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (target.children[index] !== child) target.insertBefore(child, target.children[index] ?? null);
  });
}

export const number = (value, maximumFractionDigits = 0) => value.toLocaleString("en", { maximumFractionDigits });

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const seconds = (value, digits = 1) => `${number(value, digits)} s`;

export const percent = (share) => `${number(100 * share)}%`;

export const mebibytes = (bytes) => `${number(bytes / 2 ** 20, 1)} MiB`;
