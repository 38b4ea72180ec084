// The start view: uploads, the next steps and the project's settings.

import { callApi, enqueueEdit, postEdit, refreshState, state } from "../api.js";
import { createButton, createCard, createHint, createSelect, createTable, renderOnChange } from "../components.js";
import { h, setChildren } from "../dom.js";
import { createDropZone, createFilePicker } from "../file-input.js";
import { t, translateLibraryMessage } from "../messages.js";

const UPLOAD_CONCURRENCY = 4;
// Module-level, because an upload continues while another view is mounted.
const uploadList = h("div.uploads");

async function uploadFiles(files, labelled) {
  if (!files.length) return;
  const batchPath = `uploads/${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0")}`;
  const controller = new AbortController();
  const progressBar = h("progress", { max: files.length, value: 0 });
  const row = h("div.row", {}, t("start.uploading", { count: files.length }), progressBar, createButton(t("cancel"), () => controller.abort()));
  const pendingFiles = files.values(); // one iterator for all workers
  const runWorker = async () => {
    for (const [path, file] of pendingFiles) {
      await callApi(`${batchPath}?path=${encodeURIComponent(path)}`, file, "PUT", controller.signal);
      progressBar.value += 1;
    }
  };
  uploadList.append(row);
  try {
    await Promise.all(Array.from({ length: UPLOAD_CONCURRENCY }, runWorker));
    await callApi(`${batchPath}?labelled=${labelled}`, {});
  } catch (error) {
    controller.abort();
    await callApi(batchPath, undefined, "DELETE");
    throw error;
  } finally {
    row.remove();
    refreshState();
  }
}

function createSkippedList({ skipped, skipped_count: count }) {
  return count > 0 && [h("p.danger", {}, t("start.skipped", { count })), h("div.skipped", {}, skipped.map(([name, reason]) => createHint(`${name}: ${translateLibraryMessage(reason)}`)))];
}

function createImportPreview(preview) {
  const path = `uploads/${preview.batch}`;
  const overwriteCheckbox = h("input", { type: "checkbox" });
  const confirmImport = (labelled) => postEdit(`${path}/import?labelled=${labelled}&overwrite=${overwriteCheckbox.checked}`);
  const cancelImport = () => callApi(path, undefined, "DELETE").then(refreshState);
  const classNames = [...new Set([...Object.keys(preview.class_counts), ...preview.new_classes])];
  const rows = classNames.map((name) => [name, preview.class_counts[name] ?? t("start.boxesOnly"), t(preview.new_classes.includes(name) ? "start.newClass" : "start.existingClass")]);
  const hasChanges = preview.new_count + preview.labelled_count + preview.kept_count > 0;
  return h(
    "section.card.import-preview",
    {},
    h("h2", {}, t("start.preview", preview)),
    h(hasChanges ? "p" : "p.danger", {}, t(hasChanges ? "start.counts" : "start.nothing", preview)),
    rows.length > 0 && createTable([t("class"), t("ship.images"), ""], rows),
    preview.relabelled_count > 0 && h("p.danger", {}, t("start.relabelled", preview)),
    preview.kept_count > 0 && [h("p", {}, t("start.kept", preview)), h("label.row", {}, overwriteCheckbox, t("start.overwrite"))],
    createSkippedList(preview),
    h(
      "div.row.wrap",
      {},
      hasChanges && createButton(t("start.import"), () => confirmImport(true), ".primary"),
      preview.new_count > 0 && rows.length > 0 && createButton(t("start.importUnlabelled"), () => confirmImport(false)),
      createButton(t("cancel"), cancelImport),
    ),
  );
}

export function mountStart(root) {
  const labelledCheckbox = h("input", { type: "checkbox", checked: true });
  const handleFiles = (files) => uploadFiles(files, labelledCheckbox.checked);
  const importSummary = h("div.import-summary");
  const stepList = h("ol.steps");
  const settingsForm = h("div.settings");
  const dropZone = createDropZone(
    handleFiles,
    h("h2", {}, t("start.drop")),
    createHint(t("start.formats")),
    h("div.row", {}, createFilePicker(t("start.files"), handleFiles, { multiple: true }, ".primary"), createFilePicker(t("start.folder"), handleFiles, { webkitdirectory: true })),
    h("label.row.hint", {}, labelledCheckbox, t("start.labelled")),
    uploadList,
    importSummary,
  );
  const previewList = h("div.column");
  setChildren(root, h("div.column.imports", {}, previewList, dropZone), h("aside", {}, createCard(t("start.next"), stepList), createCard(t("settings"), settingsForm)));

  const renderImports = renderOnChange(([previews, imported]) => {
    previewList.hidden = !previews.length;
    setChildren(previewList, previews.map(createImportPreview));
    setChildren(importSummary, imported && [h("p.success", {}, t("start.imported", imported)), createSkippedList(imported)]);
  });

  const renderSteps = renderOnChange((nextIndex) =>
    setChildren(
      stepList,
      ["start", "label", "trust", "ship"].map((viewName, index) =>
        h(index < nextIndex ? "li.done" : index === nextIndex ? "li.next" : "li", {}, h("a", { href: `#${viewName}` }, t(`go.${viewName}`)), createHint(t(`step.${viewName}`))),
      ),
    ),
  );

  const getSettings = () => [state.classes.map(({ name }) => name), state.good, state.preset];
  const saveSettings = (settings) => enqueueEdit(() => postEdit("settings", settings)).finally(() => renderSettings(getSettings(), true));
  const renderSettings = renderOnChange(([classNames, good, preset]) => {
    const classOptions = [["", t("settings.byName")], ...classNames.map((name) => [name, name])];
    const presetOptions = ["accurate", "fast"].map((name) => [name, t(`preset.${name}`)]);
    setChildren(
      settingsForm,
      h("label", {}, t("settings.good"), createSelect(classOptions, good ?? "", (name) => saveSettings({ good: name || null }))),
      h("label", {}, t("settings.preset"), createSelect(presetOptions, preset, (name) => saveSettings({ preset: name }))),
    );
  });

  return {
    update() {
      renderImports([state.pending_imports, state.imported]);
      renderSteps(!state.images ? 0 : !state.model ? 1 : 2);
      renderSettings(getSettings());
    },
  };
}
