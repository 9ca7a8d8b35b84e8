// Finding, making and wording the page's elements. Text only ever goes in as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export const number = (value, maximumFractionDigits = 0) => value.toLocaleString("en", { maximumFractionDigits });

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
