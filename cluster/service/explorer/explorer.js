// The controls: whenever they change, both panels ask again.

import { checkbox, element, json, offer, ticked } from "./common.js";
import { Filter, where } from "./filters.js";
import { Panel } from "./panel.js";

const MOST_SHARED_SETS = 8;
const PLACES = ["utterance", "sentence", "position", "time", "char_start", "char_end", "members", "word", "chapter"];
const byId = (id) => document.getElementById(id);
const panels = { encode: new Panel("encode"), decode: new Panel("decode") };
let datasets = [];
let timer;

const models = () => ticked(byId("models"));

// What every chosen model has.
function common(field) {
  const lists = datasets.filter(({ name }) => models().includes(name)).map((dataset) => dataset[field]);
  return (lists[0] ?? []).filter((name) => lists.every((list) => list.includes(name)));
}

// Boxes keep their state as they come and go.
function offerBoxes(container, names, byDefault) {
  container.known ??= new Map();
  for (const box of container.querySelectorAll("input")) container.known.set(box.value, box.checked);
  container.replaceChildren(...names.map((name) => checkbox(name, container.known.get(name) ?? byDefault(name))));
}

function offerChoices() {
  const [features, labels] = [common("features"), common("labels")];
  offerBoxes(byId("features"), features, (name) => features.indexOf(name) < 5);
  const targets = [...new Set([...labels, ...features.filter((name) => !["syntax", "articulation", "morphology"].includes(name))])];
  offerBoxes(byId("targets"), targets.filter((name) => !PLACES.includes(name)), () => false);
  const groups = { auto: "each utterance", speaker: "each speaker", none: "nothing: split by row" };
  offer(byId("group"), Object.keys(groups).filter((name) => name !== "speaker" || labels.includes(name)), (name) => groups[name]);
  byId("add-filter").disabled = !labels.length;
}

function ask() {
  const [names, features, targets] = [models(), ticked(byId("features")), ticked(byId("targets"))];
  const shared = { where: where(byId("filters")), split: { group: byId("group").value } };
  const shares = byId("shares").checked && features.length > 1 && features.length <= MOST_SHARED_SETS;
  if (!names.length) return Object.values(panels).forEach((panel) => panel.say("Pick a model."));
  if (features.length) panels.encode.ask(names, { features, shares, ...shared });
  else panels.encode.say("Tick a feature set to see how much of each layer it explains.");
  if (targets.length) panels.decode.ask(names, { targets, ...shared });
  else panels.decode.say("Tick a target to see how well each layer predicts it.");
}

function askSoon() {
  clearTimeout(timer);
  timer = setTimeout(ask, 300);
}

async function start() {
  try {
    datasets = await json("datasets");
  } catch (error) {
    byId("login").hidden = error.status !== 401;
    const isFirstVisit = error.status === 401 && !sessionStorage.getItem("token");
    Object.assign(byId("fault"), { hidden: isFirstVisit, textContent: error.status === 401 ? "That is not the token." : error.message });
    return;
  }
  [byId("login").hidden, byId("fault").hidden, byId("page").hidden] = [true, true, false];
  byId("overview").textContent = `${datasets.length} dataset${datasets.length === 1 ? "" : "s"} in this store`;
  byId("models").replaceChildren(
    ...datasets.map(({ name, rows, layers, units }) =>
      checkbox(name, false, name, element("small", {}, `${rows.toLocaleString("en")} rows, ${layers.length} layers of ${units} units`)),
    ),
  );
  offerChoices();
  ask();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.token.value.trim());
  start();
};
byId("controls").onsubmit = (event) => (event.preventDefault(), askSoon());
byId("models").onchange = () => (offerChoices(), askSoon());
for (const id of ["features", "shares", "targets", "group"]) byId(id).onchange = askSoon;
byId("add-filter").onclick = () => byId("filters").append(new Filter(models, common("labels"), askSoon).view);
start();
