// The class list, with a shortcut key for each class and forms to add, rename, merge and remove.

import { enqueueEdit, postEdit, state } from "./api.js";
import { CLASS_KEYS, createButton, createCard, createHint, createSwatch } from "./components.js";
import { h, setChildren } from "./dom.js";
import { t } from "./messages.js";

// `onSelect` receives a class name.
export function createClassList(onSelect) {
  const list = h("div.classes");
  const nameInput = h("input", { type: "text", placeholder: t("class.new"), "aria-label": t("class.new"), maxlength: 200, required: true });
  let renderedKey, renameInput;
  let lastArguments = [];

  // The input keeps the focus, so that the next name is not taken for shortcuts.
  async function addClass(event) {
    event.preventDefault();
    const name = nameInput.value;
    nameInput.value = "";
    nameInput.focus();
    try {
      await enqueueEdit(() => postEdit("classes", { name }));
    } catch (error) {
      nameInput.value ||= name;
      throw error;
    }
  }

  function showRenameForm({ name: old, count }, row) {
    const input = h("input", { type: "text", value: old, "aria-label": t("class.rename"), list: "class-names", required: true });
    const closeForm = () => {
      renderedKey = renameInput = null;
      update(...lastArguments);
    };
    const submitEdit = async (path, body) => (await enqueueEdit(() => postEdit(path, body))) !== false && closeForm();
    const submitForm = (event) => {
      event.preventDefault();
      return submitEdit("classes", { old, name: input.value });
    };
    input.addEventListener("keydown", (event) => event.key === "Escape" && closeForm());
    const completions = h("datalist", { id: "class-names" }, state.classes.map(({ name }) => h("option", { value: name })));
    const removeButton = !count && createButton(t("delete"), () => submitEdit("classes/remove", { name: old }), ".danger");
    setChildren(row, h("form.row", { onsubmit: submitForm }, input, completions, h("button", {}, t("save")), removeButton));
    renameInput = input;
    input.select();
  }

  function update(highlightedClass, note) {
    lastArguments = [highlightedClass, note];
    const key = JSON.stringify([state.classes, state.good, highlightedClass, note]);
    if (key === renderedKey || renameInput === document.activeElement) return;
    renderedKey = key;
    const rows = state.classes.map(({ name, count }, index) => {
      const row = h("div.row");
      const isHighlighted = name === highlightedClass;
      const content = [h("kbd", {}, CLASS_KEYS[index]?.toUpperCase()), createSwatch(name), h("span", {}, name), name === state.good && h("b.good-mark", { title: t("settings.good") }, t("class.good")), isHighlighted && note && h("em", {}, note), h("small", {}, count)];
      return setChildren(
        row,
        createButton(content, () => onSelect(name), isHighlighted ? ".class.highlighted" : ".class", { title: name }),
        createButton("✎", () => showRenameForm({ name, count }, row), ".text-button", { title: t("class.rename"), "aria-label": t("class.rename") }),
      );
    });
    setChildren(list, rows.length ? rows : createHint(t("class.none")));
  }

  nameInput.addEventListener("keydown", (event) => event.key === "Escape" && nameInput.blur());
  const typingHint = h("p.hint.typing-hint", {}, t("class.typing"));
  return { update, element: createCard(t("classes"), list, h("form.row", { onsubmit: addClass }, nameInput, h("button", {}, t("class.add"))), typingHint) };
}
