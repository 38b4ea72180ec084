// A drop zone and a file picker, for files and directories. Their `onFiles` receives pairs of a path and a File.

import { h } from "./dom.js";

export function createDropZone(onFiles, ...content) {
  const zone = h("div.drop", {}, content);
  zone.addEventListener("dragover", () => zone.classList.add("drag-over"));
  zone.addEventListener("dragleave", () => zone.classList.remove("drag-over"));
  zone.addEventListener("drop", async ({ dataTransfer }) => {
    zone.classList.remove("drag-over");
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const fileLists = await Promise.all(items.map((item) => listFiles(item.webkitGetAsEntry(), item.getAsFile())));
    onFiles(fileLists.flat());
  });
  return zone;
}

export function createFilePicker(text, onFiles, attributes, classSelector = "") {
  const input = h("input", { type: "file", ...attributes });
  input.addEventListener("change", () => {
    onFiles([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
    input.value = "";
  });
  return h(`label.button${classSelector}`, {}, text, input);
}

async function listFiles(entry, file) {
  if (!entry) return [[file.name, file]];
  if (entry.isFile) return [[entry.fullPath, await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const reader = entry.createReader();
  const fileLists = [];
  // readEntries returns at most 100 entries per call, and none at the end.
  while (true) {
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return fileLists.flat();
    fileLists.push(...(await Promise.all(children.map((child) => listFiles(child)))));
  }
}
