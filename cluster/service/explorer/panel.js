// One probe's part of the page: it runs a job for each model, and shows their results together.

import { button, element, json, request } from "./common.js";

const WIDE_FIGURE = 700; // pixels; on a phone, wider ones scroll rather than shrink

const query = (keys, extra = {}) => new URLSearchParams([...keys.map((key) => ["result", key]), ...Object.entries(extra)]);
const blobUrl = async (path) => URL.createObjectURL(await (await request(path)).blob());
const isOpen = (job) => job.state === "queued" || job.state === "running";

export class Panel {
  constructor(probe) {
    this.probe = probe;
    this.status = document.querySelector(`#${probe} .status`);
    this.answer = document.querySelector(`#${probe} .answer`);
    this.run = { jobs: [] };
  }

  // Leaves the current run, and cancels its jobs.
  stop() {
    for (const job of this.run.jobs.filter(isOpen)) request(`jobs/${job.id}`, { method: "DELETE" }).catch(() => {});
    this.run = { jobs: [] };
  }

  // An answer never stays on show beside controls that it does not match.
  say(...content) {
    this.stop();
    this.show([], ...content);
  }

  show(answer, ...status) {
    for (const image of this.answer.querySelectorAll("img")) URL.revokeObjectURL(image.src);
    this.answer.replaceChildren(...answer);
    this.answer.classList.remove("stale");
    this.status.replaceChildren(...status);
  }

  async ask(names, body) {
    const asked = JSON.stringify([names, body]);
    if (asked === this.run.asked) return;
    this.stop();
    const run = Object.assign(this.run, { asked });
    const bar = element("progress", { max: names.length });
    const text = element("span", {}, "Starting…");
    const again = button("Run again", () => this.ask(names, body));
    this.status.replaceChildren(bar, text, button("Cancel", () => this.say("Cancelled.", again)));
    this.answer.classList.add("stale");
    try {
      for (const name of names) {
        const job = await json(`datasets/${encodeURIComponent(name)}/${this.probe}`, { method: "POST", body });
        if (run !== this.run) return void request(`jobs/${job.id}`, { method: "DELETE" });
        run.jobs.push(job);
      }
      for (const [index, name] of names.entries()) {
        while (isOpen(run.jobs[index])) {
          run.jobs[index] = await json(`jobs/${run.jobs[index].id}?wait=0.4`);
          if (run !== this.run) return;
          bar.value = index + run.jobs[index].progress;
          text.textContent = run.jobs[index].state === "queued" ? "Waiting for other jobs…" : `Fitting ${name}…`;
        }
        if (run.jobs[index].state !== "done") throw new Error(`${name}: ${run.jobs[index].error || "cancelled."}`);
      }
      text.textContent = "Drawing…";
      const answer = await this.draw(names, run.jobs.map((job) => job.result));
      if (run === this.run) this.show(answer);
    } catch (error) {
      if (run === this.run) this.say(element("p", { className: "fault", role: "alert" }, error.message), again);
    }
  }

  async draw(names, keys) {
    const summary = await json(`summary?${query(keys)}`);
    const figures = Object.entries(summary.figures).map(([kind, caption]) => this.figure(names, keys, kind, caption));
    const details = (title, open, ...content) => element("details", { open }, element("summary", {}, title), ...content);
    return [
      ...(await Promise.all(figures)),
      ...summary.cautions.map((caution) => element("p", { className: "caution" }, caution)),
      details("Numbers", false, ...summary.tables.flatMap((table) => this.table(keys, table))),
      details("Method", false, ...summary.methods.map((method) => element("p", { className: "methods" }, method))),
      details("The same in Python", true, element("pre", {}, summary.python)),
    ];
  }

  async figure(names, keys, kind, caption) {
    // Each model's UV curves are an image of their own, so that they can wrap.
    const groups = kind === "uv" ? keys.map((key) => [key]) : [keys];
    const images = groups.map(async (group) => {
      const image = element("img", { alt: caption, src: await blobUrl(`figure?${query(group, { kind })}`) });
      await image.decode();
      image.classList.toggle("wide", image.naturalWidth > WIDE_FIGURE);
      return image;
    });
    const save = (format) =>
      download(format.toUpperCase(), `figure?${query(keys, { kind, format })}`, `${this.probe}-${kind}.${format}`);
    const table = `scores${kind === "shares" ? "-feature_set" : ""}`;
    const csv = download("Table (CSV)", `table?${query(keys, { name: table })}`, `${this.probe}-${table}.csv`);
    return element(
      "figure",
      {},
      element("div", { className: "plots" }, ...(await Promise.all(images))),
      element("figcaption", {}, caption),
      element("div", { className: "downloads" }, ...["pdf", "svg", "png"].map(save), csv),
    );
  }

  table(keys, { name, columns, rows }) {
    const shown = (cell) => (typeof cell === "number" && !Number.isInteger(cell) ? cell.toFixed(4) : `${cell ?? ""}`);
    const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, shown(cell))));
    const table = element("table", {}, line("th", columns), ...rows.map((row) => line("td", row)));
    const csv = download(`${name}.csv`, `table?${query(keys, { name })}`, `${this.probe}-${name}.csv`);
    return [element("div", { className: "downloads" }, csv), element("div", { className: "scroll" }, table)];
  }
}

// Through a request of our own, since a plain link could not carry the token.
function download(text, path, name) {
  return button(text, async () => {
    try {
      const href = await blobUrl(path);
      element("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      alert(error.message);
    }
  });
}
