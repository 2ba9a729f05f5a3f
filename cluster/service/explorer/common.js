// Requests to the service, and building elements. Text only ever enters the page as text nodes.

export class Refused extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function request(path, { method = "GET", body } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const answer = await fetch(`api/${path}`, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refused(0, "The service does not answer. Check that it is running.");
  });
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({ detail: `The service answered ${answer.status}.` }));
  throw new Refused(answer.status, problem.detail);
}

export const json = async (path, options) => (await request(path, options)).json();

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick) => element("button", { type: "button", onclick }, text);

export const ticked = (container) => [...container.querySelectorAll("input:checked")].map((box) => box.value);

export const checkbox = (value, checked, ...text) =>
  element("label", {}, element("input", { type: "checkbox", value, checked }), ...(text.length ? text : [value]));

export function offer(select, values, text = (value) => value) {
  const chosen = select.value;
  select.replaceChildren(...values.map((value) => element("option", { value }, text(value))));
  if (values.includes(chosen)) select.value = chosen;
}
