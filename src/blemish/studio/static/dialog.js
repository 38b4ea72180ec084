// A modal confirmation. Unlike `confirm`, its buttons are in the page's language.

import { h } from "./dom.js";
import { t } from "./messages.js";

// Resolves to whether the user agreed. The focus starts on Cancel, so that a stray Enter discards nothing.
export function askConfirmation(question, values) {
  const buttons = [h("button", { value: "", autofocus: true }, t("cancel")), h("button.primary", { value: "confirm" }, t(`question.${question}.confirm`))];
  const dialog = h("dialog", {}, h("p", {}, t(`question.${question}`, values)), h("form.row", { method: "dialog" }, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirm");
    }),
  );
}
