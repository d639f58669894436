// The list of steps. Every height is known beforehand, so the browser lays out only the blocks in sight.

const STEP_HEIGHT = 38;
const HEADING_HEIGHT = 40;
const NOTE_LINE = 19;
const NOTE_PADDING = 20;
const LESSON_LINES = 4;
const LESSON_LINE_LENGTH = 55;
const ROWS_PER_BLOCK = 40;

const itemByRow = new Map();

function drawTimeline() {
  const tree = element("div", { role: "tree", "aria-label": "Steps" });
  const several = rowsByNumber.get(null).length > 1;
  const [dotY, jumps] = [new Map(), []];
  let [y, conversations] = [0, 0];
  for (let first = 0; first < run.rows.length; first += ROWS_PER_BLOCK) {
    const [block, top] = [element("div", { class: "block", role: "none" }), y];
    for (const row of run.rows.slice(first, first + ROWS_PER_BLOCK)) {
      const item = drawItem(row);
      const add = (node, height) => {
        node.style.height = `${height}px`;
        item.append(node);
        y += height;
      };
      if (several && row.start === null) {
        add(element("div", "heading", `Conversation ${++conversations}`), HEADING_HEIGHT);
      }
      dotY.set(row, y + STEP_HEIGHT / 2);
      add(drawStep(row), STEP_HEIGHT);
      for (const effect of row.effects ?? []) {
        add(...drawNote(effect.undone ? "effect undone" : "effect", effect.words, effect.summary, 1));
      }
      for (const move of row.moves ?? []) {
        if (move.jumps) jumps.push({ row, target: rowUndoneBy(move, row), y: y + NOTE_LINE });
        const lines = Math.min(Math.ceil(move.lesson.length / LESSON_LINE_LENGTH), LESSON_LINES);
        add(...drawNote("rewind", move.words, move.lesson, lines));
      }
      block.append(item);
    }
    block.style.height = `${y - top}px`;
    tree.append(block);
  }
  const graph = drawGraph(dotY, jumps, y);
  tree.style.setProperty("--graph-width", `${graph.width}px`);
  tree.style.setProperty("--digits", String(run.checkpoints.length - 1).length);
  return element("div", "canvas", graph.node, tree);
}

function drawItem(row) {
  const item = element("div", {
    class: row.abandoned ? "item abandoned" : "item",
    role: "treeitem",
    tabindex: -1,
    "aria-level": row.lane + 1,
    "aria-selected": false,
    "data-address": row.address,
  });
  if (row.head) item.setAttribute("aria-current", "step");
  itemByRow.set(row, item);
  return item;
}

function drawStep(row) {
  const dot = element("span", row.start === null ? "dot opening" : "dot");
  dot.style.left = `${laneX(row.lane)}px`;
  const [label, step] = [run.checkpoints[row.start]?.label, run.checkpoints[row.end]];
  const damaged = step && (step.context.damage || step.files.damage || step.files.listed?.some((file) => file.damage));
  const untitled = step?.tag ? "" : row.start === null ? "start" : "nothing changed";
  const title = step ? (step.title ?? untitled) : (row.kind ?? "no further step");
  const isCall = step?.tag && !["user", "reply"].includes(step.tag);
  return element(
    "div",
    "step",
    dot,
    element("span", "number", String(row.start ?? "")),
    row.abandoned && element("span", "unseen", "abandoned"),
    label && element("span", "label", label),
    step?.tag && element("span", "tag", step.tag),
    element("span", isCall ? "title code" : step ? "title" : "title quiet", title),
    step && row.kind && element("span", "badge", row.kind),
    damaged && element("span", "badge bad", "damaged"),
    step?.failed && element("span", "badge bad", "failed"),
    step?.changed && element("span", "badge", counted(step.changed, "file")),
    step?.checks && drawTally(step.checks),
    row.head && element("span", "badge head", "head"),
  );
}

function drawTally(checks) {
  const className = checks.failed ? "badge partial" : "badge good";
  return element("span", className, element("span", "unseen", "checks"), meter(checks), checks.tally);
}

// Gives the note and its height.
function drawNote(className, words, text, lines) {
  const body = text && element("p", "", text);
  if (body) body.style.webkitLineClamp = lines;
  const note = element("div", `note ${className}`, element("div", "", element("b", "", capitalized(words)), body));
  return [note, NOTE_PADDING + NOTE_LINE * (1 + lines)];
}

function markSelected(row, selected) {
  const item = itemByRow.get(row);
  item.setAttribute("aria-selected", selected);
  item.tabIndex = selected ? 0 : -1;
  for (const arrow of document.querySelectorAll(`[data-from="${row.address}"], [data-to="${row.address}"]`)) {
    arrow.classList.toggle("related", selected);
  }
}
