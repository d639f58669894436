// The list of checkpoints. Every height is known beforehand, so the browser lays out only the blocks in sight.

const STEP_HEIGHT = 38;
const HEADING_HEIGHT = 40;
const NOTE_LINE = 19;
const NOTE_PADDING = 20;
const LESSON_LINES = 4;
const LESSON_LINE_LENGTH = 55;
const ROWS_PER_BLOCK = 40;

const itemById = new Map();

function drawTimeline() {
  const tree = element("div", { role: "tree", "aria-label": "Checkpoints" });
  const several = run.rows.filter((row) => row.parent === null).length > 1;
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
      if (several && row.parent === null) {
        add(element("div", "heading", `Conversation ${++conversations}`), HEADING_HEIGHT);
      }
      dotY.set(row.id, y + STEP_HEIGHT / 2);
      add(drawStep(row), STEP_HEIGHT);
      for (const effect of row.effects ?? []) {
        add(...drawNote(effect.undone ? "effect undone" : "effect", effect.words, effect.summary, 1));
      }
      for (const move of row.moves ?? []) {
        jumps.push({ row, target: move.target, y: y + NOTE_LINE });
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
  tree.style.setProperty("--digits", String(run.rows.length - 1).length);
  return element("div", "canvas", graph.node, tree);
}

function drawItem(row) {
  const item = element("div", {
    class: row.lane ? "item abandoned" : "item",
    role: "treeitem",
    tabindex: -1,
    "aria-level": row.lane + 1,
    "aria-selected": false,
    "data-id": row.id,
  });
  if (row.id === run.head) item.setAttribute("aria-current", "step");
  itemById.set(row.id, item);
  return item;
}

function drawStep(row) {
  const dot = element("span", "dot");
  dot.style.left = `${laneX(row.lane)}px`;
  const damaged = row.context.damage || row.files.damage || row.files.listed?.some((file) => file.damage);
  const title = row.title || (row.label || row.tag ? "" : row.parent === null ? "start" : "no file changed");
  return element(
    "div",
    "step",
    dot,
    element("span", "number", String(row.id)),
    row.lane && element("span", "unseen", "abandoned"),
    row.label && element("span", "label", row.label),
    row.tag && element("span", "tag", row.tag),
    element("span", row.tag && !["user", "reply"].includes(row.tag) ? "title code" : "title", title),
    damaged && element("span", "badge bad", "damaged"),
    row.failed && element("span", "badge bad", "failed"),
    row.changed && element("span", "badge", counted(row.changed, "file")),
    row.checks && drawTally(row.checks),
    row.id === run.head && element("span", "badge head", "head"),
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
  const item = itemById.get(row.id);
  item.setAttribute("aria-selected", selected);
  item.tabIndex = selected ? 0 : -1;
  for (const arrow of document.querySelectorAll(`.arrow[data-from="${row.id}"], .arrow[data-to="${row.id}"]`)) {
    arrow.classList.toggle("related", selected);
  }
}
