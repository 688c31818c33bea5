// Fills the page's sections for one image at a time.

function imageHeading(image) {
  return [
    element("h2", element("span", image.name), image.outcome !== "read" && badge(image.outcome)),
    facts([
      ["Architecture", image.arch],
      ["Loads", image.flash],
      ["SHA-256", image.sha256 && element("code", image.sha256)],
    ]),
    image.error && element("p.problem", image.error),
  ];
}

function propertyList(image) {
  if (!image.properties.length) return null;
  // Properties often share a condition, so each is written once and cited by number.
  const conditions = [...new Set(image.properties.flatMap(([, , , own]) => own))];
  const cards = image.properties.map(([name, status, claimed, own]) => {
    const numbers = own.map((condition) => conditions.indexOf(condition) + 1);
    const cited = own.length > 0 && element("small", ` see ${numbers.join(", ")}`);
    const claim = claimed && claimed !== status && element("small", `claimed: ${claimed}`);
    return element("li", element("code", name), element("p", badge(status), cited), claim);
  });
  const notes = conditions.map((condition) => element("li", stringAt(condition)));
  return [element("ul.cards", cards), notes.length > 0 && element("ol.conditions", notes)];
}

function mitigationList(image) {
  const entries = image.mitigations.map(([name, presence, evidence]) =>
    element("li", element("b", stringAt(name)), badge(presence), element("small", stringAt(evidence))),
  );
  return entries.length > 0 && element("ul.mitigations", entries);
}

// A section with nothing to show is hidden.
function fillSection(id, content) {
  const section = document.getElementById(id);
  section.hidden = !content;
  section.querySelector(".body").replaceWith(element("div.body", content));
}

function linkSections() {
  const links = [...document.querySelectorAll("section:not([hidden])")].map((section) =>
    withAttributes(element("a", section.querySelector("h2").textContent), { href: `#${section.id}` }),
  );
  document.getElementById("links").replaceChildren(...links);
  document.querySelector("nav").hidden = links.length < 2;
}

const heading = document.getElementById("image");
let shownImage = report.images[0];

function showImage(image) {
  shownImage = image;
  heading.replaceChildren(...imageHeading(image).filter(Boolean));
  heading.hidden = false;
  fillSection("properties", propertyList(image));
  fillSection("memory", memoryMap(image));
  fillSection("counts", countChart(image));
  fillSection("mitigations", mitigationList(image));
  fillSection("findings", findingList(image));
  fillSection("gadgets", gadgetList(image));
  fillSection("not-analysed", sentences(image.notAnalysed.map(stringAt)));
  fillSection("assumptions", sentences(image.assumptions.map(stringAt)));
  linkSections();
}

function chooseImage(image) {
  showImage(image);
  heading.focus();
  heading.scrollIntoView();
}

document.getElementById("without-scripts").remove();
if (report.images.length > 1) fillSection("images", imageList(chooseImage, (image) => image === shownImage));
if (shownImage) showImage(shownImage);
