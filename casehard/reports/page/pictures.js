// The memory map and the chart of gadget counts. Both are made of text and boxes, so they scale and can be read aloud.

const DEEPEST_INDENT = 4;
const percent = (share) => `${(share * 100).toFixed(2)}%`;
const addressRange = (span) => element("code.range", `${span.first}\u2013${span.last}`);

// The strip is to scale. Small regions are drawn last, and never vanish.
function bankStrip(bank) {
  const regions = bank.blocks.filter((block) => block.use !== "gap").sort((a, b) => b.share - a.share);
  const marks = regions.map((block) => {
    const mark = withAttributes(element(`span.use-${block.use}`), { title: `${block.name}, ${block.size}` });
    mark.style.left = `min(${percent(block.offset)}, 100% - 3px)`;
    mark.style.width = percent(block.share);
    return mark;
  });
  return withAttributes(element("div.strip", marks), { "aria-hidden": "true" });
}

// The blocks are not to scale: each has room for its label, and a larger share adds a little height.
function bankBlock(block) {
  const isGap = block.use === "gap";
  const use = !isGap && !block.name.includes(block.use) && element("small", block.use);
  const label = element("span.name", block.name, " ", use);
  const item = element(`li.use-${block.use}`, label, addressRange(block), element("span.size", block.size));
  item.style.marginLeft = `${Math.min(block.depth, DEEPEST_INDENT) * 14}px`;
  if (!isGap) item.style.paddingBlock = `${3 + Math.round(10 * Math.sqrt(block.share))}px`;
  return item;
}

function memoryMap(image) {
  return image.banks.length > 0 && image.banks.map((bank) => {
    const heading = element("h3", element("span.name", bank.name), addressRange(bank), element("span.size", bank.size));
    return element("div.bank", heading, bankStrip(bank), element("ol", bank.blocks.map(bankBlock)));
  });
}

const COUNTS = [
  ["found", "Found", "all gadgets in executable memory"],
  ["reachable", "Reachable", "an attacker can choose to start there"],
  ["return_site", "Return site", "not reachable, but right after a call"],
  ["unconfined_store", "Unconfined store", "reachable, and may write protected memory"],
  ["stitchable", "Stitchable", "reachable, and the attacker picks what runs next"],
];

function chartBar(series, count, largest, change) {
  const bar = element("span.bar");
  bar.style.width = count ? `max(2px, (100% - 8.5em) * ${count / largest})` : "0";
  const spoken = element("span.unseen", `${series} `);
  return element(`div.series.${series}`, spoken, bar, element("b", numberText(count)), change);
}

function countChange(before, after) {
  const sign = after > before ? "+" : "\u2212";
  return before !== after && element("small", sign + numberText(Math.abs(after - before)));
}

function countChart({ counts, countsBefore, callable }) {
  const reach = callable && element("p", element("b", "Callable through a changed pointer:"), " ", callable);
  if (!counts) return reach;
  const largest = Math.max(...Object.values(counts), ...Object.values(countsBefore ?? {}));
  const rows = COUNTS.map(([key, title, meaning]) => {
    const bars = countsBefore
      ? [
          chartBar("before", countsBefore[key], largest),
          chartBar("after", counts[key], largest, countChange(countsBefore[key], counts[key])),
        ]
      : chartBar("count", counts[key], largest);
    return element("li", element("p", element("b", title), " ", element("small", meaning)), bars);
  });
  const legend = countsBefore && element("p.legend", element("span.before", "before"), element("span.after", "after"));
  return [legend, element("ul.chart", rows), reach];
}
