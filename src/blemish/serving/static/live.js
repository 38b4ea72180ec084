// The operator's page. It shows no verdict, and nothing green, unless the station has just answered.

import { sendCommand, sendRequest } from "./client.js";
import { formatPercent, h, setChildren } from "./dom.js";
import { formatTime, language, messages } from "./messages.js";
import { createBanner, createViewGrid } from "./part-view.js";
import { renderReview } from "./review.js";

const POLL_INTERVAL_MILLISECONDS = 400;
const STALE_MILLISECONDS = 3000;
const PRELOAD_MILLISECONDS = 250; // the longest that a verdict waits for its pictures
const PICTURE_WAIT_MILLISECONDS = 750; // the longest that the next poll waits for them
const MAX_GREEN_AGE_SECONDS = 60;

const alarmPanel = document.querySelector("#alarms");
const resultPanel = document.querySelector("main");
const sections = Object.fromEntries(["counts", "verdicts", "defects", "recipes"].map((name) => [name, h(`section.${name}`)]));
const renderedKeys = new Map();
let answeredPollTime = Date.now(); // the wall clock, which also advances while the device sleeps

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const sumValues = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
const formatYield = (counts) => formatPercent(sumValues(counts) ? counts.ok / sumValues(counts) : null, 1);

// Rebuilds `element` only if `data` has changed, so that a poll does not cancel a touch or scrolling.
function renderIfChanged(element, data, createChildren) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(element) !== key) setChildren(element, createChildren(data));
  renderedKeys.set(element, key);
}

function createCountRow(label, count, verdict) {
  return h("div.row", {}, verdict && h(`i.${verdict}`), label, h("b", {}, count.toLocaleString()));
}

function createConfirmedButton(label, question, path, parameters) {
  return h("button", { onclick: () => confirm(question) && sendCommand("POST", path, parameters) }, label);
}

function createRecipeRows(recipe) {
  return [
    h("div.row", { "data-recipe": recipe.name },
      `${recipe.number} ${recipe.name}`, recipe.drift && h("span.chip.review", {}, messages.drift), h("b")),
    recipe.models.map((model, index) => h("div.row", {},
      h("small", {}, `${recipe.models.length > 1 ? `${messages.view} ${index + 1}` : messages.model} ${model.id}`),
      model.previous && createConfirmedButton(
        messages.rollBack, `${model.file}: ${messages.confirmRollBack}`, "rollback", { recipe: recipe.name, view: index + 1 }))),
  ];
}

const yieldTitle = h("h2");
const countList = h("div.count-list");
setChildren(sections.counts, yieldTitle,
  h("div.row", {}, h("span.yield"), createConfirmedButton(messages.newShift, messages.confirmShift, "shift")), countList);
setChildren(document.querySelector("aside"), sections.counts, sections.recipes, sections.defects, sections.verdicts);

function renderMetrics(state) {
  yieldTitle.textContent = `${messages.yield} ${state.since ? formatTime(state.since) : "–"}`;
  sections.counts.querySelector(".yield").textContent = formatYield(state.verdicts);
  renderIfChanged(countList, state.verdicts,
    (counts) => Object.entries(counts).map(([verdict, count]) => createCountRow(messages[verdict], count, verdict)));
  renderIfChanged(sections.recipes, state.recipes, (recipes) => [h("h2", {}, messages.recipes), recipes.map(createRecipeRows)]);
  for (const row of sections.recipes.querySelectorAll("[data-recipe]")) {
    const counts = state.recipe_verdicts[row.dataset.recipe];
    row.querySelector("b").textContent = `${formatYield(counts)} / ${sumValues(counts).toLocaleString()}`;
  }
  renderIfChanged(sections.verdicts, state.recent,
    (verdicts) => [h("h2", {}, messages.lastVerdicts), h("div.recent", {}, verdicts.map((verdict) => h(`i.${verdict}`)))]);
  renderIfChanged(sections.defects, state.defects, (defects) => [
    h("h2", {}, messages.defects),
    defects.map(([label, count]) => [
      createCountRow(label || messages.unknown, count),
      h("div.bar", { style: { width: formatPercent(count / defects[0][1], 1) } }),
    ]),
  ]);
}

async function renderLastPart(part) {
  if (!part) return renderIfChanged(resultPanel, "waiting", () => h("p", {}, messages.waiting));
  if (renderedKeys.get(resultPanel) === JSON.stringify(part.id)) return;
  const grid = createViewGrid(part);
  const loaded = Promise.allSettled([...grid.querySelectorAll("img")].map((image) => image.decode()));
  await Promise.race([loaded, sleep(PRELOAD_MILLISECONDS)]);
  renderIfChanged(resultPanel, part.id, () => [createBanner(part), grid]);
  await Promise.race([loaded, sleep(PICTURE_WAIT_MILLISECONDS)]);
}

function renderOffline() {
  document.body.classList.add("stale");
  renderIfChanged(alarmPanel, "offline", () => h("p.ng", {}, messages.offline));
  renderIfChanged(resultPanel, "offline", () => []);
}

async function pollStation() {
  const pollTime = Date.now();
  try {
    const state = await sendRequest("GET", "live", {}, STALE_MILLISECONDS);
    if (Date.now() - pollTime > STALE_MILLISECONDS) throw new Error("The response is stale.");
    answeredPollTime = pollTime;
    document.body.classList.toggle("stale", document.hidden);
    resultPanel.classList.toggle("stale", state.status === "fault" || state.last_age_seconds > MAX_GREEN_AGE_SECONDS);
    renderIfChanged(alarmPanel, state.alarms, (alarms) => Object.entries(alarms).map(([name, text]) =>
      h(state.status === "fault" ? "p.ng" : "p.review", {}, [messages.alarms[name], text].filter(Boolean).join("："))));
    renderMetrics(state);
    renderReview(state);
    await renderLastPart(state.last);
  } catch {
    renderOffline();
  }
  setTimeout(pollStation, POLL_INTERVAL_MILLISECONDS);
}

document.documentElement.lang = language;
// A hidden page's timers are suspended, so it is stale until its next answer.
document.addEventListener("visibilitychange", () => {
  document.body.classList.add("stale");
  renderIfChanged(resultPanel, "hidden", () => []);
});
setInterval(() => Date.now() - answeredPollTime > STALE_MILLISECONDS && renderOffline(), 250);
pollStation();
