// Behind a proxy or a tunnel, only the browser knows the service's address.
// The end of the page's own address stands for the token, and is not for copying.
const address = (location.origin + location.pathname).replace(/(\/page\/\w+)?\/$/, "");
const SECONDS_BETWEEN_LOOKS = 2;

function showAddresses() {
  for (const place of document.querySelectorAll(".address")) place.textContent = address;
}

async function fill(place) {
  try {
    const answer = await fetch(place.dataset.from);
    if (!answer.ok) throw new Error((await answer.json()).detail);
    place.innerHTML = await answer.text();
  } catch (error) {
    place.textContent = `This cannot be shown. ${error.message}`;
  }
  showAddresses();
  place.removeAttribute("aria-busy");
}

showAddresses();
const results = document.querySelector("#results");
if (results) {
  fill(results).then(() => {
    document.querySelector("#tags mark")?.scrollIntoView({ block: "nearest", inline: "center" });
    if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  });
}

const jobs = document.querySelector("#jobs");
if (jobs) setInterval(() => document.hidden || fill(jobs), 1000 * SECONDS_BETWEEN_LOOKS);

for (const choice of document.querySelectorAll("#stored select")) {
  choice.addEventListener("change", () => choice.form.submit());
}
