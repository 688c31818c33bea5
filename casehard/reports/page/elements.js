// The report's data, and the only way that it enters the page: as text nodes, never as markup.

const report = JSON.parse(document.getElementById("data").textContent);
const stringAt = (index) => report.strings[index];
const numberText = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;

// element("p.quiet", "text", child) makes <p class="quiet">. Arrays are flattened, and absent children dropped.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const child of children.flat(2)) if (child) made.append(child);
  return made;
}

function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

const badge = (kind, label = kind.replaceAll("-", " ")) => element(`span.badge.${kind}`, label);
const sentences = (lines) => lines.length > 0 && element("ul.sentences", lines.map((line) => element("li", line)));

// A description list of the pairs that have a value.
function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return element("dl.facts", known.map(([term, value]) => element("div", element("dt", term), element("dd", value))));
}
