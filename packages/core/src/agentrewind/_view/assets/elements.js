// The scripts are joined into one module. This one has the run, and the only ways in which the others make elements.

const run = JSON.parse(document.getElementById("run").textContent);
const rowById = new Map(run.rows.map((row) => [row.id, row]));

// Strings become text nodes, so nothing from a run is ever parsed as markup. Falsy children are left out.
function element(name, attributes, ...children) {
  return filled(document.createElement(name), attributes, children);
}

function shape(name, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

function filled(node, attributes, children) {
  if (typeof attributes === "string") attributes = attributes ? { class: attributes } : {};
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function button(className, label, onClick) {
  const node = element("button", { type: "button", class: className }, label);
  node.addEventListener("click", onClick);
  return node;
}

function link(id, label = String(id)) {
  return element("a", { href: `#${id}` }, label);
}

// For the page's own sentences, which put commands in backticks.
function sentence(className, text) {
  return element("p", className, text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part)));
}

function damage(text) {
  return sentence("damage", `${text} \`agentrewind verify\` lists what this affects.`);
}

function meter(checks) {
  const bar = element("span", "");
  bar.style.width = `${100 * checks.share}%`;
  return element("span", { class: "meter", "aria-hidden": true }, bar);
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function capitalized(text) {
  return text[0].toUpperCase() + text.slice(1);
}

function announce(text) {
  document.getElementById("status").textContent = text;
}
