// Sends a panel's form to the server, and shows what comes back. Gradio gives `element`, `props` and `server`.
const REFRESH_MS = 2000;
const form = element.querySelector("form");
let stamp = null;
let editing = null; // the field that is being typed in or dragged
let turn = Promise.resolve(); // updates run in order, each on the form that the last one left
let pending = {}; // what the user has changed since the form was last drawn
let isRefreshing = false;

function valuesWith(changes) {
  const data = new FormData(form);
  return { ...Object.fromEntries([...data.keys()].map((name) => [name, data.getAll(name)])), ...pending, ...changes };
}

function edited() {
  return editing?.value === editing?.defaultValue ? null : editing;
}

function tell(trouble) {
  props.trouble = Object.assign(document.createElement("p"), { textContent: trouble }).innerHTML;
}

async function call(name, data) {
  const reply = (await server[name](data).catch(() => null)) ?? { error: "The demo does not answer. Is it running?" };
  tell(reply.error ?? "");
  return reply;
}

async function show() {
  const [sent, changed] = [pending, Object.keys(pending)];
  const reply = await call("show", { values: valuesWith({}), changed, stamp: changed.length ? null : stamp });
  if (reply.error) stamp = null;
  if (reply.html === undefined || sent !== pending) return; // drawing it would undo a newer change, which is next
  pending = {};
  const field = edited();
  const [edit, ...caret] = [field?.value, field?.selectionStart, field?.selectionEnd];
  [stamp, props.drawn] = [reply.stamp, reply.html];
  await Promise.resolve(); // Gradio has now drawn it, but leaves fields as the user set them
  form.reset();
  if (field) field.value = edit;
  if (field?.type === "textarea") field.setSelectionRange(...caret);
}

function update(changes) {
  if (changes) pending = { ...pending, ...changes };
  return (turn = turn.then(show));
}

async function refresh() {
  if (isRefreshing || edited() || document.hidden || !form.offsetParent) return;
  isRefreshing = true;
  await update();
  isRefreshing = false;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  if (target.name) editing = target;
  if (target.type === "range") target.previousElementSibling.value = target.value;
});
form.addEventListener("focusout", () => (editing = null));
form.addEventListener("change", ({ target }) => {
  editing = null;
  const values = target.type === "checkbox" ? new FormData(form).getAll(target.name) : [target.value];
  if (target.name) update({ [target.name]: values });
});
form.addEventListener("click", async ({ target }) => {
  const { set, move } = target.closest("button")?.dataset ?? {};
  if (!set && !move) return;
  const values = set ? JSON.parse(set) : { page: `${Number(valuesWith({}).page[0]) + Number(move)}` };
  await update(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, [value]])));
  form.querySelector(".listing")?.scrollIntoView();
});

update();
setInterval(refresh, REFRESH_MS);
new IntersectionObserver(refresh).observe(form); // at once when its tab is opened again
