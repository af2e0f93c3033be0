// Behind a proxy or a tunnel, only the browser knows the service's address.
// The end of the page's own address stands for the token, and is not for copying.
const address = (location.origin + location.pathname).replace(/(\/page\/\w+)?\/$/, "");
for (const place of document.querySelectorAll(".address")) place.textContent = address;

const probe = document.querySelector("select[name=probe]");
probe?.addEventListener("change", () => probe.form.submit());

async function showCharts(place) {
  try {
    const answer = await fetch(`charts/${place.dataset.entry}`);
    if (!answer.ok) throw new Error((await answer.json()).detail);
    place.innerHTML = await answer.text();
  } catch (error) {
    place.textContent = `The charts cannot be drawn. ${error.message}`;
  }
}
document.querySelectorAll("[data-entry]").forEach(showCharts);
