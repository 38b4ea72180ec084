// Runs in a page. Returns a description of each text or control that is cut off, leaves its card or overlaps another.
() => {
  const TOLERANCE = 2; // pixels
  const CONTROLS = "button, .button, select, input:not([type=file]), img, .frame";
  const problems = [];
  const describe = (element) => `${element.tagName.toLowerCase()} "${(element.textContent || element.ariaLabel || "").slice(0, 30)}"`;
  const isChecked = (element) => element.checkVisibility() && !element.parentElement.closest(".frame, #toasts, select, datalist");
  const intersect = (a, b) => ({ left: Math.max(a.left, b.left), right: Math.min(a.right, b.right), top: Math.max(a.top, b.top), bottom: Math.min(a.bottom, b.bottom) });

  const items = [...document.querySelectorAll(CONTROLS)].filter(isChecked).map((element) => ({ element, rectangle: element.getBoundingClientRect() }));
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const range = new Range();
    range.selectNode(walker.currentNode);
    const element = walker.currentNode.parentElement;
    if (!isChecked(element) || !range.toString().trim()) continue;
    // A line's box includes the font's leading, which neighboring lines share.
    for (const { left, right, top, bottom, height } of range.getClientRects()) items.push({ element, rectangle: { left, right, top: top + height / 6, bottom: bottom - height / 6 } });
  }

  for (const item of items) {
    for (let ancestor = item.element; ancestor; ancestor = ancestor.parentElement) {
      const { overflowY, textOverflow } = getComputedStyle(ancestor);
      const isClipping = overflowY !== "visible";
      if (!isClipping && !ancestor.matches(".card, header, nav, button, body")) continue;
      const bounds = ancestor.getBoundingClientRect();
      const { left, right, top, bottom } = item.rectangle;
      if (bottom <= top) break; // scrolled out of view
      const isAbbreviated = textOverflow === "ellipsis" && ancestor.closest("[title]") && bounds.width >= 36;
      const isTooWide = Math.max(bounds.left - left, right - bounds.right) > TOLERANCE && !isAbbreviated;
      const isTooTall = Math.max(bounds.top - top, bottom - bounds.bottom) > TOLERANCE && overflowY !== "auto";
      if (isTooWide || isTooTall) problems.push(`${describe(item.element)} does not fit into ${ancestor.tagName.toLowerCase()}.${ancestor.classList}`);
      if (isClipping) item.rectangle = intersect(item.rectangle, bounds);
    }
  }

  items.forEach((first, index) => {
    for (const second of items.slice(index + 1)) {
      const { left, right, top, bottom } = intersect(first.rectangle, second.rectangle);
      const isNested = first.element.contains(second.element) || second.element.contains(first.element);
      if (!isNested && Math.min(right - left, bottom - top) > TOLERANCE) problems.push(`${describe(first.element)} overlaps ${describe(second.element)}`);
    }
  });

  const context = document.createElement("canvas").getContext("2d");
  for (const control of document.querySelectorAll("select, input[placeholder]")) {
    const { font, paddingLeft, paddingRight } = getComputedStyle(control);
    context.font = font;
    const textWidth = context.measureText(control.placeholder ?? control.selectedOptions[0]?.text ?? "").width;
    if (control.checkVisibility() && textWidth > control.clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight)) problems.push(`the text of ${describe(control)} is cut off`);
  }
  return [...new Set(problems)];
}
