// The lists of images, findings and gadgets. The rows' layouts are those of data.py.

const MOST_DUPLICATES_SHOWN = 50;
const ruleSummaries = new Map(report.rules);
const gadgetKinds = report.gadgetKinds.map(
  ([ending, abilities, reason, reachable, returnSite, unconfinedStore, stitchable]) =>
    ({ ending, abilities, reason, reachable, returnSite, unconfinedStore, stitchable }),
);

const withoutPadding = (address) => address.replace(/^0x0+(?=.)/, "0x");
const listing = (instructions) => instructions.length > 0 && element("pre", instructions.join("\n"));

// A filter with an option for each value that `key` has among the items.
function filterBy(items, key, label) {
  const values = [...new Set(items.map((item) => item[key]))].sort();
  return { name: key, label, options: values.map((value) => [value, (item) => item[key] === value]) };
}

function imageList(choose, isChosen) {
  function row(image) {
    const button = element(
      "button.cells",
      element("span", badge(image.outcome)),
      element("span.main", image.name),
      element("span.quiet", image.arch),
      element("span", image.error ? "" : [numberText(image.failing), element("span.unit", " failing findings")]),
      element("span", image.counts && [numberText(image.counts.reachable), element("span.unit", " reachable gadgets")]),
    );
    button.addEventListener("click", () => {
      for (const other of button.parentNode.children) other.setAttribute("aria-current", other === button);
      choose(image);
    });
    return withAttributes(button, { type: "button", "aria-current": isChosen(image) });
  }
  return pagedList({
    items: report.images,
    noun: "image",
    hint: "Name, architecture or hash",
    columns: ["Outcome", "Image", "Architecture", "Failing findings", "Reachable gadgets"],
    filters: [filterBy(report.images, "outcome", "Outcome")],
    searchText: (image) => [image.name, image.arch, image.sha256, image.error],
    row,
    pageSize: 10,
  });
}

function unpackFinding([address, fails, instructions, ...texts]) {
  const [rule, level, standing, name, message, remedy, source, waiver] = texts.map(stringAt);
  const gate = fails ? "fails" : "does not fail";
  return { address, fails, gate, instructions, rule, level, standing, name, message, remedy, source, waiver };
}

function findingRow(finding) {
  const tolerated = finding.standing === "waived" ? "waived" : `${finding.level}-only`;
  const cells = [
    element("span", badge(finding.fails ? "fails" : tolerated, finding.level)),
    element("span", finding.fails ? element("b.failure", `${finding.standing}, fails`) : finding.standing),
    element("code", finding.rule),
    element("span.place", element("code", finding.address || "whole image"), element("small", finding.name)),
    element("span.main", finding.message),
  ];
  return openingRow(cells, () => [
    listing(finding.instructions.map(stringAt)),
    facts([
      ["Rule", ruleSummaries.get(finding.rule)],
      ["Function", finding.name],
      ["Source", finding.source],
      ["Remedy", finding.remedy],
      ["Waived", finding.waiver],
    ]),
  ]);
}

function findingList(image) {
  if (!image.findings.length) {
    return image.rulesApplied > 0 && element("p.quiet", `No findings from ${counted(image.rulesApplied, "rule")}.`);
  }
  const items = image.findings.map(unpackFinding);
  return pagedList({
    items,
    noun: "finding",
    hint: "Message, function, address or instruction",
    columns: ["Level", "Standing", "Rule", "Place", "Message"],
    filters: [
      filterBy(items, "gate", "Gate"),
      filterBy(items, "level", "Level"),
      filterBy(items, "standing", "Standing"),
      filterBy(items, "rule", "Rule"),
    ],
    searchText: ({ address, rule, name, message, source, instructions }) =>
      [address, withoutPadding(address), rule, name, message, source, instructions.map(stringAt).join("; ")],
    row: findingRow,
  });
}

function unpackGadget([address, code, instructions, name, kind, ...duplicates]) {
  return { address, code, instructions, name: stringAt(name), kind: gadgetKinds[kind], duplicates };
}

function duplicatesText(addresses) {
  const more = addresses.length - MOST_DUPLICATES_SHOWN;
  return addresses.slice(0, MOST_DUPLICATES_SHOWN).join(", ") + (more > 0 ? `, and ${numberText(more)} more` : "");
}

function gadgetRow({ address, code, instructions, name, kind, duplicates }) {
  const lines = instructions.map(stringAt);
  const reach = kind.reachable ? "reachable" : kind.returnSite ? "return-site" : "unreachable";
  const cells = [
    element("span", element("code", address), duplicates.length > 0 && element("small", ` +${duplicates.length}`)),
    element("code.main", lines.join("; ")),
    element("span.clipped", name),
    element("span", kind.ending),
    element("span", badge(reach)),
  ];
  const dangers = [kind.unconfinedStore && "unconfined store", kind.stitchable && "stitchable"];
  return openingRow(cells, () => [
    listing(lines),
    facts([
      [kind.reachable ? "Reachable" : "Not reachable", report.reasons[kind.reason]],
      ["Abilities", kind.abilities.join(", ") || "none"],
      ["Counts as", dangers.filter(Boolean).join(", ")],
      ["Function", name],
      ["Bytes", element("code", code.replace(/..(?!$)/g, "$& "))],
      ["Also at", duplicatesText(duplicates)],
    ]),
  ]);
}

function gadgetList(image) {
  if (!image.gadgets.length) {
    const advice = ["This report only counts gadgets. ", element("code", "casehard gadgets"), " lists them."];
    return image.counts?.found > 0 && element("p.quiet", advice);
  }
  const reach = [
    ["reachable", ({ kind }) => kind.reachable],
    ["not reachable", ({ kind }) => !kind.reachable],
    ["return site", ({ kind }) => kind.returnSite],
    ["unconfined store", ({ kind }) => kind.unconfinedStore],
    ["stitchable", ({ kind }) => kind.stitchable],
  ];
  const endings = report.endings.map((ending) => [ending, ({ kind }) => kind.ending === ending]);
  const abilities = report.abilities.map((ability) => [ability, ({ kind }) => kind.abilities.includes(ability)]);
  return pagedList({
    items: image.gadgets.map(unpackGadget),
    noun: "gadget",
    hint: "Instructions, function or address",
    columns: ["Address", "Instructions", "Function", "Ending", "Reach"],
    filters: [
      { name: "reach", label: "Reach", options: reach },
      { name: "ending", label: "Ending", options: endings },
      { name: "ability", label: "Ability", options: abilities },
    ],
    searchText: ({ address, instructions, name, duplicates }) =>
      [instructions.map(stringAt).join("; "), name, address, withoutPadding(address), duplicates.join(" ")],
    row: gadgetRow,
  });
}
