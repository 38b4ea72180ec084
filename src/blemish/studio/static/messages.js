// Loads the message catalogue of the selected language.

export const LANGUAGES = { en: "English", zh: "中文" };
const browserLanguage = navigator.language.startsWith("zh") ? "zh" : "en";
export const language = localStorage.language in LANGUAGES ? localStorage.language : browserLanguage;

const [catalogue, libraryCatalogue] = await Promise.all([language, "library"].map(async (name) => (await fetch(`messages/${name}.json`)).json()));
document.documentElement.lang = language;

// Returns the message `key`, with its {placeholders} replaced from `values`.
export function t(key, values = {}) {
  return catalogue[key].replace(/\{(\w+)\}/g, (_, name) => values[name] ?? "");
}

// library.json maps the library's English messages, with {} for each value, to their text by language.
// There, {0} is the first value, {0|} that value translated, and {0|SEPARATOR} a list of translated values.
const getLiteralLength = (template) => template.replaceAll("{}", "").length;
const libraryMessages = Object.entries(libraryCatalogue)
  .toSorted(([first], [second]) => getLiteralLength(second) - getLiteralLength(first))
  .map(([template, texts]) => {
    const literals = template.split("{}").map((literal) => literal.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"));
    return { pattern: new RegExp(`^${literals.join("(.*?)")}$`, "s"), template, texts };
  });

function findTranslation(message) {
  const entry = libraryMessages.find(({ pattern }) => pattern.test(message));
  if (!entry) return null;
  const values = message.match(entry.pattern).slice(1);
  let index = 0;
  const text = entry.texts[language] ?? entry.template.replaceAll("{}", () => `{${index++}|}`);
  return text.replace(/\{(\d+)(?:\|([^}]*))?\}/g, (_, valueIndex, separator) => {
    const value = values[valueIndex];
    if (separator === undefined) return value;
    return separator ? value.split(separator).map(translateLibraryMessage).join(catalogue.separators[separator] ?? separator) : translateLibraryMessage(value);
  });
}

export const translateLibraryMessage = (message) => findTranslation(message) ?? message;

// An error that the catalogue lacks, such as one from the operating system, is quoted as a technical detail.
export const translateError = (message) => findTranslation(message) ?? t("unknownError", { detail: message.replaceAll("`", "") });

export function translateReason({ reason, reason_code: code }) {
  return code === "virtual_class" ? reason.replaceAll(" or ", catalogue.separators[" or "]) : translateLibraryMessage(reason);
}

// Describes a step of the project's history.
export function describeStep({ kind, parameters }) {
  if (kind === "label" && !parameters.label) return t("history.unlabel");
  if (kind === "split" && !parameters.split) return t("history.unsplit");
  if (kind !== "settings") return t(`history.${kind}`, parameters);
  const names = new Set(Object.keys(parameters).map((key) => catalogue[`setting.${key}`] ?? key));
  return t("history.settings", { names: [...names].join(catalogue.separators[", "]) });
}

export function setLanguage(code) {
  localStorage.language = code;
  location.reload();
}
