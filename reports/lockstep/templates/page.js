
// Adds to a page that is already readable: filters, downloads, and links into closed parts.

const FEWEST_ENTRIES_TO_FILTER = 6;

function addDownloads(figure) {
  const image = figure.querySelector("img");
  const saveSvg = () => {
    const svg = decodeURIComponent(image.src.slice(image.src.indexOf(",") + 1));
    download(`${figure.dataset.name}.svg`, new Blob([svg], { type: "image/svg+xml" }));
  };
  const savePng = async () => {
    await image.decode();
    const [width, height] = ["width", "height"].map((name) => Number(image.getAttribute(name)));
    const canvas = element("canvas", { width, height });
    canvas.getContext("2d").drawImage(image, 0, 0, width, height);
    canvas.toBlob((png) => download(`${figure.dataset.name}.png`, png));
  };
  figure.append(element("figcaption", {}, button("PNG", savePng), button("SVG", saveSvg)));
}

// Hides the entries of a section that lack any of the words typed.
function addFilter(section) {
  const entries = [...section.querySelectorAll(".entry")];
  if (entries.length < FEWEST_ENTRIES_TO_FILTER) return;
  let texts;
  const count = element("output");
  const box = searchBox(() => {
    texts ??= entries.map((entry) => entry.textContent.toLowerCase());
    const words = wordsOf(box);
    entries.forEach((entry, index) => {
      entry.hidden = !words.every((word) => texts[index].includes(word));
    });
    for (const group of section.querySelectorAll(".kind, .more")) {
      group.hidden = !group.querySelector(".entry:not([hidden])");
      if (group.matches(".more")) group.open = words.length > 0;
    }
    const shown = entries.filter((entry) => !entry.hidden).length;
    count.value = words.length ? `${shown} of ${entries.length}` : "";
  });
  const controls = section.querySelector(".controls") ?? element("p", { className: "controls" });
  controls.prepend(box, count);
  section.querySelector("h2").after(controls);
}

function openTarget(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.querySelectorAll("figure[data-name]").forEach(addDownloads);
document.querySelectorAll("[data-filter]").forEach(addFilter);
document.querySelectorAll(".data-table").forEach((place) => new DataTable(place));
document.addEventListener("click", ({ target }) => openTarget(target.closest("a")?.hash ?? ""));
openTarget(location.hash);
