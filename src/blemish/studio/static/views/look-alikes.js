// Four linked views: the confusion matrix, the 2D map with its grid, the selected images, and the virtual label editor.

import { callApi, enqueueEdit, postEdit, state } from "../api.js";
import { clamp, getSvgPoint } from "../chart.js";
import { createButton, createCard, createChip, createEmptyState, createHint, createModelPlaceholder, createSelect, createSwatch, createTable, createThumbnail, getClassColor } from "../components.js";
import { formatPercent, h, setChildren, showToast, svg, takeLatest } from "../dom.js";
import { t } from "../messages.js";

const MAP_SIZE = 600; // SVG user units
const MAX_MATRIX_CLASSES = 12;
// For each cell state, so that states are distinguishable without color.
const STATE_SYMBOLS = { right: "✓", mistake: "✕", virtual: "◆" };

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// These persist across navigation, so that opening an image keeps the selection.
const query = { classes: [], max_confidence: 1, grid_size: 10, cells: [] };
let layoutId, typedName;

const getCellIndex = ({ row, column }) => row * query.grid_size + column;

export function mountLookAlikes(root) {
  let overview, focusedIndex;
  let cells = [];
  const matrixPanel = h("div.scroll");
  const detailPanel = h("div.scroll");
  const roundsPanel = h("div.scroll");
  const virtualEditor = h("div.virtual-editor");
  const classFilter = h("div.row.class-filter");
  const viewBox = `-8 -8 ${MAP_SIZE + 16} ${MAP_SIZE + 16}`;
  const gridLayer = svg("svg", { class: "map", viewBox, role: "group", "aria-label": t("alike.map"), onclick: handleClick, onkeydown: handleCellKey });
  const pointLayer = svg("svg", { class: "points", viewBox }); // separate, so that a new grid does not repaint it
  const confidenceOutput = h("output", {}, formatPercent(query.max_confidence));
  const mapCount = h("small.mistake-count");
  const gridSizeOutput = h("output");
  const legend = h("div.legend", {}, Object.entries(STATE_SYMBOLS).map(([name, symbol]) => h("span", {}, h(`i.legend-key.${name}`, {}, symbol), t(`cell.${name}`))));
  const createSlider = (attributes, onInput) => h("input", { type: "range", ...attributes, oninput: ({ target }) => onInput(Number(target.value)) });
  const gridSizeSlider = createSlider({ min: 3, max: 40, id: "side", value: query.grid_size }, (gridSize) => {
    const hadSelection = query.cells.length > 0;
    Object.assign(query, { grid_size: gridSize, cells: [] });
    loadCells();
    if (!hadSelection) return;
    loadDetail();
    renderVirtualEditor();
  });
  const confidenceSlider = createSlider({ min: 0.05, max: 1, step: 0.05, value: query.max_confidence }, (maxConfidence) => {
    confidenceOutput.value = formatPercent(maxConfidence);
    updateQuery({ max_confidence: maxConfidence });
  });
  const panels = [
    createCard(t("alike.matrix"), matrixPanel),
    createCard(
      h("span.row", {}, t("alike.map"), mapCount),
      classFilter,
      h("div.frame", {}, gridLayer, pointLayer),
      legend,
      h("label.row", {}, t("alike.grid"), gridSizeSlider, gridSizeOutput),
    ),
    h(
      "div.column",
      {},
      createCard(t("alike.console"), h("label.row", {}, t("alike.maxConfidence"), confidenceSlider, confidenceOutput), virtualEditor),
      createCard(t("alike.detail"), detailPanel),
    ),
    createCard(t("alike.rounds"), roundsPanel),
  ];
  const postAction = (action, body = {}) => enqueueEdit(() => callApi(`look-alikes/${action}`, { ...query, ...body })).then(() => updateQuery({}));

  // Clears the cell selection, unless `changes` has one, and reloads all views.
  function updateQuery(changes) {
    Object.assign(query, { cells: [] }, changes);
    return Promise.all([loadOverview(), loadCells(), loadDetail()]);
  }

  function toggleCell(cellIndex) {
    query.cells = query.cells.includes(cellIndex) ? query.cells.filter((index) => index !== cellIndex) : [...query.cells, cellIndex];
    focusedIndex = cellIndex;
    renderCells();
    renderVirtualEditor();
    loadDetail();
  }

  function handleClick(event) {
    const { x, y } = getSvgPoint(gridLayer, event);
    const [column, row] = [x, y].map((position) => clamp(Math.floor((position / MAP_SIZE) * query.grid_size), 0, query.grid_size - 1));
    if (cells.some((cell) => cell.column === column && cell.row === row)) toggleCell(getCellIndex({ row, column }));
  }

  // Space and Enter select the focused cell. An arrow key moves to the nearest cell in its direction.
  function handleCellKey(event) {
    const current = cells.find((cell) => getCellIndex(cell) === focusedIndex);
    const direction = ARROW_DIRECTIONS[event.key];
    if (!current || !(direction || [" ", "Enter"].includes(event.key))) return;
    event.preventDefault();
    if (!direction) return toggleCell(focusedIndex);
    const [dx, dy] = direction;
    const getProgress = ({ column, row }) => dx * (column - current.column) + dy * (row - current.row);
    const getCost = (cell) => getProgress(cell) + 2 * Math.abs(dy * (cell.column - current.column) + dx * (cell.row - current.row));
    const [next = current] = cells.filter((cell) => getProgress(cell) > 0).sort((first, second) => getCost(first) - getCost(second));
    focusedIndex = getCellIndex(next);
    renderCells();
  }

  function renderCells() {
    const gridSize = query.grid_size;
    const cellSize = MAP_SIZE / gridSize;
    const gridLines = Array.from({ length: gridSize + 1 }, (_, index) => `M${index * cellSize} 0V${MAP_SIZE}M0 ${index * cellSize}H${MAP_SIZE}`);
    const hasFocus = gridLayer.contains(document.activeElement);
    if (!cells.some((cell) => getCellIndex(cell) === focusedIndex)) focusedIndex = cells.length && getCellIndex(cells[0]);
    mapCount.textContent = t("alike.mistakes", { count: cells.reduce((sum, { mistakes }) => sum + mistakes, 0) });
    gridLayer.dataset.side = gridSize;
    gridSizeOutput.value = `${gridSize} × ${gridSize}`;
    setChildren(
      gridLayer,
      svg("path", { class: "grid-lines", d: gridLines.join("") }),
      cells.map(({ column, row, state: cellState, images, mistakes }) =>
        svg(
          "g",
          {
            class: `cell ${cellState}${query.cells.includes(row * gridSize + column) ? " selected" : ""}`,
            role: "checkbox",
            "aria-checked": String(query.cells.includes(row * gridSize + column)),
            tabindex: row * gridSize + column === focusedIndex ? 0 : -1,
          },
          svg("title", {}, t("alike.cell", { images, mistakes })),
          svg("rect", { x: column * cellSize + 1, y: row * cellSize + 1, width: cellSize - 2, height: cellSize - 2, rx: 3 }),
          svg("text", { x: column * cellSize + 3, y: row * cellSize + Math.min(cellSize - 3, 17), "font-size": Math.min(cellSize * 0.7, 16) }, STATE_SYMBOLS[cellState]),
        ),
      ),
    );
    if (hasFocus) gridLayer.querySelector('[tabindex="0"]')?.focus();
  }

  function renderMatrix() {
    const { classes, virtual, pairs, matrix } = overview;
    // Beyond MAX_MATRIX_CLASSES, the filtered and the most confused classes have priority.
    const rankedClasses = [...query.classes, ...pairs.flatMap(([first, second]) => [first, second]), ...classes];
    const visibleClasses = new Set(classes.length > MAX_MATRIX_CLASSES ? rankedClasses.slice(0, MAX_MATRIX_CLASSES) : classes);
    const rows = [...classes.keys()].filter((index) => visibleClasses.has(classes[index]));
    const columns = [...rows, ...virtual.map((_, index) => classes.length + index)];
    const createCell = (row, column) => {
      const count = matrix[row][column];
      const isVirtual = column >= classes.length;
      const pair = isVirtual ? [classes[row]] : [...new Set([classes[row], classes[column]])];
      const cellState = !count ? "zero" : isVirtual ? "virtual" : row === column ? "right" : "mistake";
      const isSelected = !isVirtual && String(pair.toSorted()) === String(query.classes.toSorted());
      const button = createButton(count, () => updateQuery({ classes: pair }), `.count.${cellState}${isSelected ? ".selected" : ""}`, { title: pair.join(" → ") });
      return h(column === classes.length ? "td.first-virtual" : "td", {}, button);
    };
    const createColumnHeading = (column) =>
      column < classes.length
        ? h("th", { title: classes[column] }, rows.indexOf(column) + 1)
        : h("th", { title: virtual[column - classes.length] }, `◆${column - classes.length + 1}`);
    const createRowHeading = (name, number) => h("th", { title: name }, h("span.chip", {}, h("small", {}, number), createSwatch(name), h("span", {}, name)));
    const createPairButton = ([first, second, count]) =>
      createButton([createChip(first), createChip(second), h("small", {}, count)], () => updateQuery({ classes: [first, second] }), ".pair");
    setChildren(
      matrixPanel,
      h(
        "table.matrix",
        {},
        h("tr", {}, h("th", {}, createHint(t("alike.axes"))), columns.map(createColumnHeading)),
        rows.map((row, index) => h("tr", {}, createRowHeading(classes[row], index + 1), columns.map((column) => createCell(row, column)))),
      ),
      virtual.length > 0 && createHint(virtual.map((name, index) => `◆${index + 1} ${name}`).join("   ")),
      h("h3", {}, t("alike.pairs")),
      pairs.length ? pairs.slice(0, 5).map(createPairButton) : createHint(t("alike.noPairs")),
    );
    const clearButton = createButton(t("alike.all"), () => updateQuery({ classes: [] }), ".text-button");
    setChildren(classFilter, query.classes.length > 0 && [query.classes.map((name) => createChip(name)), clearButton]);
  }

  function renderVirtualEditor() {
    const names = overview.virtual_counts.map(([name]) => name);
    let number = 1;
    while (names.includes(t("alike.name", { number }))) number += 1;
    const nameInput = h("input", { type: "text", value: typedName ?? t("alike.name", { number }), "aria-label": t("alike.virtual"), oninput: () => (typedName = nameInput.value) });
    const assignLabel = async (name) => {
      await postAction("assign", { name });
      typedName = undefined;
      renderVirtualEditor();
    };
    const confirmLabels = async () => {
      await enqueueEdit(() => postEdit("look-alikes/confirm"));
      showToast(t("alike.confirmed"));
      await updateQuery({});
    };
    const saveBudget = () => budgetInput.reportValidity() && postEdit("settings", { review_budget: budgetInput.value / 100 }).finally(loadOverview);
    const budgetInput = h("input", { type: "number", min: 1, max: 50, required: true, value: Math.round(100 * overview.budget), onchange: saveBudget });
    const createVirtualRow = ([name, count]) => {
      const mergeOptions = [["", t("alike.merge")], ...names.filter((other) => other !== name).map((other) => [other, other])];
      return h(
        "div.row",
        {},
        createButton([`◆ ${name}`, h("small", {}, `(${count})`)], () => (typedName = nameInput.value = name), ".text-button.name"),
        names.length > 1 && createSelect(mergeOptions, "", (target) => postAction("assign", { merge_source: name, name: target }), t("alike.merge")),
      );
    };
    const requiresSelection = { disabled: !query.cells.length };
    const requiresPending = { disabled: !overview.pending_count };
    setChildren(
      virtualEditor,
      h("label.row", {}, t("alike.budget"), budgetInput, "%"),
      h(
        "div.row.wrap",
        {},
        nameInput,
        createButton(t("alike.assign"), () => assignLabel(nameInput.value), "", requiresSelection),
        createButton(t("alike.unassign"), () => assignLabel(null), "", requiresSelection),
      ),
      h("div.virtual-list", {}, overview.virtual_counts.map(createVirtualRow)),
      h(
        "div.row.wrap",
        {},
        createButton(t("alike.propose"), () => postAction("propose", { name_template: t("alike.name", { number: "{number}" }) }), "", { disabled: !state.current }),
        createButton(t("alike.discard"), () => postAction("discard"), "", requiresPending),
        createButton(t("alike.confirm"), confirmLabels, ".primary", requiresPending),
      ),
    );
  }

  function renderRounds() {
    const headings = ["alike.round", "alike.classes", "alike.review", "alike.mistakeCount", "trust.accuracy", "alike.precision"].map((key) => t(key));
    const rows = overview.rounds.map((round) => [
      round.number || t("alike.start"),
      round.virtual_class_count,
      formatPercent(round.review_rate, 1),
      round.mistake_count,
      h("span.accuracy", {}, formatPercent(round.accuracy, 1)),
      h("b", { title: Object.entries(round.precision).map(([name, precision]) => `${name}: ${formatPercent(precision, 1)}`).join("\n") }, formatPercent(round.mean_precision, 1)),
      round.number > 0 && createButton(t("alike.back"), () => enqueueEdit(() => postEdit(`look-alikes/roll-back/${round.step}`)), ".text-button"),
    ]);
    setChildren(roundsPanel, createTable([...headings, ""], rows));
  }

  const loadOverview = takeLatest(
    () => callApi("look-alikes/overview", query),
    (response) => {
      overview = response;
      const isNewLayout = layoutId !== response.layout_id;
      layoutId = response.layout_id;
      if (query.classes.some((name) => !response.classes.includes(name))) return updateQuery({ classes: [] });
      if (isNewLayout && query.cells.length) return updateQuery({}); // the cells now hold other images
      if (!root.contains(gridLayer)) setChildren(root, panels);
      const createPoint = ([x, y, classIndex, isMistake]) =>
        svg("circle", { cx: x * MAP_SIZE, cy: y * MAP_SIZE, r: isMistake ? 5.5 : 3.5, fill: getClassColor(overview.classes[classIndex]), class: isMistake ? "misclassified" : null });
      setChildren(pointLayer, overview.points.map(createPoint));
      renderMatrix();
      renderVirtualEditor();
      renderRounds();
    },
  );

  const loadCells = takeLatest(
    () => callApi("look-alikes/cells", query),
    (response) => {
      cells = response;
      renderCells();
    },
  );

  const loadDetail = takeLatest(
    () => callApi("look-alikes/detail", query),
    ({ mistakes, correct }) => {
      const createLink = (image) => {
        const { label, predicted_label: predictedLabel, virtual } = image;
        const caption = [label && createChip(label), predictedLabel && predictedLabel !== label && h("small.danger", {}, `→ ${predictedLabel}`), virtual && h("small", {}, `◆ ${virtual}`)];
        return h("a", { href: `#editor/${image.id}` }, createThumbnail(image, caption));
      };
      const createList = (key, { count, images }) => h("div", {}, h("h3", {}, t(key, { count })), h("div.thumbnails.small", {}, images.map(createLink)));
      const mistakeList = createList("alike.mistakes", mistakes);
      setChildren(detailPanel, query.cells.length ? h("div.side-by-side", {}, createList("alike.correct", correct), mistakeList) : [createHint(t("alike.select")), mistakeList]);
    },
  );

  return {
    update(previous) {
      const hasTooFewClasses = state.classes.filter(({ count }) => count).length < 2;
      const placeholder = createModelPlaceholder() ?? (hasTooFewClasses && createEmptyState(t("alike.few"), t("alike.fewText"), "label"));
      if (placeholder) return setChildren(root, placeholder);
      if (!root.contains(gridLayer)) setChildren(root, createEmptyState(t("alike.drawing"), t("learning.text")));
      if (previous.fit !== state.fit || previous.current !== state.current) updateQuery({ cells: query.cells });
    },
    async undoDraft() {
      if (!overview?.draft_edit_count) return false;
      await callApi("look-alikes/undo", {});
      showToast(t("alike.draftUndone"));
      await updateQuery({});
      return true;
    },
  };
}
