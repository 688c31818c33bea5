// A searchable list that keeps one page of rows in the document, however many items it has.

const normalised = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();

// `options` are [label, test] pairs. `passes` is the chosen one's test.
function filterControl({ name, label, options }) {
  const all = [["any", () => true], ...options];
  const select = withAttributes(element("select", all.map(([text]) => element("option", text))), { name });
  return { node: element("label", label, select), passes: () => all[select.selectedIndex][1] };
}

function pageControls(turnTo) {
  const button = (name, label, target) => {
    const made = withAttributes(element("button", label), { type: "button", name });
    made.addEventListener("click", () => turnTo(target));
    return { made, target };
  };
  const buttons = [
    button("first", "First", () => 0),
    button("previous", "Previous", (page) => Math.max(page - 1, 0)),
    button("next", "Next", (page, last) => Math.min(page + 1, last)),
    button("last", "Last", (_, last) => last),
  ];
  const node = element("div.pager", buttons.map(({ made }) => made));
  function update(page, last) {
    node.hidden = last === 0;
    // A button that is really disabled would drop the keyboard's focus.
    for (const { made, target } of buttons) made.setAttribute("aria-disabled", target(page, last) === page);
  }
  return { node, update };
}

function pagedList({ items, noun, hint, columns, filters, searchText, row, pageSize = 15 }) {
  const search = withAttributes(element("input"), { type: "search", placeholder: hint, spellcheck: "false" });
  const controls = filters.map(filterControl);
  const toolbar = element("div.toolbar", element("label.search", "Search", search), controls.map(({ node }) => node));
  const rows = element("div.rows");
  const status = withAttributes(element("p.status"), { role: "status" });
  const searchTexts = new Array(items.length); // made when first needed, to keep loading quick
  let matches = items;
  let page = 0;

  const lastPage = () => Math.max(Math.ceil(matches.length / pageSize) - 1, 0);
  const pager = pageControls((target) => draw(target(page, lastPage())));

  function draw(wanted) {
    page = wanted;
    const start = page * pageSize;
    const shown = matches.slice(start, start + pageSize);
    rows.replaceChildren(...shown.map(row));
    const range = `${numberText(start + 1)}\u2013${numberText(start + shown.length)}`;
    const whole = matches.length < items.length ? `, out of ${numberText(items.length)}` : "";
    status.textContent = shown.length ? `${range} of ${counted(matches.length, noun)}${whole}` : `No ${noun} matches`;
    pager.update(page, lastPage());
  }

  function refilter() {
    const phrase = normalised(search.value);
    const tests = controls.map(({ passes }) => passes());
    const found = (item, index) => (searchTexts[index] ??= searchText(item).join("\n").toLowerCase()).includes(phrase);
    matches = items.filter((item, index) => tests.every((test) => test(item)) && (!phrase || found(item, index)));
    draw(0);
  }

  search.addEventListener("input", refilter);
  for (const { node } of controls) node.addEventListener("change", refilter);
  draw(0);
  const headings = withAttributes(element("div.cells.headings", columns.map((title) => element("span", title))), {
    "aria-hidden": "true",
  });
  return [toolbar, headings, rows, element("div.list-end", status, pager.node)];
}

// A row that opens to show `detail()`.
function openingRow(cells, detail) {
  const row = element("details", element("summary.cells", cells));
  row.addEventListener("toggle", () => row.append(element("div.detail", detail())), { once: true });
  return row;
}
