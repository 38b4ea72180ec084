// The gallery: a paginated grid of all images, with filters and multiple selection.

import { callApi, enqueueEdit, postEdit, state } from "../api.js";
import { createClassList } from "../class-list.js";
import { createButton, createChip, createEmptyState, createHint, createSelect, createThumbnail, getClassForKey, renderOnChange } from "../components.js";
import { formatPercent, h, setChildren, showToast, takeLatest } from "../dom.js";
import { t } from "../messages.js";

const STATUS_FILTERS = ["all", "unlabelled", "labelled", "boxes", "test"];
const filter = { show: "all", label: "", search: "" }; // persists across navigation

export function mountGallery(root) {
  let images = [];
  let anchorIndex = 0;
  const selectedIds = new Set();
  const thumbnails = new Map(); // reused between renders, which would otherwise flicker and drop clicks
  const captionKeys = new Map();
  const classList = createClassList(labelSelection);
  const filterControls = h("span.row");
  const grid = h("div.thumbnails");
  const selectionTools = h("div.row.wrap.selection-tools");
  const moreButton = createButton(t("gallery.more"), () => loadImages(images), "", { hidden: true });
  const searchInput = h("input", { type: "search", value: filter.search, placeholder: t("gallery.search"), "aria-label": t("gallery.search") });
  searchInput.addEventListener("input", () => updateFilter({ search: searchInput.value }));
  setChildren(
    root,
    h("section.card.content", {}, h("div.row.tools", {}, filterControls, searchInput), selectionTools, h("div.scroll", {}, grid, moreButton)),
    h("aside", {}, classList.element, createHint(t("gallery.help"))),
  );
  new IntersectionObserver(([entry]) => entry.isIntersecting && loadImages(images)).observe(moreButton);

  // Appends at least one page to `loaded`, and further pages until it has `minCount` images.
  const loadImages = takeLatest(
    async (loaded = [], minCount = 0) => {
      const query = Object.entries(filter).filter(([, value]) => value);
      let page;
      do {
        page = await callApi(`images?${new URLSearchParams([...query, ["after", loaded.at(-1)?.id ?? 0]])}`);
        loaded = [...loaded, ...page.images];
      } while (page.has_more && loaded.length < minCount);
      return { ...page, images: loaded };
    },
    (response) => {
      images = response.images;
      moreButton.hidden = !response.has_more;
      for (const id of selectedIds) if (!images.some((image) => image.id === id)) selectedIds.delete(id);
      const emptyState = state.images ? createHint(t("gallery.none")) : createEmptyState(t("empty.title"), t("empty.text"), "start");
      const elements = images.map(renderThumbnail);
      // Appending keeps the focus and any click in progress, while a line adds images.
      const isExtension = elements.length > 0 && [...grid.children].every((child, index) => child === elements[index]);
      if (isExtension) grid.append(...elements.slice(grid.children.length));
      else setChildren(grid, images.length ? elements : emptyState);
      renderSelection();
    },
  );

  function updateFilter(changes) {
    Object.assign(filter, changes);
    loadImages();
  }

  function renderThumbnail(image) {
    const { id, label, prediction, boxes } = image;
    const caption = [
      label ? createChip(label) : prediction ? h("span.predicted-label", {}, `${prediction[0]}? ${formatPercent(prediction[1])}`) : createHint(t("gallery.unlabelled")),
      boxes.length > 0 && h("small", {}, `▢ ${boxes.length}`),
      image.part_id && h("small.part-id", { title: image.part_id }, image.part_id),
    ];
    const openEditor = () => (location.hash = `editor/${id}`);
    if (!thumbnails.has(id)) thumbnails.set(id, createThumbnail(image, null, { tabindex: 0, onclick: (event) => toggleSelection(id, event), ondblclick: openEditor }));
    const thumbnail = thumbnails.get(id);
    const captionKey = JSON.stringify([label, prediction, boxes.length, image.part_id, state.classes.map(({ name }) => name)]);
    if (captionKeys.get(id) !== captionKey) setChildren(thumbnail.lastChild, caption);
    captionKeys.set(id, captionKey);
    return thumbnail;
  }

  function toggleSelection(id, event) {
    const index = images.findIndex((image) => image.id === id);
    if (event.shiftKey) images.slice(Math.min(anchorIndex, index), Math.max(anchorIndex, index) + 1).forEach((image) => selectedIds.add(image.id));
    else if (!selectedIds.delete(id)) selectedIds.add(id);
    anchorIndex = index;
    renderSelection();
  }

  function setSelection(selectedImages) {
    selectedIds.clear();
    selectedImages.forEach((image) => selectedIds.add(image.id));
    renderSelection();
  }

  function renderSelection() {
    for (const { id } of images) thumbnails.get(id).classList.toggle("selected", selectedIds.has(id));
    renderSelectionTools([selectedIds.size, images.length > 0]);
  }

  const renderSelectionTools = renderOnChange(([count, hasImages]) => {
    const requiresSelection = { disabled: !count };
    setChildren(
      selectionTools,
      count ? createButton(t("clear"), () => setSelection([])) : createButton(t("gallery.selectAll"), () => setSelection(images), "", { disabled: !hasImages }),
      h("b", {}, count > 0 && t("gallery.selected", { count })),
      createButton(t("gallery.unlabel"), () => labelSelection(null), "", requiresSelection),
      createButton(t("gallery.remove"), removeSelection, ".danger", requiresSelection),
    );
  });

  // The selection is restored if the edit is refused or declined.
  async function editSelection(path, body) {
    const selectedImages = images.filter(({ id }) => selectedIds.has(id));
    if (!selectedImages.length) return showToast(t("gallery.selectFirst"));
    setSelection([]);
    let response = false;
    try {
      response = await enqueueEdit(() => postEdit(path, { ids: selectedImages.map(({ id }) => id), ...body }));
      return response;
    } finally {
      if (response === false) setSelection(selectedImages);
    }
  }

  function labelSelection(label) {
    return editSelection("label", { label });
  }

  async function removeSelection() {
    const removal = await editSelection("remove");
    if (removal) showToast(t("gallery.removed", { count: removal.image_count }));
  }

  return {
    update(previous) {
      classList.update();
      const classNames = state.classes.map(({ name }) => name);
      if (String(previous.classes?.map(({ name }) => name)) !== String(classNames)) {
        if (!classNames.includes(filter.label)) filter.label = "";
        setChildren(
          filterControls,
          createSelect(STATUS_FILTERS.map((status) => [status, t(`gallery.${status}`)]), filter.show, (show) => updateFilter({ show }), t("gallery.show")),
          createSelect([["", t("gallery.anyClass")], ...classNames.map((name) => [name, name])], filter.label, (label) => updateFilter({ label }), t("class")),
        );
      }
      if (previous.revision !== state.revision || previous.updates !== state.updates) loadImages([], images.length);
    },
    handleKey(event) {
      const focusedId = event.target.dataset.id;
      if (event.key === "Escape") setSelection([]);
      else if (event.key === "Delete") removeSelection();
      else if (focusedId && event.key === " ") {
        event.preventDefault();
        toggleSelection(Number(focusedId), event);
      } else if (focusedId && ["Enter", "e"].includes(event.key)) location.hash = `editor/${focusedId}`;
      else if (getClassForKey(event.key)) labelSelection(getClassForKey(event.key));
    },
  };
}
