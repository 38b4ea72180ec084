// The review queue, recent parts and search results, and the dialog for one part.

import { sendCommand } from "./client.js";
import { h, setChildren, showToast, takeLatest } from "./dom.js";
import { formatTime, messages, toggleLanguage } from "./messages.js";
import { createBanner, createDecisionNote, createPicture, createViewGrid, describeVerdict } from "./part-view.js";

const OPERATOR_KEY = "blemish-operator";
const MAX_PENDING_COUNT = 99;
const THUMBNAIL_SIDE = 320;
const RECENT_REFRESH_MILLISECONDS = 2000; // each new card costs the station one decoded image
// A touch must not reach a card that has just moved under the finger.
const DECISION_HOLD_MILLISECONDS = 1500;
const MOVE_LOCK_MILLISECONDS = 500;

const partList = document.querySelector("#parts");
const dialog = document.querySelector("dialog");
const operatorInput = h("input.operator", {
  type: "text", maxlength: 100, placeholder: messages.operator, "aria-label": messages.operator,
  value: localStorage.getItem(OPERATOR_KEY), oninput: () => localStorage.setItem(OPERATOR_KEY, operatorInput.value),
});
const searchParts = takeLatest(
  (partId) => sendCommand("GET", "parts", { part_id: partId }),
  (parts) => parts && activeTab === "search" && renderParts(parts));
const searchInput = h("input", {
  type: "search", maxlength: 256, placeholder: messages.search, "aria-label": messages.search,
  oninput: () => selectTab(searchInput.value.trim() ? "search" : "recent"),
});
const tabs = Object.fromEntries(["queue", "recent"].map(
  (name) => [name, h("button.tab", { onclick: () => selectTab(name) }, messages[name])]));
let state;
let activeTab;
let nextRefreshTime = 0;
let cardsById = new Map();

function selectTab(name) {
  activeTab = name;
  for (const [tabName, tab] of Object.entries(tabs)) tab.setAttribute("aria-pressed", tabName === name);
  cardsById = new Map();
  setChildren(partList);
  nextRefreshTime = 0;
  if (name === "search") return searchParts(searchInput.value.trim());
  searchInput.value = "";
  if (state) renderReview(state);
}

async function decidePart(part, verdict, view, label) {
  const operator = operatorInput.value.trim();
  if (!operator) {
    dialog.close();
    operatorInput.focus();
    return showToast(messages.needsOperator, true);
  }
  nextRefreshTime = Infinity;
  const decided = await sendCommand("POST", `parts/${part.id}/decision`, { verdict, operator, view, label });
  nextRefreshTime = performance.now() + DECISION_HOLD_MILLISECONDS;
  dialog.close();
  if (!decided) return;
  if (verdict === "ng" && !decided.views.find((entry) => entry.view === view).has_picture) showToast(messages.noReplay, true);
  if (cardsById.has(part.id)) fillCard(cardsById.get(part.id), decided);
}

function createDecisionButtons(part, view, getLabel = () => null) {
  return h("div.buttons", {},
    h("button.confirm", { onclick: () => decidePart(part, "ng", view, getLabel()) }, messages.confirm),
    h("button.overrule", { onclick: () => decidePart(part, "ok", view) }, messages.overrule));
}

function openPart(part) {
  const canDecide = state?.can_decide && part.verdict !== "error";
  const classSelect = h("select", { "aria-label": messages.foundClass },
    h("option", { value: "" }, messages.foundClass),
    (state?.classes[part.recipe] ?? []).map((name) => h("option", { value: name }, name)));
  const canSelectView = canDecide && part.views.length > 1;
  const renderDialog = (view) => setChildren(dialog,
    createBanner(part),
    createViewGrid(part, view, canSelectView && renderDialog),
    h("footer", {},
      part.decision ? createDecisionNote(part.decision) : h("p", {}, canSelectView && messages.selectView),
      canDecide && [classSelect, createDecisionButtons(part, view, () => classSelect.value)],
      h("button", { onclick: () => dialog.close(), autofocus: true }, messages.close)));
  renderDialog(part.decision?.view ?? part.view);
  dialog.showModal();
}

function fillCard(card, part) {
  const view = part.views.find((entry) => entry.view === part.view);
  card.dataset.state = JSON.stringify(part);
  setChildren(card,
    h("button.open", { onclick: () => openPart(part) },
      createPicture(part, view, THUMBNAIL_SIDE),
      h("span.title", {}, h("b", {}, part.part_id ?? messages.noPartId), h("span.chip", {}, messages[part.verdict])),
      h("small", {}, [formatTime(part.time), part.recipe].filter(Boolean).join(" · "))),
    part.decision ? createDecisionNote(part.decision) : h("p", {}, describeVerdict(part)),
    activeTab === "queue" && !part.decision && createDecisionButtons(part, part.view));
}

// Keeps the elements of unchanged cards, so that a refresh does not cancel a touch.
function renderParts(parts) {
  const previousIds = [...cardsById.keys()];
  cardsById = new Map(parts.map((part) => [part.id, cardsById.get(part.id) ?? h(`article.${part.verdict}`)]));
  for (const part of parts) {
    const card = cardsById.get(part.id);
    if (card.dataset.state !== JSON.stringify(part)) fillCard(card, part);
  }
  const cards = [...cardsById.values()];
  if (!cards.length) return setChildren(partList, h("p", {}, activeTab === "queue" ? messages.emptyQueue : messages.noParts));
  if (previousIds.length && previousIds.every((id, index) => id === parts[index]?.id)) {
    return partList.append(...cards.slice(previousIds.length));
  }
  setChildren(partList, cards);
  if (activeTab === "queue" && previousIds.length) {
    partList.disabled = true;
    setTimeout(() => { partList.disabled = false; }, MOVE_LOCK_MILLISECONDS);
  }
}

export function renderReview(liveState) {
  state = liveState;
  tabs.queue.hidden = operatorInput.hidden = !state.can_decide;
  tabs.queue.dataset.count = state.pending_count > MAX_PENDING_COUNT ? `${MAX_PENDING_COUNT}+` : state.pending_count;
  if (!activeTab) return selectTab(state.can_decide ? "queue" : "recent");
  if (activeTab === "search" || performance.now() < nextRefreshTime) return;
  if (activeTab === "recent") nextRefreshTime = performance.now() + RECENT_REFRESH_MILLISECONDS;
  renderParts(activeTab === "queue" ? state.queue : state.parts);
}

setChildren(document.querySelector("nav"),
  Object.values(tabs), searchInput, operatorInput, h("button", { onclick: toggleLanguage }, messages.otherLanguage));
