// Inspecting an uploaded image, comparing model versions, and downloading one.

import { callApi, postEdit, refreshState, state } from "../api.js";
import { createButton, createCard, createHeatMap, createHint, createModelPlaceholder, createNeighborList, createShape, createVerdict, renderOnChange, toShape } from "../components.js";
import { formatPercent, h, setChildren, svg, takeLatest } from "../dom.js";
import { createDropZone, createFilePicker } from "../file-input.js";
import { language, t } from "../messages.js";

const RATE_NAMES = ["pass_rate", "review_rate", "reject_rate", "escape_rate"];

const getVersionUrl = ({ number }, format = "blemish") => `api/versions/${number}/file?format=${format}`;
const startDownload = (href) => h("a", { href, download: true }).click();

// `button` is marked as busy during the export, which takes seconds.
async function downloadOnnx(button, getVersion) {
  button.classList.add("busy");
  try {
    const version = await getVersion();
    await callApi(`versions/${version.number}/onnx`, {});
    startDownload(getVersionUrl(version, "onnx"));
  } finally {
    button.classList.remove("busy");
  }
}

// `number` is null for the current model.
function createInspection({ number, result, preview }) {
  return h(
    "div",
    {},
    h("h3", {}, number ? t("ship.version", { number }) : t("ship.current")),
    preview &&
      svg(
        "svg",
        { class: "result", viewBox: `0 0 ${result.size.join(" ")}` },
        svg("image", { href: preview, width: result.size[0], height: result.size[1], preserveAspectRatio: "none" }),
        createHeatMap(result),
        result.findings.map((finding) => createShape(toShape(finding), { class: "finding" })),
      ),
    createVerdict(result),
  );
}

export function mountShip(root) {
  let imageFile;
  const comparedVersions = new Set();
  const inspections = h("div.inspections");
  const versionList = h("div.scroll");
  const detectorPanel = h("div");
  const minutesInput = h("input", { type: "number", min: 0.2, max: 600, step: "any", value: 5 });
  const trainDetector = () => minutesInput.reportValidity() && callApi(`detector?minutes=${minutesInput.value}`, {}).then(refreshState);
  const downloadModel = async () => startDownload(getVersionUrl(await saveVersion()));
  const saveButtons = [createButton(t("ship.download"), downloadModel, ".primary"), createButton(t("ship.keep"), saveVersion), createButton(t("ship.onnx"), ({ currentTarget }) => downloadOnnx(currentTarget, saveVersion))];
  const modelId = h("code");
  const dropZone = createDropZone(handleFiles, h("div.row", {}, createHint(t("ship.drop")), createFilePicker(t("ship.choose"), handleFiles, {})));
  const panels = [
    createCard(t("ship.try"), dropZone, inspections),
    h("div.column", {}, createCard([t("ship.model"), " ", modelId], createHint(t("ship.modelText")), h("div.row.wrap", {}, saveButtons), detectorPanel), createCard(t("ship.versions"), versionList)),
  ];

  function handleFiles(files) {
    if (!files.length) return;
    imageFile = files[0][1];
    inspectImage();
  }

  async function saveVersion() {
    const version = await callApi("versions", {});
    loadVersions();
    return version;
  }

  function toggleComparison(number) {
    if (!comparedVersions.delete(number)) comparedVersions.add(number);
    if (imageFile) inspectImage();
  }

  function createVersionRow(version) {
    const { summary, number } = version;
    const time = new Date(version.time).toLocaleString(language, { dateStyle: "short", timeStyle: "short" });
    const createFigure = (title, value) => h("div", {}, h("small", {}, title), h("b", {}, formatPercent(value, 1)));
    const removeVersion = async () => (await postEdit(`versions/${number}/remove`)) !== false && comparedVersions.delete(number);
    const imageCount = Object.values(summary.classes).reduce((a, b) => a + b);
    return h(
      "div.version",
      {},
      h(
        "div.row.wrap",
        {},
        h("b", {}, t("ship.version", { number })),
        h("code", {}, version.model),
        version.model === state.model && h("b.good-mark", {}, t("ship.isCurrent")),
        h("small", {}, t("ship.versionText", { time, count: imageCount, method: summary.method.startsWith("detector") ? t("ship.detectorMethod") : summary.method })),
      ),
      h(
        "div.figures",
        {},
        summary.map50 == null ? createFigure(t("trust.accuracy"), summary.named_right) : createFigure("mAP50", summary.map50),
        summary.rates && RATE_NAMES.map((name) => createFigure(t(`trust.${name}`), summary.rates[name].value)),
      ),
      h(
        "div.row.wrap",
        {},
        h("label.row", {}, h("input", { type: "checkbox", checked: comparedVersions.has(number), onchange: () => toggleComparison(number) }), t("ship.compare")),
        h("a.button.text-button", { href: getVersionUrl(version), download: true }, t("ship.file")),
        createButton("ONNX", ({ currentTarget }) => downloadOnnx(currentTarget, () => version), ".text-button"),
        createButton(t("delete"), removeVersion, ".text-button.danger"),
      ),
    );
  }

  const renderVersions = renderOnChange(([versions]) => setChildren(versionList, versions.length ? versions.toReversed().map(createVersionRow) : createHint(t("ship.noVersions"))));

  const inspectImage = takeLatest(
    () => Promise.all([null, ...comparedVersions].map(async (number) => ({ number, ...(await callApi(number ? `try?version=${number}` : "try", imageFile)) }))),
    (responses) => {
      const [{ neighbors }] = responses;
      setChildren(inspections, h("div.side-by-side", {}, responses.map(createInspection)), neighbors.length > 0 && createNeighborList(neighbors));
    },
  );

  const loadVersions = takeLatest(
    () => callApi("versions"),
    ({ versions, has_boxes: hasBoxes }) => {
      renderVersions([versions, state.model]);
      if (hasBoxes === detectorPanel.hasChildNodes()) return;
      const controls = h("div.row", {}, minutesInput, t("ship.minutes"), createButton(t("ship.train"), trainDetector));
      setChildren(detectorPanel, hasBoxes && [h("h3", {}, t("ship.detector")), createHint(t("ship.detectorText")), controls]);
    },
  );

  return {
    update(previous) {
      const placeholder = createModelPlaceholder();
      if (placeholder) return setChildren(root, placeholder);
      if (!root.contains(inspections)) setChildren(root, panels);
      for (const button of saveButtons) button.disabled = !state.current;
      modelId.textContent = state.model;
      if (previous.updates !== state.updates) loadVersions();
      if (imageFile && previous.model !== state.model) inspectImage();
    },
  };
}
