// One condition on a row label: some values, all but some, or a range.

import { button, checkbox, element, json, offer, ticked } from "./common.js";

const MOST_BOXES = 60;

export class Filter {
  constructor(datasets, labels, onChange) {
    this.datasets = datasets;
    this.label = element("select", { ariaLabel: "Label", onchange: () => this.showValues().then(onChange) });
    this.kind = element("select", { ariaLabel: "Condition", onchange: () => this.showValues().then(onChange) });
    this.values = element("div", { className: "values", onchange: onChange });
    const remove = button("×", () => (this.view.remove(), onChange()));
    remove.ariaLabel = "Remove this filter";
    this.view = element("div", { className: "filter" }, this.label, this.kind, remove, this.values);
    this.view.filter = this;
    offer(this.label, labels);
    offer(this.kind, ["in", "not", "range"], (kind) => ({ in: "is", not: "is not", range: "between" })[kind]);
    if (labels.includes("speaker")) this.label.value = "speaker";
    this.showValues();
  }

  async showValues() {
    const [label, [name]] = [this.label.value, this.datasets()];
    const kept = label === this.shown ? ticked(this.values) : [];
    this.shown = label;
    this.values.replaceChildren();
    const found = await json(`datasets/${encodeURIComponent(name)}/labels/${encodeURIComponent(label)}`).catch(
      () => ({ counts: {}, distinct: Infinity }),
    );
    if (label !== this.label.value) return;
    if (found.range) this.kind.value = "range";
    const values = Object.keys(found.counts);
    if (this.kind.value === "range") {
      const end = (placeholder, ariaLabel) => element("input", { type: "number", step: "any", placeholder, ariaLabel });
      const [least, most] = found.range?.map((bound) => +bound.toFixed(3)) ?? ["from", "to"];
      this.values.replaceChildren(end(least, "From"), " ", end(most, "To"));
    } else if (found.distinct <= MOST_BOXES) {
      const boxes = values.map((value) => checkbox(value, kept.includes(value)));
      this.values.replaceChildren(element("div", { className: "chips" }, ...boxes));
    } else {
      const placeholder = `${values.slice(0, 3).join(", ")}, …`;
      this.values.replaceChildren(element("input", { type: "text", placeholder, ariaLabel: "Values, with commas" }));
    }
  }

  // Its part of a request's `where`; empty until it has a value.
  condition() {
    const typed = [...this.values.querySelectorAll("input:not([type=checkbox])")].map((input) => input.value);
    if (this.kind.value === "range") {
      const [min, max] = typed;
      return { ...(min && { min: +min }), ...(max && { max: +max }) };
    }
    const listed = typed.flatMap((text) => text.split(",")).map((value) => value.trim()).filter(Boolean);
    const values = [...ticked(this.values), ...listed];
    return values.length ? { [this.kind.value]: values } : {};
  }
}

// Rows must meet every filter, also when several are on one label.
export function where(container) {
  const merged = new Map();
  for (const { filter } of container.children) {
    for (const [part, value] of Object.entries(filter.condition())) {
      const condition = merged.get(filter.label.value) ?? {};
      const before = condition[part] ?? value;
      const both = {
        in: () => before.filter((each) => value.includes(each)),
        not: () => [...new Set([...before, ...value])],
        min: () => Math.max(before, value),
        max: () => Math.min(before, value),
      };
      merged.set(filter.label.value, { ...condition, [part]: both[part]() });
    }
  }
  return Object.fromEntries(merged);
}
