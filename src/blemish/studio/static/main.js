// The application shell: routing, the status bar, the error banner and keyboard shortcuts.

import { callApi, enqueueEdit, getStepContext, pollState, postEdit, refreshState, state, stateEvents } from "./api.js";
import { createButton, createSelect } from "./components.js";
import { h, isTyping, setChildren, showToast, svg } from "./dom.js";
import { describeStep, LANGUAGES, language, setLanguage, t, translateError, translateLibraryMessage } from "./messages.js";
import { mountEditor } from "./views/editor.js";
import { mountGallery } from "./views/gallery.js";
import { mountHistory } from "./views/history.js";
import { mountLabel } from "./views/label.js";
import { mountLookAlikes } from "./views/look-alikes.js";
import { mountSetup } from "./views/setup.js";
import { mountShip } from "./views/ship.js";
import { mountStart } from "./views/start.js";
import { mountTrust } from "./views/trust.js";

// Each takes a root element and the route parameter. It returns `update(previousState)`, and optionally
// `handleKey(event)`, `handleUndo(context)`, `handleRedo(context)`, and `undoDraft()`, which resolves to whether
// it reverted an unsaved edit.
const VIEWS = { start: mountStart, label: mountLabel, gallery: mountGallery, lookAlikes: mountLookAlikes, trust: mountTrust, setup: mountSetup, ship: mountShip, history: mountHistory, editor: mountEditor };
const ICON_PATHS = {
  start: "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5",
  label: "M3 4h8l10 10-7 7L3 11zM7.5 8h.01",
  gallery: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  lookAlikes: "M9 6a6 6 0 100 12A6 6 0 009 6zM15 6a6 6 0 100 12 6 6 0 000-12z",
  setup: "M3 17L17 3l4 4L7 21zM7 13l2 2M10 10l2 2M13 7l2 2",
  trust: "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6zM9 12l2 2 4-4",
  ship: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  history: "M4 12a8 8 0 103-6.2L4 8.5M4 4v4.5h4.5M12 8v4l3 2",
};
let activeView;

const controlJobs = (action) => callApi(`jobs/${action}`, {}).then(refreshState);
const announceStep = (key, step) => showToast(t(key, { action: describeStep(step), count: step.image_count }));
const undo = () =>
  enqueueEdit(async () => {
    if (await activeView.undoDraft?.()) return;
    const step = await postEdit("undo");
    announceStep("undone", step);
    activeView.handleUndo?.(getStepContext(step));
  });
const redo = () =>
  enqueueEdit(async () => {
    const step = await postEdit("redo");
    announceStep("redone", step);
    activeView.handleRedo?.(getStepContext(step));
  });

const projectName = h("h1");
const imageCounts = h("span.hint");
const jobText = h("span");
const progressBar = h("progress");
const cancelButton = createButton(t("cancel"), () => controlJobs("cancel"), ".text-button");
const resumeButton = createButton(t("resume"), () => controlJobs("resume"), ".text-button");
const undoButton = createButton(t("undo"), undo);
const redoButton = createButton(t("redo"), redo);
setChildren(
  document.getElementById("status"),
  projectName,
  imageCounts,
  h("div.job-status", {}, jobText, progressBar, cancelButton, resumeButton),
  undoButton,
  redoButton,
);

const listErrors = ({ offline, errors }) => (offline ? [t("offline")] : (errors ?? []).map(translateError));

function renderStatus(previous = {}) {
  const { job } = state;
  projectName.textContent = projectName.title = state.name;
  undoButton.title = state.undo ? t("undo.title", { action: describeStep(state.undo) }) : "";
  redoButton.title = state.redo ? t("redo.title", { action: describeStep(state.redo) }) : "";
  undoButton.disabled = !state.undo;
  redoButton.disabled = !state.redo;
  imageCounts.textContent = t("counts", state);
  progressBar.hidden = cancelButton.hidden = !job;
  resumeButton.hidden = !state.paused;
  const isCurrent = state.model && state.current;
  jobText.textContent = job ? t(`job.${job.kind}`) : state.paused ? t("paused") : isCurrent ? t("upToDate") : "";
  jobText.title = job ? translateLibraryMessage(job.phase) : "";
  if (job?.total && job.completed < job.total) progressBar.value = job.completed / job.total;
  else progressBar.removeAttribute("value");
  const errors = listErrors(state);
  if (String(errors) === String(listErrors(previous))) return;
  const dismissButton = !state.offline && createButton(t("dismiss"), () => controlJobs("dismiss"), ".text-button");
  setChildren(document.getElementById("errors"), errors.length > 0 && [h("p", {}, errors.join("\n")), dismissButton]);
}

function navigate() {
  const [requestedView, parameter] = location.hash.slice(1).split("/");
  const defaultView = state.images ? "label" : "start";
  const viewName = Object.hasOwn(VIEWS, requestedView) ? requestedView : defaultView;
  history.replaceState(null, "", viewName === requestedView ? location.hash : `#${viewName}`);
  setChildren(
    document.getElementById("navigation"),
    h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), h("span", {}, "Blemish")),
    Object.entries(ICON_PATHS).map(([name, d]) =>
      h("a", { href: `#${name}`, "aria-current": name === viewName && "page" }, svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d })), h("span", {}, t(`nav.${name}`))),
    ),
    createSelect(Object.entries(LANGUAGES), language, setLanguage, t("language")),
  );
  const root = h(`div.${viewName}`);
  setChildren(document.getElementById("view"), root);
  activeView = VIEWS[viewName](root, parameter);
  activeView.update({});
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") showToast(event.reason.message, true);
});
addEventListener("keydown", (event) => {
  if (isTyping(event) || event.altKey || event.defaultPrevented || document.querySelector("dialog[open]")) return;
  if (event.repeat) return void (event.key === "Enter" && event.preventDefault());
  const key = event.key.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey;
  if (key === "z") (event.shiftKey ? redo : undo)();
  else if (key === "y" && hasModifier) redo();
  else if (!hasModifier) activeView.handleKey?.(event);
});
// A clicked button would keep the focus, so that Enter repeated its action. `detail` is 0 for a key press.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), { capture: true });
// By default, the browser navigates to a file that is dropped outside a drop zone.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

await pollState();
renderStatus();
navigate();
addEventListener("hashchange", navigate);
stateEvents.addEventListener("change", ({ detail: previous }) => {
  renderStatus(previous);
  activeView.update(previous);
});
